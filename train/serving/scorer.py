"""Score online requests with a saved model and the serving features in its bundle."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hopline.errors import InputError
from hopline.schema.keys import PADDING
from hopline.train.model.serialization import load_saved_model
from hopline.train.serving.features import load_serving_features
from hopline.train.serving.request_parser import build_input_schema, parse_requests
from hopline.train.serving.tabular_parser import parse_table_rows
from hopline.train.serving.values import LIST_TYPES, MAX_LIST_LENGTH

MAX_REQUEST_CHUNK_SIZE = 64
TABLE_ROW_CHUNK_SIZE = 8192


class Scorer:
    """A trained model that scores requests in the calling process. `Project.model` returns one.

    Attributes:
        inputs: The names of the inputs that the model reads. For a model that was trained on a `table`, they are
            the names of its features.
    """

    inputs: list[str]

    def __init__(self, bundle_directory: Path) -> None:
        saved_model = load_saved_model(bundle_directory)
        self._model_spec = model_spec = saved_model.model_spec
        # The rows of a table hold all their features, so its model has no serving features.
        self._features = None if model_spec.samples.is_table else load_serving_features(bundle_directory, model_spec)
        self._ranker = saved_model.build_ranker(self._features.attributes if self._features else {})
        self._schema = build_input_schema(model_spec)
        self.inputs = [name for name, field in self._schema.items() if field.is_read]

    def predict(self, requests: pd.DataFrame | Sequence[Mapping[str, Any]] | Mapping[str, Any]) -> pd.DataFrame:
        """Predict the click probability of each candidate of each request.

        Args:
            requests: A DataFrame with one row per request, a list with one dictionary per request, or the dictionary
                of one request. `inputs` lists which of these columns the model reads:

                - `user`: the user's id.
                - `candidates`: a list of candidate ids.
                - `query` or `item`: the id of the request's context.
                - `query_history`, `item_history`: the lists of ids in the user's histories. They may be empty.
                - `query_age`, `item_age`: the age of each history event, in seconds before the request.
                - `query_event_type`, `item_event_type`: the type of each history event, if the events have types.
                - Each impression feature: one value for the request, or a list with one value per candidate. A feature
                  that is named like one of the inputs above has the prefix `feature_`.
                - `request_time`: optionally, the time of the request.

                A model that was trained on a `table` instead takes one column per feature.

        Returns:
            A DataFrame with the index of `requests`. Its `scores` column holds one list of floats per request, with
            the length and order of `candidates`. A model that was trained on a `table` instead returns a `score`
            column, with one float per row.

        Raises:
            InputError: A required input is missing, a value has the wrong type, a candidate id is blank, an age is
                negative, missing or an epoch time, related lists differ in length, or an id or a list is too long. The
                message names the input.
        """
        if isinstance(requests, Mapping):
            requests = [requests]
        # The object dtype prevents a missing value from converting a column of integer ids to floats.
        frame = requests if isinstance(requests, pd.DataFrame) else pd.DataFrame(list(requests), dtype=object)
        missing_inputs = [name for name, field in self._schema.items() if field.is_required and name not in frame]
        if len(frame) and missing_inputs:
            raise InputError(f"the model needs {', '.join(missing_inputs)} in every request")
        is_table = self._model_spec.samples.is_table
        chunk_size = TABLE_ROW_CHUNK_SIZE if is_table else _compute_request_chunk_size(frame)
        scores: list[Any] = []
        for start in range(0, len(frame), chunk_size):
            chunk = frame.iloc[start : start + chunk_size] if len(frame) > chunk_size else frame
            scores += self._score_table_rows(chunk) if is_table else self._score_requests(chunk)
        return pd.DataFrame({"score" if is_table else "scores": scores}, index=frame.index)

    def _score_table_rows(self, frame: pd.DataFrame) -> list[float]:
        rows = parse_table_rows(frame, self._model_spec, self._ranker.vocabulary)
        return self._ranker.predict_scores(self._ranker.collate_rows(rows)).tolist()

    def _score_requests(self, frame: pd.DataFrame) -> list[list[float]]:
        assert self._features is not None
        requests = dict(zip(frame, frame.to_numpy(object).T, strict=True))
        rows = parse_requests(requests, self._model_spec, self._ranker.vocabulary, self._features.day)
        rows |= self._features.graph.compute_graph_features(rows, self._features.affinities)
        if self._features.counters:
            rows |= self._features.counters.compute_row_features(rows)
        rows["date"] = np.full(len(frame), self._model_spec.last_day)
        scores = self._ranker.predict_scores(self._ranker.collate_rows(rows))
        request_ends = (rows["candidate"] != PADDING).sum(1).cumsum()
        return [request_scores.tolist() for request_scores in np.split(scores, request_ends[:-1])]


def _compute_request_chunk_size(frame: pd.DataFrame) -> int:
    """Return how many requests to score in one batch.

    A batch is padded to its longest candidate list. The result keeps its memory within that of a single request with
    `MAX_LIST_LENGTH` candidates.
    """
    if len(frame) < 2:
        return 1
    candidate_counts = (len(ids) for ids in frame["candidates"] if isinstance(ids, LIST_TYPES))
    max_candidate_count = max(candidate_counts, default=0)
    return max(1, min(MAX_REQUEST_CHUNK_SIZE, MAX_LIST_LENGTH // max(max_candidate_count, 1)))
