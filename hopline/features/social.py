"""Social features: which of a user's neighbors have interacted with a candidate, according to their `u2i` lists.

Storing those lists as a second hop would add hundreds of keys per relation to each row. The ETL stores a few
aggregates instead, and the served model computes them with the same code.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hopline.arrays import Columns
from hopline.lookup import Lookup
from hopline.schema.keys import PADDING, combine_keys

SOCIAL_FEATURE_COUNT = 4


def build_preference_columns(user_item_lists: pa.Table) -> Columns:
    """Return each item's fraction of the total weight in a user's list, keyed by the (user, item) pair."""
    user_item_lists = user_item_lists.combine_chunks()
    list_indices = pc.list_parent_indices(user_item_lists["dst_key"]).to_numpy()
    user_keys = user_item_lists["src_key"].to_numpy()[list_indices]
    item_keys = pc.list_flatten(user_item_lists["dst_key"]).to_numpy()
    weights = pc.list_flatten(user_item_lists["weight"]).to_numpy()
    total_weights = np.bincount(list_indices, weights)[list_indices]
    return {"key": combine_keys(user_keys, item_keys), "share": _normalize_weights(weights, total_weights)}


class NeighborPreferences:
    """Each user's `u2i` list, and the preferences from `build_preference_columns`."""

    def __init__(self, user_item_lists: Lookup, preferences: Lookup) -> None:
        self._user_item_lists = user_item_lists
        self._preferences = preferences

    def compute_social_features(self, neighbors: np.ndarray, weights: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Return (B, C, SOCIAL_FEATURE_COUNT) features from (B, N) `neighbors` and `weights`, and (B, C) `candidates`.

        The features are:
        1. the number of neighbors whose list contains the candidate;
        2. those neighbors' fraction of the row's total weight;
        3. the same fraction, with each neighbor scaled by its preference for the candidate;
        4. the number of neighbors that have a list.
        """
        row_count, candidate_count = candidates.shape
        row_indices, ranks = np.nonzero(self._user_item_lists.contains(neighbors))
        edge_fractions = _normalize_weights(weights[row_indices, ranks], weights.sum(1)[row_indices])
        pair_keys = combine_keys(neighbors[row_indices, ranks, None], candidates[row_indices])
        match_indices, preferences = self._preferences.find_matches(pair_keys.ravel())
        edge_indices, candidate_indices = np.divmod(match_indices, candidate_count)
        output_indices = row_indices[edge_indices] * candidate_count + candidate_indices
        match_fractions = edge_fractions[edge_indices]
        sums = [
            np.bincount(output_indices, match_weights, candidates.size)
            for match_weights in (None, match_fractions, match_fractions * preferences)
        ]
        active_neighbor_counts = np.bincount(row_indices, minlength=row_count)[:, None] * (candidates != PADDING)
        features = np.stack([*sums, active_neighbor_counts.ravel()], 1, dtype=np.float32)
        return features.reshape(row_count, candidate_count, SOCIAL_FEATURE_COUNT)


def _normalize_weights(weights: np.ndarray, total_weights: np.ndarray) -> np.ndarray:
    """Divide `weights` by `total_weights`. A total can be 0, because very small weights are rounded to 0."""
    return weights / np.where(total_weights > 0, total_weights, 1)
