"""User affinities: how often each user interacted with each node before a day, regardless of the history length.

The ETL and the served model both compute candidate features from them with this code. The configuration and the lake
call them `habits`. In shapes, B is the number of rows and C is the number of candidates per row.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from hopline.arrays import Columns, enumerate_within_groups, find_key_rows, pick_row_per_group
from hopline.config.settings import SampleSettings
from hopline.lookup import Lookup
from hopline.schema.dates import MICROS_PER_SECOND, SECONDS_PER_WEEK, add_days, get_day_start_micros
from hopline.schema.keys import PADDING, combine_keys

# `events` is the event count, and `recent` is the same count with each event discounted by its age.
# The row whose `key` equals its `user_key` counts all of that user's events.
AFFINITY_SCHEMA = pa.schema({"user_key": pa.int64(), "key": pa.int64(), "events": pa.float32(), "recent": pa.float32()})
DIRECT_FEATURE_COUNT = 3
IN_EDGE_FEATURE_COUNT = 4
OUT_EDGE_FEATURE_COUNT = 5
MAX_AFFINITIES_PER_USER = 10_000  # Without a limit, a bot's events would make the job's cost quadratic.
SOURCE_CHUNK_SIZE = 20_000  # source nodes whose neighbor lists are expanded at a time


def count_affinities(
    events: pa.Table, node_types: Sequence[str], day: int, settings: SampleSettings, timezone: str
) -> pa.Table:
    """Count the affinities that are visible at the start of `day`, as a table with `AFFINITY_SCHEMA`.

    `events` has the columns `user_key` and `time` (in microseconds), and a column of keys for each of `node_types`.
    """
    day_start = get_day_start_micros(day, timezone)
    window_start = get_day_start_micros(add_days(day, -settings.history_days), timezone)
    times = events["time"].to_numpy()
    is_visible = (times >= window_start) & (times < day_start - settings.history_delay * MICROS_PER_SECOND)
    recency = 1 / (1 + (day_start - times[is_visible]) / MICROS_PER_SECOND / SECONDS_PER_WEEK)

    key_matrix = np.stack([events[column].to_numpy()[is_visible] for column in ("user_key", *node_types)])
    is_present = key_matrix != PADDING
    event_indices = np.nonzero(is_present)[1]
    user_keys = key_matrix[0, event_indices]
    node_keys = key_matrix[is_present]

    pair_ids, pair_keys = pd.factorize(combine_keys(user_keys, node_keys))
    pair_rows = pick_row_per_group(pair_ids, len(pair_keys))
    event_counts = np.bincount(pair_ids).astype(np.float32)
    discounted_counts = np.bincount(pair_ids, recency[event_indices]).astype(np.float32)
    columns = [user_keys[pair_rows], node_keys[pair_rows], event_counts, discounted_counts]
    return _limit_affinities_per_user(pa.table(columns, schema=AFFINITY_SCHEMA))


def to_affinity_columns(table: pa.Table) -> Columns:
    """Convert a table with `AFFINITY_SCHEMA` to the columns that a model stores, where `key` is the user's key."""
    user_keys, node_keys, event_counts, discounted_counts = (table[name].to_numpy() for name in AFFINITY_SCHEMA.names)
    return {"key": user_keys, "node": node_keys, "counts": np.stack([event_counts, discounted_counts], 1)}


class UserAffinities:
    """One day's affinities, from the columns of `to_affinity_columns` sorted by user."""

    def __init__(self, columns: Columns) -> None:
        self._user_keys = columns["key"]
        self._node_keys = columns["node"]
        self._counts = columns["counts"]

    @classmethod
    def from_arrow(cls, table: pa.Table) -> "UserAffinities":
        order = np.argsort(table["user_key"].to_numpy())
        return cls({name: column.take(order, 0) for name, column in to_affinity_columns(table).items()})

    def join_candidates(self, user_keys: np.ndarray, candidates: np.ndarray, popularity: Lookup) -> "AffinityFeatures":
        """Select the affinities of the (B,) `user_keys`, to compute features of their (B, C) `candidates`."""
        distinct_users = pd.unique(user_keys)
        row_indices, row_counts = find_key_rows(self._user_keys, distinct_users)
        return AffinityFeatures(
            user_keys,
            candidates,
            popularity,
            affinity_users=distinct_users.repeat(row_counts),
            affinity_nodes=self._node_keys[row_indices],
            affinity_counts=self._counts[row_indices],
        )


