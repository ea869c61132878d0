"""The graph of users and the nodes that they have had events with, and what it says about the similarity of nodes.

One task handles a whole day, so the graph is limited to `MAX_PAIR_COUNT` pairs, from the users with the lowest keys.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession
from scipy import linalg, sparse
from sparse_dot_topn import sp_matmul_topn

from hopline.arrays import enumerate_within_groups, normalize_rows, to_lists
from hopline.etl.counters import aggregates
from hopline.etl.counters.aggregates import ALL_KEYS, AggregateReader, Kind, add_type_column
from hopline.etl.counters.row_groups import RowGroups
from hopline.etl.counters.spec import CounterWindow
from hopline.etl.counters.windows import PAIR_COLUMNS
from hopline.features.user_profiles import RECENT_DAYS
from hopline.schema.dates import SECONDS_PER_DAY
from hopline.schema.event_types import EVENT_TYPE
from hopline.schema.keys import NodeType
from hopline.schema.relations import Relation
from hopline.spark import ArrowFrame, compute_task_count

EMBEDDING_DDL = (
    "date int, type string, id string, key bigint, vector array<float>, audience array<float>, reference_count int"
)
MAX_PAIR_COUNT = 20_000_000
MAX_ITEMS_PER_USER = 300  # in `i2i_user`, whose cost is the sum of the squares of these numbers
MIN_USERS_PER_NODE = 2
HALF_WEIGHT_DAYS = 30  # the age of its last event at which a pair has half its weight in the factorization
USER_SMOOTHING, NODE_SMOOTHING = 1, 3  # added to a degree, so that very rare nodes are not similar by chance
OVERSAMPLING, POWER_ITERATION_COUNT = 8, 2  # of the randomized SVD
REFERENCE_DRAW_COUNT = 1024
LISTS_PER_BATCH = 10_000


@dataclass(frozen=True)
class UserItemGraph:
    """The pairs of one window, sorted by user and then by node."""

    keys: np.ndarray  # of the nodes, in ascending order
    ids: pa.Array
    user_indices: np.ndarray
    node_indices: np.ndarray
    active_days: np.ndarray
    ages: np.ndarray  # the days since the pair's last event
    type_weights: np.ndarray | int = 1  # the greatest weight among the types of the pair's events

    def build_matrix(self, weights: np.ndarray, user_exponent: float) -> sparse.csr_matrix:
        """Return the (users, nodes) `weights`, divided by a power of each user's total and the root of each node's."""
        user_scales = (np.bincount(self.user_indices, weights) + USER_SMOOTHING) ** -user_exponent
        node_scales = (np.bincount(self.node_indices, weights) + NODE_SMOOTHING) ** -0.5
        values = (weights * user_scales[self.user_indices] * node_scales[self.node_indices]).astype(np.float32)
        matrix = sparse.csr_matrix((values, (self.user_indices, self.node_indices)))
        matrix.eliminate_zeros()
        return matrix


def build_similar_items(
    spark: SparkSession, relation: Relation, windows: Mapping[int, CounterWindow], ddl: str
) -> ArrowFrame:
    """Return the rows of `neighbors`, whose schema is `ddl`, for the relation `i2i_user` on each day of `windows`."""
    list_items = partial(list_similar_items, relation)
    return _map_graphs(spark, windows, relation.window_days, relation.type_weights, list_items, ddl)


def build_embeddings(
    spark: SparkSession, node_type: NodeType, size: int, window_days: int, windows: Mapping[int, CounterWindow]
) -> ArrowFrame:
    event_types = next(iter(windows.values())).settings.event_types
    type_weights = event_types.get_weights_by_code() if event_types else ()
    factorize = partial(factorize_graph, node_type, size)
    return _map_graphs(spark, windows, window_days, type_weights, factorize, EMBEDDING_DDL)


def list_similar_items(relation: Relation, graph: UserItemGraph) -> Iterator[pa.Table]:
    """Yield each item's `top_n` items by the cosine of their users, where a user with n items counts 1 / √(n + 1)."""
    order = np.lexsort((graph.ages, graph.user_indices))
    is_kept = np.zeros(len(order))
    is_kept[order] = enumerate_within_groups(np.bincount(graph.user_indices)) < MAX_ITEMS_PER_USER
    is_kept *= np.bincount(graph.node_indices, is_kept)[graph.node_indices] >= MIN_USERS_PER_NODE
    matrix = graph.build_matrix(is_kept * graph.type_weights, user_exponent=0.25)
    transposed = matrix.T.tocsr()
    for start in range(0, len(graph.keys), LISTS_PER_BATCH):
        sources = transposed[start : start + LISTS_PER_BATCH]
        top = sp_matmul_topn(sources, matrix, min(relation.top_n + 1, len(graph.keys)), sort=True)
        source_indices = start + np.arange(top.shape[0]).repeat(np.diff(top.indptr))
        edges = np.flatnonzero(top.indices != source_indices)
        edges = edges[enumerate_within_groups(np.bincount(source_indices[edges])) < relation.top_n]
        source_indices, offsets = np.unique(source_indices[edges], return_index=True)
        group_by_source = partial(pa.ListArray.from_arrays, np.append(offsets, len(edges)).astype(np.int32))
        yield pa.table(
            {
                "relation": pa.repeat(relation.name, len(source_indices)),
                "src": graph.ids.take(source_indices),
                "src_key": graph.keys[source_indices],
                "dst": group_by_source(graph.ids.take(top.indices[edges])),
                "dst_key": group_by_source(pa.array(graph.keys[top.indices[edges]])),
                "weight": group_by_source(pa.array(top.data[edges])),
            }
        )


