"""What each day's graph is built from."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from typing import get_args

from hopline.config.relations import resolve_relations
from hopline.config.settings import Config
from hopline.etl.ingestion.source_index import SourceIndex
from hopline.fingerprint import Fingerprints, compute_fingerprint
from hopline.graph.edge_queries import add_reverse_relations
from hopline.graph.rollups import EdgePartition, WindowPartitions
from hopline.jobs.planning.edge_sources import EdgeSource, SharedAttributeSource, VersionedSource
from hopline.schema import dates
from hopline.schema.columns import Statistic
from hopline.schema.keys import HISTORY_TYPES, NodeType
from hopline.schema.relations import COMPANION, Relation
from hopline.schema.splits import Split
from hopline.schema.tables import ATTRIBUTE_TABLES, EVENTS, NEIGHBORS, NODES, TICKETS


class GraphPlan:
    def __init__(self, config: Config, source_indexes: Mapping[str, SourceIndex]) -> None:
        self.settings = config.graph
        self._indexes = source_indexes
        self._event_types = config.sources.event_types
        self.relations = resolve_relations(config, source_indexes[EVENTS].roles if EVENTS in source_indexes else ())
        self.similar_item_relation = next((relation for relation in self.relations if relation.per == "user"), None)
        self.edge_relations = [relation for relation in self.relations if relation != self.similar_item_relation]
        self.edge_sources = {source.name: source for source in self._create_edge_sources()}
        self.has_groups = any(relation.name == COMPANION for relation in self.relations)

    @cached_property
    def travel_relations(self) -> list[Relation]:
        """The relations of tickets, in both directions and with the longer window of each pair.

        A buyer and a passenger therefore always count each other as partners.
        """
        relations = [relation for relation in self.relations if relation.table == TICKETS]
        by_name = {
            directed.name: directed
            for relation in sorted(relations, key=attrgetter("window_days"))
            for directed in add_reverse_relations([relation])
        }
        return list(by_name.values())

    @property
    def statistics(self) -> list[Statistic]:
        """The node statistics that are computed."""
        is_computed = {"degree": True, "group_size": self.has_groups, "pagerank": self.settings.pagerank}
        return [statistic for statistic in get_args(Statistic) if is_computed[statistic]]

    @property
    def undated_links(self) -> list[str]:
        """The relations whose links have no time, and so may be later than the samples that use them."""
        return [
            relation.name
            for relation in self.relations
            if relation.table not in ATTRIBUTE_TABLES and Split.UNDATED in self._indexes[relation.table].partitions
        ]

    @property
    def edge_tables(self) -> list[str]:
        return [table for source in self.edge_sources.values() for table in source.tables]

    @property
    def tables(self) -> list[str]:
        return [NEIGHBORS, NODES, *self.edge_tables]

    @cached_property
    def settings_fingerprint(self) -> str:
        """The fingerprint of the settings that determine the graph."""
        settings = self.settings
        windows = {name: source.window_days for name, source in self.edge_sources.items()}
        max_partners = settings.max_partners if self.travel_relations else None
        inputs = [self.relations, windows, settings.max_group, max_partners, settings.pagerank]
        return compute_fingerprint(*inputs, *filter(None, [self._event_types]))

    def compute_fingerprints(self, days: Sequence[int]) -> Fingerprints:
        """Return the fingerprints of `neighbors` and `nodes` on `days`."""
        return {day: compute_fingerprint(self.settings_fingerprint, self._list_edge_fingerprints(day)) for day in days}

    def plan_windows(self, days: Sequence[int], relations: Sequence[Relation]) -> WindowPartitions:
        """Return the edge partitions that each day sums for each relation."""
        windows = {}
        for day in days:
            for relation in relations:
                source = self.edge_sources[_get_edge_source_name(relation)]
                windows[day, relation] = source.list_window_partitions(day, relation.window_days)
        return windows

    def plan_node_windows(self, days: Sequence[int]) -> WindowPartitions:
        """Return the partitions of self-loop edges, which enumerate the nodes of each type.

        They use each source's longest window, so they include both endpoints of every edge.
        """
        windows: dict[tuple[int, Relation], list[EdgePartition]] = defaultdict(list)
        for day in days:
            for source in self.edge_sources.values():
                for node_type in dict.fromkeys(source.node_types.values()):
                    self_loop = Relation(node_type, node_type, node_type, node_type, (node_type, node_type), top_n=1)
                    windows[day, self_loop] += source.list_window_partitions(day, source.window_days)
        return windows

    def _list_edge_fingerprints(self, graph_day: int) -> list[Fingerprints]:
        """Return, for each edge source, the fingerprints of the non-empty partitions that `graph_day` reads."""
        inputs = [source.compute_edge_fingerprints([graph_day]) for source in self.edge_sources.values()]
        if relation := self.similar_item_relation:
            event_days = dates.list_preceding_days([graph_day], relation.window_days)
            inputs.append({day: self._event_fingerprints.get(day, "") for day in event_days})
        return [{day: digest for day, digest in fingerprints.items() if digest} for fingerprints in inputs]

    @cached_property
    def _event_fingerprints(self) -> Fingerprints:
        return self._indexes[EVENTS].compute_day_fingerprints(self._indexes[EVENTS].partitions)

    def _create_edge_sources(self) -> Iterator[EdgeSource]:
        # The events define nodes and their popularity even if no relation is built from them.
        relations_by_source: dict[str, list[Relation]] = {EVENTS: []} if EVENTS in self._indexes else {}
        for relation in self.edge_relations:
            relations_by_source.setdefault(_get_edge_source_name(relation), []).append(relation)

        default_window_days = self.settings.window_days or Relation.window_days
        for name, relations in relations_by_source.items():
            index = self._indexes[relations[0].table if relations else name]
            node_types: dict[str, NodeType] = {}
            if name == EVENTS:
                node_types = {node_type: node_type for node_type in HISTORY_TYPES if node_type in index.roles}
            for relation in relations:
                node_types.update(zip(relation.roles, (relation.src, relation.dst), strict=True))
            window_days = max((relation.window_days for relation in relations), default=default_window_days)
            source_class = VersionedSource if index.is_versioned else EdgeSource
            if index.source_table.table in ATTRIBUTE_TABLES:
                source_class = SharedAttributeSource
            event_types = self._event_types if name == EVENTS else None
            yield source_class(name, index, relations, node_types, window_days, self.settings.max_group, event_types)


def _get_edge_source_name(relation: Relation) -> str:
    return relation.table if relation.table in (EVENTS, TICKETS) else relation.name
