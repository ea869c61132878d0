"""Fit the vocabulary and the scaling of numeric features to the training rows."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from hopline.arrays import Columns
from hopline.config.settings import TrainSettings
from hopline.features.attributes import NodeAttributes
from hopline.features.sample_spec import SampleSpec
from hopline.lookup import Lookup
from hopline.schema.columns import get_sequence_column
from hopline.schema.keys import PADDING
from hopline.schema.splits import Partition
from hopline.train.data.dataset import SampleDataset
from hopline.train.features.encodings import FeatureEncodings, get_mean_key, get_rare_key
from hopline.train.features.spellings import find_aliases
from hopline.train.features.vocabulary import Vocabulary, select_candidate_features
from hopline.train.model_spec import ModelSpec
from hopline.train.training.streaming_statistics import (
    FrequencyCounter,
    Moments,
    QuantileSketch,
    break_count_ties,
    find_top_k_threshold,
)

MIN_RARE_COUNT = 100  # the occurrences of a feature's rare values that are needed to train an embedding for them
MAX_HASHED_KEY_COUNT = 100_000  # the values of each hashed feature whose spelling a model records


class VocabularyFitResult(NamedTuple):
    vocabulary: Vocabulary
    keys_by_feature: dict[str, np.ndarray]  # the vocabulary keys of each categorical or bucketed feature, by namespace


def fit_vocabulary(
    dataset: SampleDataset,
    model_spec: ModelSpec,
    attributes: Mapping[str, NodeAttributes],
    settings: TrainSettings,
) -> VocabularyFitResult:
    """Select the keys that get an embedding row, and fit the scaling of numeric features, in one pass over `dataset`.

    Node ids, attribute values and feature values that occur at least `min_count` times compete by frequency for
    `settings.max_vocabulary` rows.
    """
    sample_spec = model_spec.samples
    node_columns = _list_counted_node_columns(sample_spec)
    node_counter = FrequencyCounter(settings.max_vocabulary)
    user_counter = FrequencyCounter(settings.max_vocabulary)
    neighbor_columns = _list_user_neighbor_columns(model_spec)
    neighbor_counter = FrequencyCounter(settings.max_vocabulary)
    features = _RowFeatureStatistics(model_spec.encodings, settings)
    for chunk in dataset.iter_chunks(["user_key", *node_columns, *neighbor_columns, *sample_spec.feature_columns]):
        node_keys = [_select_logged_candidates(chunk, sample_spec), *(chunk[column] for column in node_columns)]
        node_counter.add(np.concatenate(node_keys, axis=None))
        if model_spec.embeds_user:
            user_counter.add(chunk["user_key"])
        for column in neighbor_columns:
            neighbor_counter.add(chunk[column])
        features.add(chunk)

    node_counts = node_counter.get_totals()
    node_and_user_counts = pd.concat([node_counts, user_counter.get_totals()])
    attribute_node_counts = node_and_user_counts
    if neighbor_columns:
        attribute_node_counts = node_and_user_counts.add(neighbor_counter.get_totals(), fill_value=0).astype(np.int64)
    categories = features.list_category_counts()
    scalings = [features.moments.compute_mean_and_std()]
    for source in model_spec.attributes:
        last_day = max(file.day for file in dataset.files)
        slot_counts = {f"{source}.{name}": count for name, count in model_spec.features[source].items() if count}
        counts, moments = _scan_attributes(attributes[source], slot_counts, attribute_node_counts, last_day, settings)
        categories += counts
        scalings.append(moments.compute_mean_and_std())

    id_counts = node_and_user_counts if model_spec.model.user_ids else node_counts
    id_priorities = _compute_priorities(id_counts, settings.min_count)
    priorities = pd.concat([id_priorities, *(feature.priorities for feature in categories)])
    threshold = find_top_k_threshold(priorities, settings.max_vocabulary)
    keys_by_feature = {feature.namespace: feature.select_keys(threshold) for feature in categories}
    keys_by_feature |= features.list_bucket_keys()
    keys = np.unique(np.concatenate([_select_keys_above(id_priorities, threshold), *keys_by_feature.values()]))
    aliases = np.hstack([np.zeros((2, 0), np.int64), *(feature.aliases for feature in categories)])
    mean_terms = [feature.build_mean_terms(threshold) for feature in categories]
    means, stds = np.hstack(scalings)
    vocabulary = Vocabulary(
        keys,
        means,
        stds,
        ranges=features.quantiles.get_ranges(),
        edges=features.bucket_edges,
        aliases=aliases[:, np.isin(aliases[1], keys)],
        hashed_keys=features.list_hashed_keys(),
        mean_terms=np.hstack([np.zeros((3, 0), np.int64), *mean_terms]),
    )
    return VocabularyFitResult(vocabulary, keys_by_feature)


def count_candidates(dataset: SampleDataset, sample_spec: SampleSpec, top_k: int) -> Lookup:
    """Return how often the logs contain each node as a candidate. `top_k` bounds memory, as in `FrequencyCounter`."""
    counter = FrequencyCounter(top_k)
    for chunk in dataset.iter_chunks([]):
        counter.add(_select_logged_candidates(chunk, sample_spec))
    counts = counter.get_totals()
    return Lookup(counts.index.to_numpy(), counts.to_numpy())


class _CategoryCounts:
    """The frequencies of the values of one categorical feature, with equivalent spellings merged.

    A `threshold` parameter is the priority that a value must exceed to get an embedding row.
    """

    def __init__(self, namespace: str, counter: FrequencyCounter, min_count: int) -> None:
        counts = counter.get_totals()
        aliases = find_aliases(namespace, counts)
        keys = counts.index.to_numpy(np.int64, copy=True)
        is_alias = counts.index.isin(aliases.index)
        keys[is_alias] = aliases.loc[keys[is_alias]]
        self._counts = counts.groupby(keys, sort=False).sum()
        self.namespace = namespace
        self.aliases = np.array([aliases.index, aliases], np.int64)
        self.priorities = _compute_priorities(self._counts, min_count)

    def select_keys(self, threshold: float) -> np.ndarray:
        """Return the keys that get an embedding row: the frequent values, the mean, and any key for rare values."""
        keys = _select_keys_above(self.priorities, threshold)
        rare_count = self._counts.sum() - self._counts.loc[keys].sum()
        if rare_count >= MIN_RARE_COUNT:
            keys = np.append(keys, get_rare_key(self.namespace))
        return np.append(keys, get_mean_key(self.namespace))

    def build_mean_terms(self, threshold: float) -> np.ndarray:
        """Return this feature's columns of `Vocabulary.mean_terms`, which omit the rare values."""
        keys = _select_keys_above(self.priorities, threshold)
        return np.array([np.full(len(keys), get_mean_key(self.namespace)), keys, self._counts.loc[keys]], np.int64)


