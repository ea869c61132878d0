"""The encodings of row features: a category is used as is or hashed, and a number is scaled or bucketed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hopline.config.model import FeatureEncoding, ModelSettings
from hopline.features.sample_spec import SampleSpec
from hopline.schema.keys import PADDING, hash_id


def get_rare_key(namespace: str) -> int:
    """Return the key that the rare values of the feature `namespace` share, if there are enough to train it."""
    # Saved vocabularies contain this hash, so its input must not change.
    return hash_id(f"{namespace} rare", "values")


def get_mean_key(namespace: str) -> int:
    """Return the key whose embedding is the mean embedding of the feature `namespace`."""
    return hash_id(f"{namespace} mean", "values")


def build_fallback_keys(namespaces: Sequence[str]) -> np.ndarray:
    """Return the rare key and the mean key of each feature, with shape (2, len(`namespaces`))."""
    return np.array([list(map(get_key, namespaces)) for get_key in (get_rare_key, get_mean_key)], np.int64)


@dataclass(frozen=True)
class FeatureEncodings:
    """The encoding of each row feature, and the layout of the key matrix that `build_keys` returns."""

    model: ModelSettings
    spec: SampleSpec

    @cached_property
    def by_feature(self) -> dict[str, FeatureEncoding]:
        return {name: self.model.get_feature_encoding(name) for name in (*self.spec.category_slots, *self.spec.numbers)}

    @cached_property
    def key_slices(self) -> dict[str, slice]:
        """The key matrix columns of each feature that has embeddings: categories first, then bucketed numbers."""
        slot_counts = self.spec.category_slots | dict.fromkeys(self.find_numeric_columns("buckets"), 1)
        ends = np.cumsum(list(slot_counts.values()), dtype=int).tolist()
        return {name: slice(end - size, end) for (name, size), end in zip(slot_counts.items(), ends, strict=True)}

    @cached_property
    def scaled_columns(self) -> dict[str, int]:
        """The column index of each numeric feature that is scaled rather than bucketed."""
        return self.find_numeric_columns("log", "minmax")

    @cached_property
    def fallback_keys(self) -> np.ndarray:
        """The result of `build_fallback_keys` for the columns of the key matrix."""
        features = [name for name, columns in self.key_slices.items() for _ in range(columns.start, columns.stop)]
        return build_fallback_keys(list(map(self.get_namespace, features)))

    def find_numeric_columns(self, *scales: str) -> dict[str, int]:
        """Return the column index, among the numeric features, of each one whose scale is in `scales`."""
        return {name: column for column, name in enumerate(self.spec.numbers) if self.by_feature[name].scale in scales}

    def get_namespace(self, feature: str) -> str:
        return f"{self.spec.feature_source}.{feature}"

    def get_bucket_keys(self, feature: str, buckets: np.ndarray) -> np.ndarray:
        return buckets + 1 + get_rare_key(self.get_namespace(feature))

    def hash_categories(self, categories: np.ndarray) -> np.ndarray:
        """Return `categories` with the keys of each hashed feature replaced by the keys of its hash buckets."""
        bucket_counts = {name: count for name in self.spec.category_slots if (count := self.by_feature[name].hash)}
        keys = categories.copy() if bucket_counts else categories
        for name, bucket_count in bucket_counts.items():
            columns = self.key_slices[name]
            values = categories[:, columns]
            keys[:, columns] = np.where(values == PADDING, PADDING, self.get_bucket_keys(name, values % bucket_count))
        return keys

    def build_keys(self, categories: np.ndarray, numbers: np.ndarray, edges: np.ndarray) -> np.ndarray:
        """Return the key matrix: the keys of `categories`, followed by the bucket keys of the bucketed `numbers`.

        `edges` has one row of bucket upper bounds for each numeric feature. A missing number becomes padding, like a
        missing category.
        """
        bucket_columns = []
        for name, column in self.find_numeric_columns("buckets").items():
            values = numbers[:, column]
            bucket_keys = self.get_bucket_keys(name, np.searchsorted(edges[column], values))
            bucket_columns.append(np.where(np.isnan(values), PADDING, bucket_keys)[:, None])
        category_keys = self.hash_categories(categories)
        return np.hstack([category_keys, *bucket_columns]) if bucket_columns else category_keys
