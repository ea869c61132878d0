"""The HTML page of one node: its two-hop neighborhood in a radial layout, and its edge weights over time."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle, zip_longest

from hopline.train.report.charts import COLORS, Chart, draw_line_chart, format_day_ticks
from hopline.train.report.rendering import TEMPLATES
from hopline.train.report.titles import format_node_label

MAX_FIRST_HOP_NODES = 16
MAX_SECOND_HOP_NODES = 72
MAX_CHILDREN_PER_NODE = 6  # the second-hop nodes of one first-hop node
RADIUS_BY_HOP = (0, 170, 330)
SERIES_OFFSET_DAYS = 0.1  # Weights are often equal, so the lines of a chart are shifted apart horizontally.


@dataclass(frozen=True)
class Node:
    type: str
    id: str
    title: str | None = field(default=None, compare=False)

    @property
    def label(self) -> str:
        return format_node_label(self.id, self.title)


@dataclass(frozen=True)
class Edge:
    relation: str
    target: Node
    weight: float


EdgesByRelation = Mapping[str, Sequence[Edge]]  # one node's outgoing edges; each sequence is in rank order


@dataclass(frozen=True)
class NodePosition:
    node: Node
    hop: int  # 0 for the center
    angle_degrees: float

    @property
    def coordinates(self) -> tuple[float, float]:
        radius, angle = RADIUS_BY_HOP[self.hop], math.radians(self.angle_degrees)
        return round(radius * math.cos(angle), 1), round(radius * math.sin(angle), 1)


@dataclass(frozen=True)
class EdgeCurve:
    edge: Edge
    start: NodePosition
    end: NodePosition
    relative_weight: float  # as a fraction of the largest weight in the edge's neighbor list
    relation_index: int  # among the relations of the start node


@dataclass(frozen=True)
class NodeSection:
    center: Node
    positions: list[NodePosition]
    curves: list[EdgeCurve]
    weight_charts: list[Chart]
    day_count: int


def select_top_targets(edges: EdgesByRelation, count: int, excluded: Sequence[Node] = ()) -> list[Node]:
    """Return up to `count` distinct neighbors, round-robin over the relations so that each is represented."""
    targets = (edge.target for same_rank_edges in zip_longest(*edges.values()) for edge in same_rank_edges if edge)
    return [target for target in dict.fromkeys(targets) if target not in excluded][:count]


def render_node_page(
    day: int, edges_by_node: Mapping[Node, EdgesByRelation], histories: Mapping[Node, Mapping[int, EdgesByRelation]]
) -> str:
    """Render one section for each node in `histories`, which has the edges by day of nodes that share an id.

    `edges_by_node` has the edges on `day` of those nodes and of their first-hop neighbors.
    """
    relations = dict.fromkeys(relation for edges in edges_by_node.values() for relation in edges)
    sections = []
    for center, edges_by_day in histories.items():
        positions = _compute_radial_layout(center, edges_by_node)
        curves = _list_edge_curves(positions, edges_by_node)
        weight_charts = [
            _draw_weight_chart(relation, edges, edges_by_day)
            for relation, edges in edges_by_node.get(center, {}).items()
        ]
        sections.append(NodeSection(center, list(positions.values()), curves, weight_charts, len(edges_by_day)))
    return TEMPLATES.get_template("node.html").render(
        title=f"the neighbors of {next(iter(histories)).label} on {day}",
        sections=sections,
        relation_colors=dict(zip(relations, cycle(COLORS))),
    )


def _compute_radial_layout(center: Node, edges_by_node: Mapping[Node, EdgesByRelation]) -> dict[Node, NodePosition]:
    """Position each node once. A first-hop node gets a sector that is wide enough for its second-hop children."""
    first_hop = select_top_targets(edges_by_node.get(center, {}), MAX_FIRST_HOP_NODES)
    visited = [center, *first_hop]
    children_by_node = {}
    for node in first_hop:
        max_child_count = min(MAX_CHILDREN_PER_NODE, MAX_SECOND_HOP_NODES // len(first_hop))
        children_by_node[node] = select_top_targets(edges_by_node.get(node, {}), max_child_count, visited)
        visited += children_by_node[node]

    slot_counts = {node: max(len(children), 2) for node, children in children_by_node.items()}
    degrees_per_slot = 360 / max(sum(slot_counts.values()), 1)
    positions = {center: NodePosition(center, 0, 0)}
    first_slot = 0
    for node, children in children_by_node.items():
        middle_slot = first_slot + (slot_counts[node] - 1) / 2
        positions[node] = NodePosition(node, 1, degrees_per_slot * middle_slot)
        for index, child in enumerate(children):
            slot = middle_slot + index - (len(children) - 1) / 2
            positions[child] = NodePosition(child, 2, degrees_per_slot * slot)
        first_slot += slot_counts[node]
    return positions


def _list_edge_curves(
    positions: Mapping[Node, NodePosition], edges_by_node: Mapping[Node, EdgesByRelation]
) -> list[EdgeCurve]:
    """Return the edges of the center and the first hop in drawing order, so that the center's edges are on top."""
    curves = []
    for start in positions.values():
        if start.hop == 2:
            continue
        for relation_index, edges in enumerate(edges_by_node.get(start.node, {}).values()):
            max_weight = max((edge.weight for edge in edges), default=0) or 1
            for edge in edges:
                end = positions.get(edge.target)
                if end and (start.hop == 0 or end.hop > 0):  # Edges back to the center are omitted.
                    curves.append(EdgeCurve(edge, start, end, edge.weight / max_weight, relation_index))
    return curves[::-1]


def _draw_weight_chart(relation: str, edges: Sequence[Edge], edges_by_day: Mapping[int, EdgesByRelation]) -> Chart:
    """Plot the daily weights of the top `edges`. A line has a gap on a day when its neighbor is not in the list."""
    daily_weights = [
        {edge.target: edge.weight for edge in day_edges.get(relation, ())} for day_edges in edges_by_day.values()
    ]
    targets = [edge.target for edge in edges[: len(COLORS)]]
    series = {}
    for rank, target in enumerate(targets):
        offset = SERIES_OFFSET_DAYS * (rank - (len(targets) - 1) / 2)
        series[target.label] = [
            (day_index + offset, weights.get(target, math.nan)) for day_index, weights in enumerate(daily_weights)
        ]
    tick_labels = format_day_ticks(list(edges_by_day))
    return draw_line_chart(relation, "day", "weight", series, tick_labels=tick_labels, include_zero=True)
