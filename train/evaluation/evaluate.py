"""Score a dataset with a ranker, and compute its metrics."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from hopline.arrays import Columns, batch_by_size
from hopline.schema.columns import get_sequence_column
from hopline.schema.keys import HISTORY_TYPES, PADDING
from hopline.train.data.dataset import SampleDataset, count_bytes, prefetch
from hopline.train.evaluation.metrics import (
    MAX_SAMPLED_CANDIDATES,
    EvaluationResult,
    MetricAccumulator,
    ScoredCandidates,
    UserSample,
)
from hopline.train.evaluation.ranking import hash_requests
from hopline.train.features.batch import Batch
from hopline.train.model.ranker import Ranker
from hopline.train.training_spec import TrainingSpec

SCORING_BATCH_SIZE = 8192
PREFETCH_BYTES = 24 << 20
COLLATE_THREAD_COUNT = 2


def evaluate_ranker(ranker: Ranker, dataset: SampleDataset) -> EvaluationResult:
    return accumulate_metrics(ranker, dataset).compute_result()


def accumulate_metrics(ranker: Ranker, dataset: SampleDataset) -> MetricAccumulator:
    accumulator = MetricAccumulator(1 / ranker.model_spec.samples.settings.keep_unclicked)
    for rows in score_batches(ranker, dataset):
        accumulator.add(rows["score"], rows["label"], rows["user_key"], rows.get("request_key"))
    return accumulator


def score_holdout(ranker: Ranker, spec: TrainingSpec) -> ScoredCandidates:
    """Evaluate `ranker` on `spec.split.holdout`, and keep the scores for a paired comparison with another model."""
    key_columns = ["user_key", "label"]
    sequence_columns: list[str] = []
    baseline_columns: list[str] = []
    if not spec.sample_spec.is_table:
        key_columns = ["user_key", "request_key", "candidate", "label"]
        sequence_columns = [get_sequence_column(node_type) for node_type in HISTORY_TYPES]
        baseline_columns = ["popularity"]

    accumulator = MetricAccumulator(1 / spec.sample_spec.settings.keep_unclicked)
    user_sample = UserSample(MAX_SAMPLED_CANDIDATES)
    for rows in score_batches(ranker, spec.open_dataset(spec.split.holdout), sequence_columns, baseline_columns):
        accumulator.add(rows["score"], rows["label"], rows["user_key"], rows.get("request_key"))
        candidates = {name: rows[name] for name in (*key_columns, *baseline_columns, "date", "score")}
        if sequence_columns:
            candidates["history_length"] = np.max([(rows[name] != PADDING).sum(1) for name in sequence_columns], 0)
        user_sample.add(candidates)

    columns = user_sample.to_columns()
    order = np.lexsort([columns[name] for name in key_columns])
    sorted_columns = {name: column[order] for name, column in columns.items()}
    return ScoredCandidates(accumulator.compute_result(), sorted_columns, key_columns)


def score_batches(
    ranker: Ranker, dataset: SampleDataset, columns: Sequence[str] = (), candidate_columns: Sequence[str] = ()
) -> Iterator[Columns]:
    """Yield batches with one row for each candidate that is not padding.

    A row has `score`, `candidate`, `label` and `candidate_columns`, and its request's values of `date`, `user_key`,
    `columns` and, except for a table, `request_key`.
    """
    sample_spec = ranker.model_spec.samples
    id_columns = [] if sample_spec.is_table else ["request", *(["context"] if sample_spec.context else [])]
    read_columns = [*ranker.columns, "user_key", *id_columns, *columns, *candidate_columns]
    for rows, batch in prefetch_batches(ranker, dataset.iter_batches(read_columns, SCORING_BATCH_SIZE)):
        requests = {name: rows[name] for name in ("date", "user_key", *columns)}
        if id_columns:
            context_keys = rows["context"] if sample_spec.context else PADDING
            requests["request_key"] = hash_requests(rows["date"], rows["user_key"], rows["request"], context_keys)
        candidate_mask = rows["candidate"] != PADDING
        candidate_counts = candidate_mask.sum(1)
        candidates = {name: rows[name][candidate_mask] for name in ("candidate", "label", *candidate_columns)}
        candidates |= {name: column.repeat(candidate_counts, 0) for name, column in requests.items()}
        yield candidates | {"score": ranker.predict_scores(batch)}


def prefetch_batches(ranker: Ranker, row_batches: Iterator[Columns]) -> Iterator[tuple[Columns, Batch]]:
    """Yield each item of `row_batches` with its collated batch.

    Collating `PREFETCH_BYTES` of rows at a time keeps the vocabulary in the CPU cache and the cores busy between steps.
    """
    with ThreadPoolExecutor(COLLATE_THREAD_COUNT) as executor:
        groups = batch_by_size(row_batches, PREFETCH_BYTES, count_bytes)
        collated_groups = (list(zip(group, executor.map(ranker.collate_rows, group), strict=True)) for group in groups)
        for collated_group in prefetch(collated_groups):
            yield from collated_group