def factorize_graph(node_type: NodeType, size: int, graph: UserItemGraph) -> Iterator[pa.Table]:
    """Yield a unit vector for each node with `MIN_USERS_PER_NODE` users, from the leading right singular vectors."""
    weights = np.log1p(graph.active_days / (1 + graph.ages / HALF_WEIGHT_DAYS)) * graph.type_weights
    factors = compute_right_singular_vectors(graph.build_matrix(weights, user_exponent=0.5), size)
    has_vector = np.bincount(graph.node_indices) >= MIN_USERS_PER_NODE
    nodes = np.flatnonzero(has_vector)
    if not len(nodes):
        return
    # A systematic sample of the nodes, in proportion to their recent users, represents a typical candidate.
    popularity = np.bincount(graph.node_indices, (1 + graph.ages / RECENT_DAYS) ** -2)[nodes].cumsum()
    draws = popularity.searchsorted((np.arange(REFERENCE_DRAW_COUNT) + 0.5) / REFERENCE_DRAW_COUNT * popularity[-1])
    vectors = np.pad(normalize_rows(factors) * has_vector[:, None], ((0, 0), (0, size - factors.shape[1])))
    yield pa.table(
        {
            "type": pa.repeat(node_type, len(nodes)),
            "id": graph.ids.take(nodes),
            "key": graph.keys[nodes],
            "vector": to_lists(vectors[nodes]),
            "audience": to_lists(compute_audiences(graph, vectors)[nodes]),
            "reference_count": np.bincount(draws, minlength=len(nodes)),
        }
    )


def compute_audiences(graph: UserItemGraph, vectors: np.ndarray) -> np.ndarray:
    """Return each node's mean over its users' long-term vectors, with the mean over all pairs as one more user."""
    weights = np.log1p(graph.active_days, dtype=np.float32)
    profiles = sparse.csr_matrix((weights, (graph.user_indices, graph.node_indices)))
    sums = profiles.sign().T @ normalize_rows(profiles @ vectors)
    user_counts = np.bincount(graph.node_indices)[:, None]
    return ((sums + sums.sum(0, np.float64) / len(weights)) / (user_counts + 1)).astype(np.float32)


def compute_right_singular_vectors(matrix: sparse.csr_matrix, count: int) -> np.ndarray:
    """Return up to `count` leading vectors as columns, by randomized subspace iteration with a fixed seed."""
    transposed = matrix.T.tocsr()
    basis = np.random.default_rng(0).standard_normal((matrix.shape[0], count + OVERSAMPLING), np.float32)
    for _ in range(POWER_ITERATION_COUNT + 1):
        basis = linalg.qr(matrix @ (transposed @ basis), mode="economic")[0]
    projection = (transposed @ basis).astype(np.float64)
    squares, rotation = (array[..., ::-1][..., :count] for array in linalg.eigh(projection.T @ projection))
    is_nonzero = squares > 1e-6 * squares[0]
    return (projection @ (rotation[:, is_nonzero] / np.sqrt(squares[is_nonzero]))).astype(np.float32)


