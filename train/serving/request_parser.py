"""Convert online requests, which hold raw ids, to the rows that the ETL would write to `samples` for them.

The request format depends only on the configuration, so that a retrained model accepts every request that its
predecessor accepts. Which histories and context a model reads depends on the logs, so none of those is required.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hopline.arrays import Columns
from hopline.errors import InputError
from hopline.schema.columns import get_age_column, get_event_type_column, get_sequence_column
from hopline.schema.keys import HISTORY_TYPES, PADDING
from hopline.train.features.vocabulary import Vocabulary
from hopline.train.model_spec import ModelSpec
from hopline.train.serving.categories import parse_categories
from hopline.train.serving.histories import (
    REQUEST_TIME_FIELD,
    get_default_request_time,
    get_history_fields,
    parse_history,
    parse_request_time,
)
from hopline.train.serving.values import LIST_TYPES, is_null, parse_list, parse_node_key, parse_number

Requests = Mapping[str, Sequence[Any]]  # one value per request, by field name

HISTORY_FIELDS = [field for node_type in HISTORY_TYPES for field in get_history_fields(node_type)]


class InputField(NamedTuple):
    is_list: bool = False  # whether the value is always a list
    is_required: bool = True
    is_read: bool = True  # whether this model's scores depend on the field


def build_input_schema(model_spec: ModelSpec) -> dict[str, InputField]:
    """Return the request fields by name."""
    sample_spec = model_spec.samples
    if sample_spec.is_table:
        return dict.fromkeys(model_spec.encodings.by_feature, InputField())
    schema = {
        "user": InputField(is_required=model_spec.needs_user, is_read=model_spec.needs_user),
        "candidates": InputField(is_list=True),
    }
    for node_type in HISTORY_TYPES:
        type_fields = [get_event_type_column(node_type)] if sample_spec.event_types else []
        for field in (*get_history_fields(node_type), *type_fields):
            schema[field] = InputField(is_list=True, is_required=False, is_read=node_type in sample_spec.history_types)
    context_field = _get_context_field(model_spec)
    if not sample_spec.sampled_negatives:
        schema[context_field] = InputField(is_required=False, is_read=bool(sample_spec.context))
    for feature in model_spec.encodings.by_feature:
        schema[_get_feature_field(feature, model_spec)] = InputField(is_required=feature != context_field)
    if _get_request_time_zone(model_spec):
        schema[REQUEST_TIME_FIELD] = InputField(is_required=False, is_read=False)
    return schema


def parse_requests(
    requests: Requests, model_spec: ModelSpec, vocabulary: Vocabulary | None = None, serving_day: int | None = None
) -> Columns:
    """Return one row per request, padded to the longest candidate list. The rows have no graph features yet.

    With `vocabulary`, a category is recognized in any of its spellings. `serving_day` is the day of the model's
    serving features.
    """
    sample_spec, settings = model_spec.samples, model_spec.samples.settings
    candidate_lists = [
        _parse_node_keys("candidates", settings.candidate, parse_list("candidates", ids))
        for ids in requests["candidates"]
    ]
    if any(PADDING in keys for keys in candidate_lists):
        raise InputError("candidates: an id is blank")
    candidate_counts = [len(keys) for keys in candidate_lists]
    row_width = max(*candidate_counts, 1)
    rows = {"candidate": _pad_lists(candidate_lists, row_width)} | _parse_histories(requests, model_spec, serving_day)
    if context_type := sample_spec.context:
        rows["context"] = np.array(_parse_node_keys(context_type, context_type, _get_values(requests, context_type)))
    if model_spec.needs_user:
        rows["user_key"] = np.array(_parse_node_keys("user", "user", requests["user"]))

    def pack_features(features: Iterable[str]) -> np.ndarray:
        """Return a matrix of shape (requests, row_width * slots), with the slots of each candidate adjacent."""
        values = np.hstack(
            [_parse_feature(requests, name, candidate_counts, model_spec, vocabulary) for name in features]
        )
        packed = np.zeros((len(candidate_lists), row_width, values.shape[1]), values.dtype)
        packed[rows["candidate"] != PADDING] = values
        return packed.reshape(len(packed), -1)

    if sample_spec.category_slots:
        rows["categories"] = pack_features(sample_spec.category_slots)
    if sample_spec.numbers:
        rows["numbers"] = pack_features(sample_spec.numbers)
    return rows


def _get_context_field(model_spec: ModelSpec) -> str:
    return "query" if model_spec.samples.settings.candidate == "item" else "item"


def _get_feature_field(feature: str, model_spec: ModelSpec) -> str:
    """Return the name of a feature's field, which has the prefix `feature_` if it collides with a standard field."""
    standard_fields = ["user", "candidates", _get_context_field(model_spec), *HISTORY_FIELDS]
    standard_fields += map(get_event_type_column, HISTORY_TYPES) if model_spec.samples.event_types else ()
    return f"feature_{feature}" if feature in standard_fields else feature


