"""The steps that bring some days' graphs up to date: daily edges, their rollups, and then `neighbors` and `nodes`."""

import logging
import math
import time
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import groupby
from operator import attrgetter

from graphframes import GraphFrame
from pyspark.sql import DataFrame

from hopline.etl.counters.user_item_graph import build_similar_items
from hopline.etl.delta.lake import Lake
from hopline.fingerprint import Fingerprints, compute_fingerprint
from hopline.graph import cooccurrence, edge_chunks, neighbors, nodes
from hopline.graph.edges import count_daily_edges
from hopline.graph.rollups import EdgePartition, WindowPartitions
from hopline.graph.travel import add_travel_statistics
from hopline.graph.windows import EdgeTables, EdgeWindow, aggregate_edges
from hopline.jobs.pipeline.build_report import BuildReport, merge_reports, write_table
from hopline.jobs.pipeline.counter_stage import list_windows
from hopline.jobs.pipeline.scheduler import Step, run_steps
from hopline.jobs.planning.counter_plan import CounterPlan
from hopline.jobs.planning.edge_sources import EdgeSource, SharedAttributeSource
from hopline.jobs.planning.graph_plan import GraphPlan
from hopline.jobs.planning.windowed_table import RollupPartitions
from hopline.schema.tables import EDGES, EVENTS, NEIGHBORS, NODES, TICKETS
from hopline.spark import checkpoint_frame

log = logging.getLogger(__name__)

GRAPH_STEP = "graph"  # writes both `neighbors` and `nodes`, from one ranking
PAIRS_PER_EVENT = 10  # roughly; it sizes the tasks of a shared attribute like those of events


def plan_graph_steps(
    lake: Lake, plan: GraphPlan, counter_plan: CounterPlan, days: Sequence[int]
) -> list[Step[BuildReport]]:
    steps = []
    for source in plan.edge_sources.values():
        if stale := _find_stale_edges(lake, source.daily_table, source.compute_edge_fingerprints(days)):
            write_edges = partial(_write_edges, lake, source, stale, plan.settings.max_group)
            steps.append(Step(source.daily_table, [source.source_table.table], write_edges))
        for rollup in source.plan_rollups(days):
            if stale := _find_stale_edges(lake, rollup.table, rollup.fingerprints):
                input_tables = {partition.table for day in stale for partition in rollup.inputs[day]}
                steps.append(Step(rollup.table, input_tables, partial(_write_rollup, lake, rollup, stale)))
    expected = plan.compute_fingerprints(days)
    if stale := lake.find_stale_partitions(NEIGHBORS, expected) | lake.find_stale_partitions(NODES, expected):
        dependencies = [*plan.edge_tables, *(counter_plan.tables if plan.similar_item_relation else ())]
        steps.append(Step(GRAPH_STEP, dependencies, partial(_write_graph, lake, plan, counter_plan, stale)))
    return steps


def read_graph_frame(lake: Lake, plan: GraphPlan, day: int, whole: bool) -> GraphFrame:
    """Return the graph of a day that is up to date: its top-N lists, or with `whole` all of its edges."""
    neighbor_lists = lake.read_partitions(NEIGHBORS, [day], neighbors.SCHEMA)
    if whole:  # `i2i_user` has no edges beyond its lists.
        has_edges = neighbor_lists["relation"].isin([relation.name for relation in plan.edge_relations])
        neighbor_lists = _select_all_neighbors(lake, plan, [day]).unionByName(neighbor_lists.where(~has_edges))
    vertices = lake.read_partitions(NODES, [day], nodes.SCHEMA)
    return nodes.build_graph_frame(vertices.drop("date"), nodes.explode_edges(neighbor_lists).drop("date"))


def _find_stale_edges(lake: Lake, table: str, fingerprints: Fingerprints) -> Fingerprints:
    """Include the chunk layout, so that changing it rebuilds the edge tables but nothing that was derived from them."""
    expected = {
        day: fingerprint and compute_fingerprint(fingerprint, edge_chunks.CHUNK_LAYOUT)
        for day, fingerprint in fingerprints.items()
    }
    return lake.find_stale_partitions(table, expected)


