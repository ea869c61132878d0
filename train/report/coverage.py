"""Measure the share of the validation candidates that have a neighbor list, an id embedding or a counter."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hopline.schema.keys import PADDING
from hopline.schema.splits import Partition
from hopline.schema.tables import COUNTERS, NEIGHBORS
from hopline.storage.data_files import read_files
from hopline.train.features.vocabulary import UNKNOWN_ROW, Vocabulary
from hopline.train.model_spec import ModelSpec
from hopline.train.training_spec import TrainingSpec

MAX_SAMPLED_SLOTS = 2_000_000  # With more candidate slots on the validation days, their rows are sampled.
SOURCE_KEY_SCHEMA = pa.schema({"relation": pa.string(), "src_key": pa.int64()})
KEY_SCHEMA = pa.schema({"key": pa.int64()})


@dataclass(frozen=True)
class Shares:
    shown: float
    clicked: float


@dataclass(frozen=True)
class Coverage:
    candidate_count: int  # the number of candidates that were measured
    lists: dict[str, Shares]  # for each relation that the model reads and that starts at the candidate's node type
    any_list: Shares | None  # None if `lists` is empty
    embedding: Shares
    counter: Shares | None  # None if the lake has no counters
    any_input: Shares  # the candidates that have at least one of the above


def measure_coverage(spec: TrainingSpec, model_spec: ModelSpec, vocabulary: Vocabulary) -> Coverage | None:
    """Measure each validation candidate against the tables of its own day. Return None for a `table` source."""
    settings = spec.sample_spec.settings
    if spec.sample_spec.is_table:
        return None
    relations = [relation.name for relation in model_spec.relations if relation.src == settings.candidate]
    slot_count = spec.open_dataset(spec.split.valid).row_count * settings.candidates_per_row
    counts_by_day = {day: _count_candidates(spec, day, MAX_SAMPLED_SLOTS / slot_count) for day in spec.split.valid}
    keys_by_day = {day: counts.index.to_numpy(np.int64) for day, counts in counts_by_day.items()}
    counts = pd.concat(counts_by_day.values())
    click_counts = counts["sum"].to_numpy()
    shown_counts = click_counts + (counts["size"].to_numpy() - click_counts) / settings.keep_unclicked
    if not click_counts.any():  # A sample can miss a few clicks.
        return None

    def compute_shares(mask: np.ndarray) -> Shares:
        return Shares(float(np.average(mask, weights=shown_counts)), float(np.average(mask, weights=click_counts)))

    list_masks = np.hstack([_mark_nodes_with_lists(spec, day, keys, relations) for day, keys in keys_by_day.items()])
    has_embedding = vocabulary.get_rows(np.concatenate(list(keys_by_day.values()))) != UNKNOWN_ROW
    has_counter = np.zeros_like(has_embedding)
    uses_counters = COUNTERS in spec.snapshots and bool(spec.snapshots[COUNTERS].list_files(spec.split.valid))
    if uses_counters:
        has_counter = np.concatenate([_mark_nodes_with_counters(spec, day, keys) for day, keys in keys_by_day.items()])
    return Coverage(
        candidate_count=int(counts["size"].sum()),
        lists=dict(zip(relations, map(compute_shares, list_masks), strict=True)),
        any_list=compute_shares(list_masks.any(0)) if relations else None,
        embedding=compute_shares(has_embedding),
        counter=compute_shares(has_counter) if uses_counters else None,
        any_input=compute_shares(list_masks.any(0) | has_embedding | has_counter),
    )


def _count_candidates(spec: TrainingSpec, day: Partition, fraction: float) -> pd.DataFrame:
    """Return the `size` and the `sum` of the labels of each candidate key, in `fraction` of the rows of `day`."""
    keys, labels = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
    if (dataset := spec.open_dataset([day])).row_count:
        for rows in dataset.iter_sampled_batches([], MAX_SAMPLED_SLOTS, fraction):
            is_candidate = rows["candidate"] != PADDING
            keys.append(rows["candidate"][is_candidate])
            labels.append(rows["label"][is_candidate])
    return pd.Series(np.concatenate(labels)).groupby(np.concatenate(keys)).agg(["size", "sum"])


def _mark_nodes_with_lists(spec: TrainingSpec, day: Partition, keys: np.ndarray, relations: list[str]) -> np.ndarray:
    """Return whether each key has a neighbor list in each relation, with shape (relations, keys)."""
    rows = read_files(spec.snapshots[NEIGHBORS].list_files([day]), SOURCE_KEY_SCHEMA, pc.field("src_key").isin(keys))
    masks = [np.isin(keys, rows.filter(pc.field("relation") == name)["src_key"].to_numpy()) for name in relations]
    return np.array(masks, bool).reshape(len(relations), len(keys))


def _mark_nodes_with_counters(spec: TrainingSpec, day: Partition, keys: np.ndarray) -> np.ndarray:
    rows = read_files(spec.snapshots[COUNTERS].list_files([day]), KEY_SCHEMA, pc.field("key").isin(keys))
    return np.isin(keys, rows["key"].to_numpy())