class _RowFeatureStatistics:
    """Statistics of the features of the impressions or the table. Read the results after the last `add`."""

    def __init__(self, encodings: FeatureEncodings, settings: TrainSettings) -> None:
        sample_spec = encodings.spec
        self._encodings = encodings
        self._default_min_count = settings.min_count
        self._counters = {feature: FrequencyCounter(settings.max_vocabulary) for feature in sample_spec.category_slots}
        self._hashed_key_counters = {
            feature: FrequencyCounter(MAX_HASHED_KEY_COUNT)
            for feature in sample_spec.category_slots
            if encodings.by_feature[feature].hash
        }
        self.moments = Moments(len(sample_spec.numbers))
        self.quantiles = QuantileSketch(len(sample_spec.numbers))

    def add(self, rows: Columns) -> None:
        categories, numbers = select_candidate_features(rows, rows["candidate"] != PADDING)
        keys = self._encodings.hash_categories(categories)
        for feature, counter in self._counters.items():
            counter.add(keys[:, self._encodings.key_slices[feature]])
        for feature, counter in self._hashed_key_counters.items():
            counter.add(categories[:, self._encodings.key_slices[feature]])
        self.moments.add(numbers)
        self.quantiles.add(numbers)

    @cached_property
    def bucket_edges(self) -> np.ndarray:
        """The upper bounds of the buckets, with shape (numeric features, most buckets), padded with infinity."""
        encodings = self._encodings
        bucket_counts = {
            column_index: encodings.by_feature[feature].buckets
            for feature, column_index in encodings.find_numeric_columns("buckets").items()
        }
        edges = np.full((len(encodings.spec.numbers), max(bucket_counts.values(), default=0)), np.inf)
        for column_index, bucket_count in bucket_counts.items():
            column_edges = self.quantiles.compute_bucket_edges(column_index, bucket_count)
            edges[column_index, : len(column_edges)] = column_edges
        # A fraction that was logged as a float32 must stay in its bucket when a request has it as a float64, and vice
        # versa, so its edge is raised by the rounding error of a float32.
        is_fraction = edges != np.round(edges)
        edges[is_fraction] += np.abs(edges[is_fraction]) * np.finfo(np.float32).eps
        return np.sort(edges)

    def list_category_counts(self) -> list[_CategoryCounts]:
        encodings = self._encodings
        return [
            _CategoryCounts(
                encodings.get_namespace(feature),
                counter,
                encodings.by_feature[feature].min_count or self._default_min_count,
            )
            for feature, counter in self._counters.items()
        ]

    def list_bucket_keys(self) -> dict[str, np.ndarray]:
        """Return the key of every bucket of each bucketed feature, by namespace."""
        encodings = self._encodings
        bucket_counts = np.isfinite(self.bucket_edges).sum(1) + 1
        return {
            encodings.get_namespace(feature): encodings.get_bucket_keys(feature, np.arange(bucket_counts[column_index]))
            for feature, column_index in encodings.find_numeric_columns("buckets").items()
        }

    def list_hashed_keys(self) -> np.ndarray:
        counts = [counter.get_totals().nlargest(MAX_HASHED_KEY_COUNT) for counter in self._hashed_key_counters.values()]
        return np.unique(np.concatenate([np.zeros(0, np.int64), *(series.index for series in counts)]))