def _write_edges(lake: Lake, source: EdgeSource, stale: Fingerprints, max_group: int) -> BuildReport:
    table, input_days = source.source_table.table, source.list_input_days(list(stale))
    rows = lake.read_partitions(table, input_days, source.source_table.schema)
    row_count = lake.get_snapshot(table).count_rows(input_days)
    if isinstance(source, SharedAttributeSource):
        groups = cooccurrence.group_by_attribute(rows, source.category_slots, sorted(stale), max_group)
        row_count *= len(stale) * math.ceil(max_group / PAIRS_PER_EVENT)
    elif source.name == EVENTS:
        groups = cooccurrence.group_by_session(rows, list(source.node_types), source.event_types)
    elif source.name == TICKETS:
        groups = cooccurrence.group_by_order(rows)
    else:
        groups = cooccurrence.to_link_rows(rows, symmetric=source.relations[0].reverse == source.name)
    return write_table(lake, source.daily_table, count_daily_edges(groups, source.queries, row_count), stale)


def _write_rollup(lake: Lake, rollup: RollupPartitions, stale: Fingerprints) -> BuildReport:
    inputs = {day: rollup.inputs[day] for day in stale}
    rows = aggregate_edges(_read_edge_tables(lake, inputs.values()), inputs, rollup.relations)
    return write_table(lake, rollup.table, rows, stale)


def _write_graph(lake: Lake, plan: GraphPlan, counter_plan: CounterPlan, stale: Fingerprints) -> BuildReport:
    start_time, days = time.monotonic(), sorted(stale)
    window = _read_window(lake, {**plan.plan_windows(days, plan.edge_relations), **plan.plan_node_windows(days)})
    with lake.open_checkpoint_directory():
        ranked = checkpoint_frame(neighbors.select_top_neighbors(window))
        neighbor_lists, vertices = nodes.split_neighbors_and_nodes(ranked)
        log.info("ranked neighbors in %.1f s", time.monotonic() - start_time)
        similar_items = []
        if relation := plan.similar_item_relation:
            windows = list_windows(lake, counter_plan, days)
            similar_items.append(build_similar_items(lake.spark, relation, windows, neighbors.SCHEMA))
        write_nodes = partial(_write_nodes, lake, plan, vertices, neighbor_lists, stale)
        steps = [
            Step(NEIGHBORS, (), partial(write_table, lake, NEIGHBORS, neighbor_lists, stale, more_rows=similar_items)),
            Step(NODES, [NEIGHBORS] if similar_items else (), write_nodes),
        ]
        return merge_reports(run_steps(lake, steps).values())


def _write_nodes(
    lake: Lake, plan: GraphPlan, vertices: DataFrame, neighbor_lists: DataFrame, stale: Fingerprints
) -> BuildReport:
    start_time, days = time.monotonic(), sorted(stale)
    if relation := plan.similar_item_relation:
        stored_lists = lake.read_partitions(NEIGHBORS, days, neighbors.SCHEMA)
        vertices = nodes.add_missing_nodes(vertices, stored_lists, relation)
    if plan.settings.pagerank:
        vertices = nodes.add_pagerank(vertices, _select_all_neighbors(lake, plan, days))
    if plan.travel_relations:
        window = _read_window(lake, plan.plan_windows(days, plan.travel_relations))
        vertices = add_travel_statistics(vertices, window, plan.settings.max_partners, plan.has_groups)
    if plan.settings.pagerank or plan.travel_relations:
        log.info("computed whole-graph statistics in %.1f s", time.monotonic() - start_time)
    return write_table(lake, NODES, nodes.select_node_columns(nodes.add_degrees(vertices, neighbor_lists)), stale)


def _select_all_neighbors(lake: Lake, plan: GraphPlan, days: Sequence[int]) -> DataFrame:
    return neighbors.select_all_neighbors(_read_window(lake, plan.plan_windows(days, plan.edge_relations)))


def _read_window(lake: Lake, partitions: WindowPartitions) -> EdgeWindow:
    return EdgeWindow(partitions, _read_edge_tables(lake, partitions.values()))


def _read_edge_tables(lake: Lake, partition_lists: Iterable[Sequence[EdgePartition]]) -> EdgeTables:
    partitions = sorted(set().union(*partition_lists))
    days_by_table = {
        table: [partition.day for partition in group] for table, group in groupby(partitions, attrgetter("table"))
    } or {EDGES: []}
    frames = {table: lake.read_partitions(table, days, edge_chunks.SCHEMA) for table, days in days_by_table.items()}
    return EdgeTables(frames, sum(lake.get_snapshot(table).count_bytes(days) for table, days in days_by_table.items()))
