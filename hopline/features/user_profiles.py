"""Match candidates against their users' pair counters: directly, by attribute and by similar items.

In shapes, N is the number of candidates, and P is the number of pairs of a user and a node that the users have.
"""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from hopline.arrays import Columns, dot_rows, find_key_rows
from hopline.features.counter_spec import SHARE_WINDOWS, SIMILAR_ITEM_FEATURE_COUNT, CounterSpec, Subject
from hopline.lookup import Lookup
from hopline.schema.keys import PADDING, combine_keys

RECENT_DAYS = 7  # the age at which a node has half its weight in the recent profile
PRIOR_EVENT_COUNT = 5  # added to a user's events, so that a share of very few events stays small
CANDIDATE_CHUNK_SIZE = 4096  # Each candidate expands to a whole vector or list.
EPSILON = 1e-9


class UserProfiles:
    """The pair counters of the users of N candidates.

    `pair_counters` is sorted by `key`, which is the user's, and also has `partner` and `values`. `user_indices` has
    the index of each candidate's user among the distinct users.
    """

    def __init__(self, spec: CounterSpec, pair_counters: Columns, user_keys: np.ndarray, candidates: np.ndarray):
        self._spec = spec
        self.candidates = candidates
        self._user_keys = user_keys
        self.user_indices, distinct_users = pd.factorize(user_keys)
        rows, self._pair_counts = find_key_rows(pair_counters["key"], distinct_users)
        self._pair_users = distinct_users.repeat(self._pair_counts)
        self._pair_nodes = pair_counters["partner"][rows]
        self._pair_values = pair_counters["values"].take(rows, 0)
        self._rows_by_pair = Lookup(combine_keys(self._pair_users, self._pair_nodes), np.arange(len(rows)))

    def compute_pair_features(self, users: Lookup, nodes: Lookup) -> np.ndarray:
        """Return each pair's counters, followed by its shares, lifts and intervals. `users` and `nodes` have theirs."""
        spec = self._spec
        indices, rows = self._rows_by_pair.find_matches(combine_keys(self._user_keys, self.candidates))
        pair, user, node = (
            dict(zip(spec.list_counters(subject), values.T, strict=True))
            for subject, values in (
                (Subject.USER_PAIR, self._pair_values[rows]),
                (Subject.USER, users[self._user_keys[indices]]),
                (Subject.NODE, nodes[self.candidates[indices]]),
            )
        )
        shares = {name: pair[f"events_{name}"] / (user[f"events_{name}"] + PRIOR_EVENT_COUNT) for name in SHARE_WINDOWS}
        lifts = [share / np.maximum(node[f"event_share_{name}"], EPSILON) for name, share in shares.items()]
        mean_interval = (pair["days_since_first"] - pair["days_since_last"]) / np.maximum(pair["active_days"] - 1, 1)
        matched = [
            *pair.values(),
            *shares.values(),
            *lifts,
            pair["active_days"] / np.maximum(user["active_days"], 1),
            mean_interval,
            pair["days_since_last"] / (mean_interval + 1),
            np.maximum(pair["days_since_last"] - user["days_since_last"], 0),
        ]
        features = np.zeros((len(self.candidates), len(matched)), np.float32)
        features[indices] = np.stack(matched, 1)
        return features

    def compute_attribute_features(self, categories: Lookup) -> np.ndarray:
        """Return, for each attribute, the user's events with the candidate's values, and their two shares.

        `categories` has the attribute keys of `nodes`. A node with several values counts once for each shared value.
        """
        events = self._select_counters("events_all", "events_28d")
        totals = (self._sum_by_user @ events + PRIOR_EVENT_COUNT)[self.user_indices]
        pair_categories, candidate_categories = categories[self._pair_nodes], categories[self.candidates]
        blocks = []
        for slots in self._spec.attribute_slots.values():
            rows, columns = np.nonzero(pair_categories[:, slots] != PADDING)
            group_ids, group_keys = pd.factorize(
                combine_keys(self._pair_users[rows], pair_categories[rows, np.take(slots, columns)])
            )
            sums = Lookup(group_keys, _sum_groups(group_ids, events[rows].T, len(group_keys)))
            counts = sums[combine_keys(self._user_keys[:, None], candidate_categories[:, slots])].sum(1)
            blocks += [counts[:, :1], counts / totals]
        return np.hstack(blocks, dtype=np.float32)

    def sum_vectors(self, vectors: Lookup) -> list[np.ndarray]:
        """Return, for the long-term and the recent profile, each distinct user's weighted sum of `vectors`."""
        node_indices, distinct_nodes = pd.factorize(self._pair_nodes)
        node_vectors = vectors[distinct_nodes]
        return [
            self._build_user_matrix(weights, node_indices, len(distinct_nodes)) @ node_vectors
            for weights in self._weights.T
        ]

    def compute_similar_item_features(self, lists: Lookup, similarities: Lookup, event_shares: Lookup) -> np.ndarray:
        """Return features of the user's items among each candidate's neighbors in `i2i_user`.

        They are the number of those items and the list's total similarity, and then the sum of similarity times weight
        for each profile, divided by the user's total weight, by the list's total, and by its expected value.
        """
        item_indices, items = pd.factorize(self.candidates)
        item_lists, item_similarities = lists[items], similarities[items]
        list_totals = item_similarities.sum(1, keepdims=True)
        expected_sums = dot_rows(item_similarities, event_shares[item_lists])[:, None]
        features = np.empty((len(item_indices), SIMILAR_ITEM_FEATURE_COUNT), np.float32)
        for chunk in self.iter_chunks():
            indices = item_indices[chunk]
            pair_keys = combine_keys(self._user_keys[chunk, None], item_lists[indices])
            cells, rows = self._rows_by_pair.find_matches(pair_keys.ravel())
            owners, ranks = np.divmod(cells, item_lists.shape[1])
            terms = self._weights[rows].T * item_similarities[indices[owners], ranks]
            sums = _sum_groups(owners, terms, len(indices))
            means = sums / self._total_weights[self.user_indices[chunk]]
            features[chunk] = np.column_stack(
                [
                    np.bincount(owners, minlength=len(indices)),
                    list_totals[indices],
                    means,
                    sums / (list_totals[indices] + EPSILON),
                    means / (expected_sums[indices] + EPSILON),
                ]
            )
        return features

    @property
    def nodes(self) -> np.ndarray:
        """The distinct keys of the candidates and of the users' nodes."""
        return pd.unique(np.append(self.candidates, self._pair_nodes))

    @cached_property
    def _weights(self) -> np.ndarray:
        """The (P, 2) weights of the users' nodes in the long-term profile and in the recent one."""
        active_days, ages = self._select_counters("active_days", "days_since_last").T
        weights = np.log1p(active_days)
        return np.stack([weights, weights / (1 + ages / RECENT_DAYS)], 1)

    @cached_property
    def _total_weights(self) -> np.ndarray:
        return self._sum_by_user @ self._weights + np.float32(EPSILON)

    @cached_property
    def _sum_by_user(self) -> sparse.csr_array:
        pair_count = len(self._pair_nodes)
        return self._build_user_matrix(np.ones(pair_count, np.float32), np.arange(pair_count), pair_count)

    def _build_user_matrix(self, values: np.ndarray, columns: np.ndarray, column_count: int) -> sparse.csr_array:
        """Return a matrix with one row per user, in which each of the P pairs has one of `values`."""
        offsets = np.append(0, self._pair_counts.cumsum())
        return sparse.csr_array((values, columns, offsets), shape=(len(self._pair_counts), column_count))

    def _select_counters(self, *names: str) -> np.ndarray:
        return self._pair_values[:, self._spec.find_counters(Subject.USER_PAIR, names)]

    def iter_chunks(self) -> Iterable[slice]:
        starts = range(0, max(len(self.candidates), 1), CANDIDATE_CHUNK_SIZE)
        return (slice(start, start + CANDIDATE_CHUNK_SIZE) for start in starts)


def _sum_groups(group_ids: np.ndarray, columns: np.ndarray, group_count: int) -> np.ndarray:
    return np.stack([np.bincount(group_ids, column, group_count) for column in columns], 1)
