"""Edge sources: each is one source table's contribution to the graph, and has its own tables of edges."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property

from hopline.config.sources import FeatureSource
from hopline.etl.ingestion.source_index import SourceIndex
from hopline.fingerprint import Fingerprints, compute_fingerprint
from hopline.graph import rollups
from hopline.graph.edge_queries import add_reverse_relations, build_pair_queries
from hopline.graph.rollups import EdgePartition
from hopline.jobs.planning.windowed_table import WindowedTable
from hopline.schema import dates
from hopline.schema.event_types import EventTypes
from hopline.schema.keys import NodeType
from hopline.schema.relations import Relation
from hopline.schema.splits import Partition, Split
from hopline.schema.tables import EDGES, EVENTS


class EdgeSource(WindowedTable):
    """A log whose daily edges are summed over a window.

    `node_types` has the node type of each column. Its nodes are those within `window_days`, its longest window.
    """

    def __init__(
        self,
        name: str,
        index: SourceIndex,
        relations: Sequence[Relation],
        node_types: dict[str, NodeType],
        window_days: int,
        max_group: int,
        event_types: EventTypes | None = None,
    ) -> None:
        self.event_types = event_types
        self.name = name
        self.source_table = index.source_table
        self.relations = relations
        self.node_types = node_types
        self.window_days = window_days
        self.queries = build_pair_queries(relations, node_types, self.source_table.table, max_group)
        self.daily_table = self._get_table_name(EDGES)
        self._source_fingerprints = index.compute_day_fingerprints(sorted(index.row_counts))

    def list_source_days(self, graph_days: Sequence[int]) -> list[Partition]:
        """Return the source's partitions that the graphs of `graph_days` are built from."""
        days = dates.list_preceding_days(graph_days, self.window_days)
        may_be_undated = "time" not in self.source_table.source.required_roles
        return [Split.UNDATED, *days] if graph_days and may_be_undated else days

    def compute_edge_fingerprints(self, graph_days: Sequence[int]) -> Fingerprints:
        """Return the fingerprints of the partitions of daily edges that the graphs of `graph_days` read."""
        return {day: self._daily_fingerprints.get(day, "") for day in self.list_source_days(graph_days)}

    def list_input_days(self, edge_days: Sequence[Partition]) -> list[Partition]:
        """Return the source's partitions that the edges of `edge_days` are built from."""
        return list(edge_days)

    def _list_rollup_relations(self, window_lengths: Sequence[int]) -> list[str]:
        """Return the name of everything in the edge table, except the relations whose windows have other lengths."""
        matching_relations = [relation for relation in self.relations if relation.window_days in window_lengths]
        all_names = {relation.name for relation in add_reverse_relations(self.relations)}
        matching_names = {relation.name for relation in add_reverse_relations(matching_relations)}
        return sorted(self.queries.keys() - (all_names - matching_names))

    def _get_table_name(self, prefix: str) -> str:
        return prefix if self.name == EVENTS else f"{prefix}_{self.name}"

    @property
    def _long_windows(self) -> list[int]:
        lengths = {self.window_days, *(relation.window_days for relation in self.relations)}
        return sorted(length for length in lengths if length > rollups.MAX_SHORT_WINDOW_DAYS)

    @cached_property
    def _daily_fingerprints(self) -> Fingerprints:
        settings = compute_fingerprint(self.queries, *filter(None, [self.event_types]))  # The queries have only codes.
        return {day: compute_fingerprint(source, settings) for day, source in self._source_fingerprints.items()}


class VersionedSource(EdgeSource):
    """A source whose edges are not summed: a day's graph reads those of the last change before that day."""

    def list_source_days(self, graph_days: Sequence[int]) -> list[Partition]:
        partitions = (
            partition for day in graph_days for partition in self.list_window_partitions(day, self.window_days)
        )
        return sorted({partition.day for partition in partitions})

    def list_window_partitions(self, end_day: int, window_days: int) -> list[EdgePartition]:
        change_days = list(self._source_fingerprints)
        return self._list_daily_partitions(change_days[: bisect_left(change_days, end_day)][-1:])

    @property
    def _long_windows(self) -> list[int]:
        return []


class SharedAttributeSource(VersionedSource):
    """An attribute table, in which a change holds only the rows that differ."""

    @property
    def category_slots(self) -> range:
        """The indices of the shared feature in the `categories` column."""
        assert isinstance(self.source_table.source, FeatureSource)
        slot_counts, feature = self.source_table.source.get_category_slots(), str(self.relations[0].attribute)
        start = sum(list(slot_counts.values())[: list(slot_counts).index(feature)])
        return range(start, start + slot_counts[feature])

    def list_source_days(self, graph_days: Sequence[int]) -> list[Partition]:
        return [day for day in self._source_fingerprints if day < max(graph_days, default=Split.UNDATED)]

    def compute_edge_fingerprints(self, graph_days: Sequence[int]) -> Fingerprints:
        settings = self.queries, self.category_slots
        return {
            edge_day: compute_fingerprint(
                settings, [self._source_fingerprints[day] for day in self.list_input_days([edge_day])]
            )
            for edge_day in VersionedSource.list_source_days(self, graph_days)
        }

    def list_input_days(self, edge_days: Sequence[Partition]) -> list[Partition]:
        return [day for day in self._source_fingerprints if day <= max(edge_days)]