class AffinityFeatures:
    """The candidates of one batch with its users' affinities, which are few enough to stay in the CPU cache."""

    def __init__(
        self,
        user_keys: np.ndarray,
        candidates: np.ndarray,
        popularity: Lookup,
        affinity_users: np.ndarray,
        affinity_nodes: np.ndarray,
        affinity_counts: np.ndarray,
    ) -> None:
        self._candidate_users = user_keys.repeat(candidates.shape[1])
        self._candidates = candidates.ravel()
        self._popularity = popularity
        self._affinity_users = affinity_users
        self._affinity_nodes = affinity_nodes
        self._discounted_counts = affinity_counts[:, 1]
        self._counts_by_pair = Lookup(combine_keys(affinity_users, affinity_nodes), affinity_counts)

    def compute_direct_features(self) -> np.ndarray:
        """Return (B * C, DIRECT_FEATURE_COUNT) features.

        They are the user's plain and discounted event counts with the candidate, and the user's total event count.
        """
        candidate_counts = self._counts_by_pair[combine_keys(self._candidate_users, self._candidates)]
        total_counts = self._counts_by_pair[combine_keys(self._candidate_users, self._candidate_users)]
        return np.hstack([candidate_counts, total_counts[:, :1] * (self._candidates != PADDING)[:, None]])

    def compute_out_edge_features(self, neighbor_lists: Lookup, edge_weights: Lookup) -> np.ndarray:
        """Return (B * C, OUT_EDGE_FEATURE_COUNT) features of the edges from each candidate to its user's past nodes.

        They are the four sums of `_sum_edge_features`, and the total weight of the candidate's neighbor list.
        """
        candidate_indices, counts, strengths = self._match_edges(
            self._candidate_users, self._candidates, neighbor_lists, edge_weights, self._counts_by_pair
        )
        sums = _sum_edge_features(candidate_indices, counts[:, 1], strengths, len(self._candidates))
        return np.hstack([sums, edge_weights[self._candidates].sum(1, keepdims=True)])

    def compute_in_edge_features(self, neighbor_lists: Lookup, edge_weights: Lookup) -> np.ndarray:
        """Return (B * C, IN_EDGE_FEATURE_COUNT) features of the edges from each user's past nodes to the candidate.

        They are the four sums of `_sum_edge_features`.
        """
        candidate_pair_ids, pair_count, pair_ids_by_key = self._candidate_pairs
        affinity_indices, pair_ids, strengths = self._match_edges(
            self._affinity_users, self._affinity_nodes, neighbor_lists, edge_weights, pair_ids_by_key
        )
        sums = _sum_edge_features(pair_ids, self._discounted_counts[affinity_indices], strengths, pair_count)
        return sums[candidate_pair_ids]

    @cached_property
    def _candidate_pairs(self) -> tuple[np.ndarray, int, Lookup]:
        """The distinct (user, candidate) pairs: each candidate's pair id, the pair count, and the ids by pair key."""
        pair_ids, pair_keys = pd.factorize(combine_keys(self._candidate_users, self._candidates))
        return pair_ids, len(pair_keys), Lookup(pair_keys, np.arange(len(pair_keys)))

    def _match_edges(
        self,
        user_keys: np.ndarray,
        source_nodes: np.ndarray,
        neighbor_lists: Lookup,
        edge_weights: Lookup,
        values_by_pair: Lookup,
    ) -> tuple[np.ndarray, ...]:
        """Find the edges from `source_nodes[i]` to a neighbor such that `(user_keys[i], neighbor)` has a value.

        Return three arrays with one row per edge: the index `i`, the value in `values_by_pair`, and the edge's
        strength, which is its weight normalized by the popularity of both endpoints.
        """
        chunk_results = []
        for start in range(0, max(len(source_nodes), 1), SOURCE_CHUNK_SIZE):
            chunk_indices, neighbors = neighbor_lists.find_matches(source_nodes[start : start + SOURCE_CHUNK_SIZE])
            source_indices = start + chunk_indices
            edge_indices = np.flatnonzero(neighbors)  # This skips the padding.
            pair_keys = combine_keys(user_keys[source_indices, None], neighbors).take(edge_indices)
            match_indices, values = values_by_pair.find_matches(pair_keys)
            list_indices, ranks = np.divmod(edge_indices[match_indices], neighbors.shape[1])
            src_keys = source_nodes[source_indices[list_indices]]
            dst_keys = neighbors[list_indices, ranks]
            norms = np.sqrt((1.0 + self._popularity[src_keys]) * (1.0 + self._popularity[dst_keys]))
            strengths = edge_weights[src_keys][np.arange(len(ranks)), ranks] / norms
            chunk_results.append((source_indices[list_indices], values, strengths))
        return tuple(map(np.concatenate, zip(*chunk_results, strict=True)))


def _limit_affinities_per_user(affinities: pa.Table) -> pa.Table:
    """Keep each user's `MAX_AFFINITIES_PER_USER` rows with the highest discounted counts."""
    if affinities["user_key"].to_pandas().value_counts(sort=False).le(MAX_AFFINITIES_PER_USER).all():
        return affinities
    ranked = affinities.sort_by([("user_key", "ascending"), ("recent", "descending"), ("key", "ascending")])
    _, row_counts = np.unique(ranked["user_key"], return_counts=True)
    return ranked.filter(enumerate_within_groups(row_counts) < MAX_AFFINITIES_PER_USER)


def _sum_edge_features(
    group_ids: np.ndarray, discounted_counts: np.ndarray, strengths: np.ndarray, group_count: int
) -> np.ndarray:
    """Return (group_count, 4) sums over each group's edges: of 1, the discounted count, the strength, their product."""
    sums = [
        np.bincount(group_ids, weights, group_count)
        for weights in (None, discounted_counts, strengths, discounted_counts * strengths)
    ]
    return np.stack(sums, 1, dtype=np.float32)
