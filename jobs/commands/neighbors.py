"""`hopline neighbors`: read one node's neighborhood from the lake, and draw it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

import pyarrow as pa
import pyarrow.compute as pc

from hopline.config.settings import Config
from hopline.errors import InputError
from hopline.features.graph_features import NAMED_NEIGHBOR_LIST_SCHEMA
from hopline.jobs.commands.date_arguments import Day, parse_day_range
from hopline.jobs.pipeline.build import build_graph
from hopline.jobs.pipeline.context import PipelineContext, open_context
from hopline.results import FLATTEN, OMIT_DEFAULT, CommandResult
from hopline.schema import dates
from hopline.schema.keys import NodeType, hash_id
from hopline.schema.tables import NEIGHBORS, NODES, TITLE_TABLES
from hopline.storage.data_files import read_files
from hopline.train.report.node_page import (
    MAX_FIRST_HOP_NODES,
    Edge,
    EdgesByRelation,
    Node,
    render_node_page,
    select_top_targets,
)
from hopline.train.report.titles import read_titles

DEFAULT_HISTORY_DAYS = 30
STATISTIC_TYPES = {
    "popularity": pa.int64(),
    "degree": pa.int64(),
    "partners": pa.int64(),
    "abnormal": pa.bool_(),
    "group": pa.string(),
    "group_size": pa.int64(),
    "pagerank": pa.float64(),
}
NODE_SCHEMA = pa.schema({"type": pa.string(), "id": pa.string(), "key": pa.int64()} | STATISTIC_TYPES)


@dataclass(frozen=True)
class Neighbor:
    id: str
    weight: float
    title: str | None = field(default=None, metadata=OMIT_DEFAULT)


@dataclass(frozen=True)
class NodeSummary:
    type: str
    id: str
    statistics: dict[str, float | str] = field(metadata=FLATTEN)  # those of `STATISTIC_TYPES` that are not null
    lists: dict[str, list[Neighbor]]  # by relation
    title: str | None = field(default=None, metadata=OMIT_DEFAULT)


@dataclass(frozen=True)
class NeighborsResult(CommandResult):
    date: int
    nodes: list[NodeSummary]
    page: str


def run_neighbors(
    config: Config, node: str, date: Day, first: Day | None = None, type: str | None = None, output: Path | None = None
) -> NeighborsResult:
    """Show every node with the id `node`, or only that of `type`, and write its page to `output`."""
    days = parse_day_range(first, date)
    with open_context(config) as context:
        build_graph(context, days)
        day = days[-1]
        rows = _find_nodes(context, day, node, type)
        nodes = [Node(row["type"], row["id"]) for row in rows]
        history_days = days if len(days) > 1 else [*_list_recent_fresh_days(context, day), day]
        edges_by_day = {history_day: _read_edges(context, history_day, nodes) for history_day in history_days}
        edges = edges_by_day[day]
        first_hop = [target for lists in edges.values() for target in select_top_targets(lists, MAX_FIRST_HOP_NODES)]
        nodes, edges = _add_titles(context, nodes, edges | _read_edges(context, day, first_hop))

    history = {
        source: {history_day: day_edges.get(source, {}) for history_day, day_edges in edges_by_day.items()}
        for source in nodes
    }
    output = output or Path(f"neighbors-{day}-{rows[0]['key'] % 2**32:08x}.html")
    try:
        output.write_text(render_node_page(day, edges, history), encoding="utf-8")
    except OSError as error:
        raise InputError(f"{output}: {error.strerror}; choose another --output") from None
    summaries = [_summarize_node(source, row, edges.get(source, {})) for source, row in zip(nodes, rows, strict=True)]
    return NeighborsResult(day, summaries, str(output.absolute()), generated_data=bool(config.demo_logs))


def _find_nodes(context: PipelineContext, day: int, node_id: str, node_type: str | None) -> list[dict[str, Any]]:
    keys = [hash_id(type_name, node_id) for type_name in ([node_type] if node_type else get_args(NodeType))]
    rows = read_files(context.lake.get_snapshot(NODES).list_files([day]), NODE_SCHEMA, pc.field("key").isin(keys))
    if not len(rows):
        raise InputError(
            f"the graph of {day} has no {node_type or 'node'} {node_id!r}; it has the nodes of the days before, "
            "with their ids spelled as in the logs"
        )
    return rows.sort_by("type").to_pylist()


def _list_recent_fresh_days(context: PipelineContext, day: int) -> list[int]:
    """Return the days, among the `DEFAULT_HISTORY_DAYS` before `day`, whose graphs are already up to date."""
    written_days = context.lake.get_snapshot(NEIGHBORS).files_by_day.keys()
    recent_days = sorted(written_days & dates.list_preceding_days([day], DEFAULT_HISTORY_DAYS))
    stale = context.lake.find_stale_partitions(NEIGHBORS, context.plan.graph.compute_fingerprints(recent_days))
    return [recent_day for recent_day in recent_days if recent_day not in stale]


def _read_edges(context: PipelineContext, day: int, nodes: Sequence[Node]) -> dict[Node, EdgesByRelation]:
    keys = pa.array([hash_id(node.type, node.id) for node in nodes], pa.int64())
    files = context.lake.get_snapshot(NEIGHBORS).list_files([day])
    rows = read_files(files, NAMED_NEIGHBOR_LIST_SCHEMA, pc.field("src_key").isin(keys))
    edges: dict[Node, dict[str, list[Edge]]] = defaultdict(dict)
    for relation in context.plan.graph.relations:
        for row in rows.filter(pc.field("relation") == relation.name).to_pylist():
            edges[Node(relation.src, row["src"])][relation.name] = [
                Edge(relation.name, Node(relation.dst, target_id), weight)
                for target_id, weight in zip(row["dst"], row["weight"], strict=True)
            ]
    return dict(edges)


def _add_titles(
    context: PipelineContext, nodes: Sequence[Node], edges_by_node: dict[Node, EdgesByRelation]
) -> tuple[list[Node], dict[Node, EdgesByRelation]]:
    """Return `nodes` and `edges_by_node`, with a title in each node and each edge's target that has one."""
    targets = [edge.target for lists in edges_by_node.values() for edges in lists.values() for edge in edges]
    snapshots = {table: context.lake.get_snapshot(table) for table in TITLE_TABLES.values()}
    titles = read_titles(context.config.sources, snapshots, [(node.type, node.id) for node in (*nodes, *targets)])

    def add_title(node: Node) -> Node:
        return replace(node, title=titles.get((node.type, node.id)))

    return list(map(add_title, nodes)), {
        node: {name: [replace(edge, target=add_title(edge.target)) for edge in edges] for name, edges in lists.items()}
        for node, lists in edges_by_node.items()
    }


def _summarize_node(node: Node, row: dict[str, Any], edges_by_relation: EdgesByRelation) -> NodeSummary:
    statistics = {name: row[name] for name in STATISTIC_TYPES if row[name] is not None}
    neighbor_lists = {
        relation: [Neighbor(edge.target.id, edge.weight, edge.target.title) for edge in edges]
        for relation, edges in edges_by_relation.items()
    }
    return NodeSummary(node.type, node.id, statistics, neighbor_lists, node.title)
