"""The state that is fitted to the training days and saved with a model: embedding rows and numeric scaling."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from hopline.arrays import Columns, pick_row_per_group
from hopline.lookup import Lookup
from hopline.schema.keys import PADDING
from hopline.train.features.encodings import FeatureEncodings

PADDING_ROW = 0
UNKNOWN_ROW = 1
RESERVED_ROW_COUNT = 2
MAX_Z_SCORE = 10


@dataclass(frozen=True)
class Vocabulary:
    """The embedding row of each key, and the statistics that scale numeric features.

    The field names are the keys of `vocabulary.npz`. `centres` and `spreads` cover the numeric row features and then
    those of each attribute source. `ranges` and `edges` cover only the numeric row features.
    """

    keys: np.ndarray  # keys[i] has the embedding row RESERVED_ROW_COUNT + i
    centres: np.ndarray  # the means of the signed logarithms
    spreads: np.ndarray  # the standard deviations of the signed logarithms
    ranges: np.ndarray = field(default_factory=lambda: np.zeros((2, 0)))  # the minimums and the maximums
    edges: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))  # each feature's bucket upper bounds
    # The keys of other spellings of categories, and for each the key in `keys` whose row it shares.
    aliases: np.ndarray = field(default_factory=lambda: np.zeros((2, 0), np.int64))
    # The keys of the most frequent values of hashed features, before they are mapped to hash buckets.
    hashed_keys: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    # The terms of the mean embeddings, grouped by feature: its mean key, a value's key, and the value's count.
    mean_terms: np.ndarray = field(default_factory=lambda: np.zeros((3, 0), np.int64))

    def __len__(self) -> int:
        return len(self.keys) + RESERVED_ROW_COUNT

    def get_rows(self, keys: np.ndarray) -> np.ndarray:
        """Return the embedding row of each key, or `UNKNOWN_ROW` for a key that is not in the vocabulary."""
        return self._row_lookup[keys]

    def contains_categories(self, keys: np.ndarray) -> np.ndarray:
        """Return whether each of `keys` has an embedding row or is a known value of a hashed feature."""
        return self._row_lookup.contains(keys) | self._hashed_key_lookup.contains(keys)

    def get_fallback_rows(self, fallback_keys: np.ndarray) -> np.ndarray:
        """Return the row for an unknown value of each feature: that of its rare values if it has one, else its mean.

        `fallback_keys` is a result of `build_fallback_keys`. Formats 1 to 5 have no means, so those are `UNKNOWN_ROW`.
        """
        rare_rows, mean_rows = self.get_rows(fallback_keys)
        return np.where(rare_rows == UNKNOWN_ROW, mean_rows, rare_rows)

    def encode_attributes(self, keys: np.ndarray, node_rows: np.ndarray, fallback_keys: np.ndarray) -> np.ndarray:
        """Return the embedding rows of the attribute values `keys`, with shape (nodes, category slots).

        Only rare nodes have rare attribute values, so the row of those values also learns the click rate of rare nodes.
        An unknown value of a node that has its own row therefore gets the mean instead.
        """
        rows = self.get_rows(keys)
        nodes, slots = np.nonzero(rows == UNKNOWN_ROW)
        if len(nodes):
            rare_rows, mean_rows = self.get_fallback_rows(fallback_keys), self.get_rows(fallback_keys[1])
            rows[nodes, slots] = np.where(node_rows[nodes] == UNKNOWN_ROW, rare_rows[slots], mean_rows[slots])
        return rows

    def standardize_numbers(self, numbers: np.ndarray, first_column: int) -> np.ndarray:
        """Return the z-scores of the signed logarithms of `numbers`, followed by a presence flag for each column.

        The logarithm keeps long-tailed values in range. `first_column` is the index in `centres` of the first column.
        """
        columns = slice(first_column, first_column + numbers.shape[1])
        z_scores = (compute_signed_log(numbers) - self.centres[columns]) / self.spreads[columns]
        z_scores = z_scores.clip(-MAX_Z_SCORE, MAX_Z_SCORE)
        return np.hstack([np.nan_to_num(z_scores), ~np.isnan(z_scores)], dtype=np.float32)

    def encode_categories(
        self, encodings: FeatureEncodings, categories: np.ndarray, numbers: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct embedding rows of the features, with padding first, and each slot's index among them.

        A value that is not in the vocabulary gets the fallback row of its feature.
        """
        keys = encodings.build_keys(categories, numbers, self.edges)
        key_indices, distinct_keys = pd.factorize(np.append(PADDING, keys), size_hint=keys.size // 2)
        rows = self.get_rows(distinct_keys)
        unknown_indices = np.flatnonzero(rows == UNKNOWN_ROW)
        unknown_cells = pick_row_per_group(key_indices, len(distinct_keys))[unknown_indices] - 1
        rows[unknown_indices] = self.get_fallback_rows(encodings.fallback_keys)[unknown_cells % keys.shape[1]]
        row_indices, distinct_rows = pd.factorize(rows)
        return distinct_rows, row_indices[key_indices[1:]].reshape(keys.shape)

    def encode_numbers(self, encodings: FeatureEncodings, numbers: np.ndarray) -> np.ndarray:
        """Return the scaled values of the numeric features that are not bucketed, followed by their presence flags."""
        values, flags = np.hsplit(self.standardize_numbers(numbers, first_column=0), 2)
        if minmax_columns := list(encodings.find_numeric_columns("minmax").values()):
            # All values are halved, so that their differences cannot overflow.
            low, high = self.ranges[:, minmax_columns] / 2
            clipped = (numbers[:, minmax_columns] / 2).clip(low, high)
            values[:, minmax_columns] = np.nan_to_num((clipped - low) / np.where(high > low, high - low, 1))
        scaled_columns = list(encodings.scaled_columns.values())
        return np.hstack([values[:, scaled_columns], flags[:, scaled_columns]])

    @cached_property
    def _row_lookup(self) -> Lookup:
        rows = np.append(PADDING_ROW, np.arange(len(self.keys)) + RESERVED_ROW_COUNT)
        keys = np.append(PADDING, self.keys)
        alias_keys, target_keys = self.aliases
        if len(alias_keys):
            keys, rows = np.append(keys, alias_keys), np.append(rows, Lookup(keys, rows)[target_keys])
        return Lookup(keys, rows, missing=UNKNOWN_ROW)

    @cached_property
    def _hashed_key_lookup(self) -> Lookup:
        return Lookup(self.hashed_keys, self.hashed_keys)


def select_candidate_features(rows: Columns, candidate_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the category keys and the numbers, with one row for each true cell of `candidate_mask`."""
    request_count, slot_count = candidate_mask.shape

    def unpack_column(column: str) -> np.ndarray:
        packed = rows.get(column, np.zeros((request_count, 0), np.int64))
        return packed.reshape(request_count, slot_count, packed.shape[1] // slot_count)[candidate_mask]

    return unpack_column("categories"), unpack_column("numbers")


def compute_signed_log(numbers: np.ndarray) -> np.ndarray:
    return np.sign(numbers) * np.log1p(np.abs(numbers))