def _map_graphs(
    spark: SparkSession,
    windows: Mapping[int, CounterWindow],
    window_days: int,
    type_weights: Sequence[float],
    function: Callable[[UserItemGraph], Iterator[pa.Table]],
    ddl: str,
) -> ArrowFrame:
    """Call `function` on the graph of each day that has a pair, and add the column `date` to its results."""

    def process_days(days: np.ndarray) -> Iterator[pa.Table]:
        reader = _GraphReader(window_days, type_weights)
        for day in days.tolist():
            if graph := reader.read_graph(windows[day]):
                yield from (rows.append_column("date", pa.repeat(day, len(rows))) for rows in function(graph))

    day_groups = np.array_split(sorted(windows), min(len(windows), compute_task_count(spark, 1)))
    return aggregates.map_tasks(spark, day_groups, process_days, ddl)


class _GraphReader:
    """`type_weights` has the weight of each code, and is empty if the events have no types."""

    def __init__(self, window_days: int, type_weights: Sequence[float]) -> None:
        self._window_days, self._type_weights = window_days, type_weights
        self._columns = add_type_column(PAIR_COLUMNS, bool(type_weights))
        self._pair_reader = AggregateReader([Kind.USER_NODE], ALL_KEYS, self._columns)
        self._id_reader = AggregateReader([Kind.NODE_ID], ALL_KEYS, ["id"])

    def read_graph(self, window: CounterWindow) -> UserItemGraph | None:
        pairs = self._read_pairs(window)
        if not len(pairs):
            return None
        keys, node_indices = np.unique(pairs["partner"], return_inverse=True)
        ids = self._id_reader.read_window(window.files)
        return UserItemGraph(
            keys=keys,
            ids=ids["id"].take(pc.index_in(keys, ids["owner"].combine_chunks())).combine_chunks(),
            user_indices=np.unique(pairs["owner"], return_inverse=True)[1],
            node_indices=node_indices,
            active_days=pairs["active_days"].to_numpy(),
            ages=(window.get_start_seconds("0d") - pairs["last_time"].to_numpy()) / SECONDS_PER_DAY,
            type_weights=pairs["type_weight"].to_numpy() if self._type_weights else 1,
        )

    def _read_pairs(self, window: CounterWindow) -> pa.Table:
        """Return the first `MAX_PAIR_COUNT` pairs. A large window is read one range of users at a time."""
        range_count = max(1, ceil(aggregates.count_rows(window.files) / MAX_PAIR_COUNT))
        start_seconds = window.get_start_seconds(f"{self._window_days}d")
        tables: list[pa.Table] = []
        for key_range in aggregates.split_key_ranges(range_count):
            if sum(map(len, tables)) < MAX_PAIR_COUNT:
                is_whole = key_range == ALL_KEYS
                reader = self._pair_reader if is_whole else AggregateReader([Kind.USER_NODE], key_range, self._columns)
                pairs = _merge_pairs(RowGroups(reader.read_window(window.files)), self._type_weights, start_seconds)
                tables.append(pairs.filter(pc.field("last_time") >= start_seconds))
        return pa.concat_tables(tables)[:MAX_PAIR_COUNT]


def _merge_pairs(groups: RowGroups, type_weights: Sequence[float], start_seconds: int) -> pa.Table:
    """Return one row per pair. An event whose type has the weight 0 counts only toward `active_days`."""
    pairs, last_times = {"owner": groups.owners, "partner": groups.partners}, groups.get_column("last_time")
    if type_weights:
        weights = np.take(type_weights, groups.get_column(EVENT_TYPE)) * (last_times >= start_seconds)
        last_times = np.where(weights > 0, last_times, start_seconds - 1)
        pairs["type_weight"] = groups.reduce_groups(np.maximum, weights)
    pairs["active_days"] = groups.reduce_groups(np.add, groups.get_column("active_days"))
    return pa.table(pairs | {"last_time": groups.reduce_groups(np.maximum, last_times)})