def _get_request_time_zone(model_spec: ModelSpec) -> str | None:
    """Return the time zone of `REQUEST_TIME_FIELD`, or None if the model has no such field."""
    return None if REQUEST_TIME_FIELD in model_spec.encodings.by_feature else model_spec.timezone


def _get_values(requests: Requests, field: str) -> Sequence[Any]:
    """Return each request's value of an optional field, which is None if the field is absent."""
    return requests.get(field, [None] * len(requests["candidates"]))


def _parse_histories(requests: Requests, model_spec: ModelSpec, serving_day: int | None) -> Columns:
    history_types, settings = model_spec.samples.history_types, model_spec.samples.settings
    history_values = zip(*(_get_values(requests, field) for field in HISTORY_FIELDS), strict=True)
    if history_types and any(all(map(is_null, values)) for values in history_values):
        fields = ", ".join(field for node_type in history_types for field in get_history_fields(node_type))
        raise InputError(f"the model needs {fields} in every request; pass an empty list for an empty history")
    timezone = _get_request_time_zone(model_spec)
    default_time = get_default_request_time(serving_day, model_spec.timezone)
    request_times = [
        (parse_request_time(value, timezone) if timezone else None) or default_time
        for value in _get_values(requests, REQUEST_TIME_FIELD)
    ]
    rows, event_types = {}, model_spec.samples.event_types
    for node_type in history_types:
        id_lists, age_lists = (_get_values(requests, field) for field in get_history_fields(node_type))
        type_lists = _get_values(requests, get_event_type_column(node_type))
        histories = [
            parse_history(node_type, ids, ages, types, request_time, settings, event_types)
            for ids, ages, types, request_time in zip(id_lists, age_lists, type_lists, request_times, strict=True)
        ]
        rows[get_sequence_column(node_type)] = _pad_lists([history.keys for history in histories], settings.history)
        rows[get_age_column(node_type)] = _pad_lists([history.ages for history in histories], settings.history)
        if event_types:
            type_codes = [history.type_codes for history in histories]
            rows[get_event_type_column(node_type)] = _pad_lists(type_codes, settings.history)
    return rows


def _parse_feature(
    requests: Requests, feature: str, candidate_counts: list[int], model_spec: ModelSpec, vocabulary: Vocabulary | None
) -> np.ndarray:
    """Return the feature's keys or numbers, with one row for each candidate of each request.

    A request has either one cell or a list with one cell per candidate. For a feature with several slots, a list that
    contains no list is one cell.
    """
    field = _get_feature_field(feature, model_spec)
    if field not in requests:  # Only a feature that is named like the context is optional, and it is then the context.
        if feature not in requests:
            raise InputError(f"the model needs {field} in every request")
        field = feature
    slot_count = model_spec.samples.category_slots.get(feature, 0)
    cells, repeat_counts = [], []
    for value, candidate_count in zip(requests[field], candidate_counts, strict=True):
        is_list = isinstance(value, LIST_TYPES)
        if is_list and (slot_count <= 1 or any(isinstance(element, LIST_TYPES) for element in value)):
            if len(value) != candidate_count:
                raise InputError(f"{field} has {len(value)} values for {candidate_count} candidates")
            cells += list(value)
            repeat_counts += [1] * candidate_count
        else:
            cells.append(value)
            repeat_counts.append(candidate_count)
    if slot_count:
        return parse_categories(field, feature, cells, model_spec, vocabulary).repeat(repeat_counts, 0)
    numbers = np.array([parse_number(field, cell) for cell in cells], np.float64)
    return np.where(np.isinf(numbers), np.nan, numbers).repeat(repeat_counts)[:, None]


def _parse_node_keys(field: str, node_type: str, ids: Iterable[Any]) -> list[int]:
    return [parse_node_key(field, node_type, node_id) for node_id in ids]


def _pad_lists(lists: Sequence[list[int]], width: int) -> np.ndarray:
    matrix = np.zeros((len(lists), width), np.int64)
    for row, values in zip(matrix, lists, strict=True):
        row[: len(values)] = values
    return matrix