def _list_counted_node_columns(sample_spec: SampleSpec) -> list[str]:
    """Return the columns, apart from `candidate`, whose nodes count toward the vocabulary.

    The history of the candidates' node type is excluded. It holds only clicked nodes, so counting it would leave only
    unclicked nodes to share the unknown embedding, which would then leak the label.
    """
    columns = [
        get_sequence_column(node_type)
        for node_type in sample_spec.history_types
        if node_type != sample_spec.settings.candidate
    ]
    if sample_spec.context:
        columns.append("context")
    return columns


def _list_user_neighbor_columns(model_spec: ModelSpec) -> list[str]:
    """Return the user's lists of other users, if the model embeds their attributes.

    Some attribute values occur only there, such as the age group of companions who never use the app.
    """
    if not (model_spec.model.graph_attention and "users" in model_spec.attributes):
        return []
    return [relation.name for relation in model_spec.relations if relation.src == relation.dst == "user"]


def _select_logged_candidates(rows: Columns, sample_spec: SampleSpec) -> np.ndarray:
    """Return the candidate keys without the sampled negatives.

    If sampled negatives were counted, the nodes that remain rare would be mostly positives, and the unknown embedding
    would leak the label.
    """
    return rows["candidate"][rows["label"] == 1] if sample_spec.sampled_negatives else rows["candidate"]


def _scan_attributes(
    attributes: NodeAttributes,
    slot_counts: Mapping[str, int],
    node_counts: pd.Series,
    last_day: Partition,
    settings: TrainSettings,
) -> tuple[list[_CategoryCounts], Moments]:
    """Return the counts of each categorical feature in `slot_counts`, and the moments of the numeric features.

    A category value counts once for each occurrence of its node in `node_counts`. Nodes that never occur, and
    attribute versions that do not precede `last_day`, are ignored.
    """
    moments = Moments(attributes.numbers.shape[1])
    counters = {namespace: FrequencyCounter(settings.max_vocabulary) for namespace in slot_counts}
    slot_ends = np.cumsum(list(slot_counts.values()), dtype=int)
    for row_slice in attributes.iter_slices():
        is_visible = attributes.days[row_slice] < last_day
        counts = node_counts.reindex(attributes.keys[row_slice], fill_value=0).to_numpy() * is_visible
        key_matrices = np.hsplit(attributes.categories[row_slice][counts > 0], slot_ends)[:-1]
        for counter, keys in zip(counters.values(), key_matrices, strict=True):
            counter.add(keys, counts[counts > 0].repeat(keys.shape[1]))
        moments.add(attributes.numbers[row_slice][counts > 0])
    return [_CategoryCounts(namespace, counter, settings.min_count) for namespace, counter in counters.items()], moments


def _compute_priorities(counts: pd.Series, min_count: int) -> pd.Series:
    """Return the counts that reach `min_count`, with their ties broken."""
    return break_count_ties(counts[counts >= min_count])


def _select_keys_above(priorities: pd.Series, threshold: float) -> np.ndarray:
    return priorities.index[priorities > threshold].to_numpy(np.int64)
