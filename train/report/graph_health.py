"""Measure how full the neighbor lists are, and how much they change from one day to the next."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hopline.arrays import to_matrix
from hopline.features.graph_features import NAMED_NEIGHBOR_LIST_SCHEMA, NEIGHBOR_LIST_SCHEMA, POPULARITY_SCHEMA
from hopline.lookup import Lookup
from hopline.schema.keys import PADDING
from hopline.schema.relations import Relation
from hopline.schema.tables import NEIGHBORS, NODES, SAMPLES
from hopline.storage.data_files import read_files
from hopline.storage.snapshot import Snapshot
from hopline.train.report.titles import format_node_label, read_titles
from hopline.train.training_spec import TrainingSpec

MAX_DAY_COUNT = 8
SAMPLE_NODE_COUNT = 20_000
MAX_EXAMPLE_NEIGHBORS = 10
NODE_SCHEMA = POPULARITY_SCHEMA.append(pa.field("type", pa.string()))

ExampleLists = dict[int, list[tuple[str, float]]]  # one node's neighbor labels and edge weights, by day


@dataclass(frozen=True)
class RelationHealth:
    relation: Relation
    short_fraction: float  # the fraction of nodes with fewer than `top_n` neighbors on the last day
    empty_fraction: float  # the fraction of nodes with no neighbors on the last day
    overlap: dict[int, float]  # by day: the mean fraction of a node's neighbors that remain from the previous day
    example: str | None  # the label (title and id) of the most popular node that has neighbors
    example_lists: ExampleLists  # on the last two days


GraphHealth = list[RelationHealth]


def measure_graph_health(spec: TrainingSpec) -> GraphHealth:
    """Measure each relation over the last `MAX_DAY_COUNT` training and validation days that have samples.

    A large graph is sampled by key, so that every day has the same nodes.
    """
    if spec.sample_spec.is_table:
        return []
    samples, nodes, neighbors = spec.snapshots[SAMPLES], spec.snapshots[NODES], spec.snapshots[NEIGHBORS]
    days = [day for day in (*spec.split.train, *spec.split.valid) if samples.count_rows([day])][-MAX_DAY_COUNT:]
    sample_fraction = min(1.0, SAMPLE_NODE_COUNT / max(nodes.count_rows(days[-1:]), 1))
    # Keys are uniform over int64. 2**64 - 2048 is the largest float below 2**64, so `max_key` cannot overflow.
    max_key = int(sample_fraction * (2**64 - 2048)) - 2**63
    node_rows = read_files(nodes.list_files(days[-1:]), NODE_SCHEMA, pc.field("key") <= max_key).to_pandas()
    lists_by_day = {
        day: read_files(neighbors.list_files([day]), NEIGHBOR_LIST_SCHEMA, pc.field("src_key") <= max_key)
        for day in days
    }

    health = []
    for relation in spec.sample_spec.relations:
        source_keys = node_rows[node_rows["type"] == relation.src].sort_values(["popularity", "key"])["key"].to_numpy()
        if len(source_keys):
            health.append(_measure_relation(relation, source_keys, lists_by_day, neighbors))
    return _add_titles(spec, health)


def _add_titles(spec: TrainingSpec, graph_health: GraphHealth) -> GraphHealth:
    """Replace the ids in the examples with labels that include their titles."""
    nodes = [(health.relation.src, health.example) for health in graph_health if health.example]
    for health in graph_health:
        nodes += [(health.relation.dst, node_id) for edges in health.example_lists.values() for node_id, _ in edges]
    titles = read_titles(spec.config.sources, spec.snapshots, nodes)
    labels = {node: format_node_label(node[1], titles.get(node)) for node in nodes}
    return [
        replace(
            health,
            example=health.example and labels[health.relation.src, health.example],
            example_lists={
                day: [(labels[health.relation.dst, node_id], weight) for node_id, weight in edges]
                for day, edges in health.example_lists.items()
            },
        )
        for health in graph_health
    ]


def _measure_relation(
    relation: Relation, source_keys: np.ndarray, lists_by_day: dict[int, pa.Table], neighbors: Snapshot
) -> RelationHealth:
    """Measure the lists of `source_keys`, which are in ascending order of popularity."""
    days = list(lists_by_day)
    tables = {day: table.filter(pc.field("relation") == relation.name) for day, table in lists_by_day.items()}
    lookups = {
        day: Lookup(table["src_key"].to_numpy(), to_matrix(table["dst_key"], relation.top_n))
        for day, table in tables.items()
    }
    overlap = {}
    for previous_day, day in pairwise(days):
        keys = tables[previous_day]["src_key"].to_numpy()
        if len(keys):
            overlap[day] = _compute_overlap(lookups[previous_day][keys], lookups[day][keys])

    neighbor_counts = (lookups[days[-1]][source_keys] != PADDING).sum(1)
    example_id: str | None = None
    example_lists: ExampleLists = {}
    if not relation.has_users:  # Reports are shared widely, so they must not contain user ids.
        example_keys = source_keys[neighbor_counts > 0][-1:]
        example_id, example_lists = _read_example(neighbors, relation, example_keys, days[-2:])
    short_fraction = (neighbor_counts < relation.top_n).mean()
    return RelationHealth(relation, short_fraction, (neighbor_counts == 0).mean(), overlap, example_id, example_lists)


def _compute_overlap(previous_lists: np.ndarray, current_lists: np.ndarray) -> float:
    """Return the mean fraction of each row of `previous_lists` that is also in the same row of `current_lists`."""
    # No list has duplicates, so two adjacent equal keys are a neighbor that both lists contain.
    merged = np.sort(np.hstack([previous_lists, current_lists]))
    shared_counts = ((merged[:, 1:] == merged[:, :-1]) & (merged[:, 1:] != PADDING)).sum(1)
    return float((shared_counts / (previous_lists != PADDING).sum(1)).mean())


def _read_example(
    neighbors: Snapshot, relation: Relation, keys: np.ndarray, days: list[int]
) -> tuple[str | None, ExampleLists]:
    """Return the id and the neighbor lists of the node in `keys`, which has at most one key."""
    row_filter = pc.field("src_key").isin(keys) & (pc.field("relation") == relation.name)
    node_id = None
    lists = {}
    for day in days:
        for row in read_files(neighbors.list_files([day]), NAMED_NEIGHBOR_LIST_SCHEMA, row_filter).to_pylist():
            node_id = row["src"]
            lists[day] = list(zip(row["dst"], row["weight"], strict=True))[:MAX_EXAMPLE_NEIGHBORS]
    return node_id, lists
