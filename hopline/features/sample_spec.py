"""The layout of a row of `samples`: the contract between the ETL that writes it and the model that reads it."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import product

from hopline.config.settings import SampleSettings
from hopline.features.affinity import DIRECT_FEATURE_COUNT, IN_EDGE_FEATURE_COUNT, OUT_EDGE_FEATURE_COUNT
from hopline.features.counter_spec import SIMILAR_ITEM_FEATURE_COUNT, CounterSpec
from hopline.features.social import SOCIAL_FEATURE_COUNT
from hopline.fingerprint import serialize_record
from hopline.schema.columns import (
    SIMILAR_ITEM_MATCHES,
    Statistic,
    get_candidate_column,
    get_in_edge_affinity_column,
    get_out_edge_affinity_column,
    get_second_hop_column,
    get_sequence_column,
    get_social_column,
    get_statistic_column,
    get_weight_column,
)
from hopline.schema.event_types import EventTypes
from hopline.schema.keys import NodeType
from hopline.schema.relations import USER_ITEMS, Relation
from hopline.schema.tables import HABITS, IMPRESSIONS, TABLE


@dataclass(frozen=True)
class NeighborColumn:
    """A column with the top `width` neighbors in `relation` of each node in `source_column`."""

    relation: Relation
    source_column: str
    width: int


@dataclass(frozen=True)
class SampleSpec:
    """Everything that determines the columns of `samples`. A model stores these fields in `blueprint.json`."""

    settings: SampleSettings
    relations: list[Relation]
    history_types: list[NodeType]  # the node types that occur in the events
    sampled_negatives: bool = False
    context: NodeType | None = None  # the type of a request's context node, such as the query that it answers
    category_slots: dict[str, int] = field(default_factory=dict)  # the key count of each categorical feature
    numbers: list[str] = field(default_factory=list)  # the names of the numeric features
    depth: int = 1  # the number of hops from the history
    statistics: list[Statistic] = field(default_factory=list)
    # A row from a `table` source has only features, and its single candidate is a placeholder.
    is_table: bool = False
    counters: CounterSpec | None = None
    event_types: EventTypes | None = None

    def serialize(self) -> str:
        """Omit `is_table`: the fingerprint of a table's samples includes the table's name instead."""
        fields = {
            "settings": self.settings,
            "relations": self.relations,
            "history_types": self.history_types,
            "sampled_negatives": self.sampled_negatives,
            "context": self.context,
            "category_slots": self.category_slots,
            "numbers": self.numbers,
            "depth": self.depth,
            "statistics": self.statistics,
        }
        optional_fields = {"counters": self.counters, "event_types": self.event_types}
        fields |= {name: value for name, value in optional_fields.items() if value}
        return serialize_record("SampleSpec", fields)

    @cached_property
    def positive_codes(self) -> list[int] | None:
        """The codes of the event types that are positives, or None if the labels do not depend on event types."""
        if not (self.event_types and self.sampled_negatives):
            return None
        return self.event_types.list_positive_codes(self.settings.positive_types)

    def can_select_positives_of(self, other: "SampleSpec") -> bool:
        """Return whether this spec, given the `positive_types` of `other`, has the same events as positives."""
        weights, other_weights = (
            spec.event_types.weights_by_name if spec.event_types else {} for spec in (self, other)
        )
        if other.settings.positive_types:
            return all(map(weights.get, other.settings.positive_types))
        return not self.sampled_negatives or all(
            (weights.get(name) == 0) == (other_weights.get(name) == 0) for name in weights | other_weights
        )

    @cached_property
    def feature_source(self) -> str:
        return TABLE if self.is_table else IMPRESSIONS

    @cached_property
    def history_relations(self) -> list[Relation]:
        """The relations between the node types that histories contain, whose lists rows store."""
        return [
            relation
            for relation in self.relations
            if {relation.src, relation.dst} <= set(self.history_types) and relation.per != "user"
        ]

    @cached_property
    def similar_item_relation(self) -> Relation | None:
        """The relation `i2i_user`, if there are users' counters to match it against."""
        relations = self.relations if self.counters and self.counters.has_users else []
        return next((relation for relation in relations if relation.per == "user"), None)

    @cached_property
    def candidate_relations(self) -> list[Relation]:
        """The history relations whose edges start at the candidate's node type."""
        return [relation for relation in self.history_relations if relation.src == self.settings.candidate]

    @cached_property
    def in_edge_relations(self) -> list[Relation]:
        """The history relations whose edges end at the candidate's node type."""
        return [relation for relation in self.history_relations if relation.dst == self.settings.candidate]

    @cached_property
    def user_candidate_relations(self) -> list[Relation]:
        """The relations from users to the candidate's node type."""
        endpoint_types = ("user", self.settings.candidate)
        return [relation for relation in self.relations if (relation.src, relation.dst) == endpoint_types]

    @cached_property
    def user_item_relation(self) -> Relation | None:
        """The relation that lists the candidates that each user interacted with."""
        return next((relation for relation in self.user_candidate_relations if relation.name == USER_ITEMS), None)

    @cached_property
    def social_relations(self) -> list[Relation]:
        """The relations between users, provided that `user_item_relation` gives the items of a user's neighbors."""
        if not self.user_item_relation:
            return []
        return [relation for relation in self.relations if relation.src == relation.dst == "user"]

    @cached_property
    def feature_columns(self) -> list[str]:
        """The columns that hold the row features, concatenated in candidate order."""
        columns = []
        if self.category_slots:
            columns.append("categories")
        if self.numbers:
            columns.append("numbers")
        return columns

    def get_weighted_columns(self) -> dict[str, NeighborColumn]:
        """Return the neighbor columns that have a weight column, by name.

        They hold the user's neighbors, and the candidates' neighbors in relations other than `history_relations`.
        """
        columns = {}
        for relation in self.relations:
            if relation.src == "user":
                columns[relation.name] = NeighborColumn(relation, "user_key", relation.top_n)
            elif (
                relation.src == self.settings.candidate
                and relation not in self.history_relations
                and relation.per != "user"
            ):
                columns[get_candidate_column(relation.name)] = NeighborColumn(relation, "candidate", relation.top_n)
        return columns

    def get_neighbor_columns(self) -> dict[str, NeighborColumn]:
        """Return every neighbor column by name, ordered so that a column follows its `source_column`."""
        columns = {}
        for relation in self.history_relations:
            columns[relation.name] = NeighborColumn(relation, get_sequence_column(relation.src), relation.top_n)
        for relation in self.candidate_relations:
            columns[get_candidate_column(relation.name)] = NeighborColumn(relation, "candidate", relation.top_n)
        if self.depth == 2:
            for first_hop, second_hop in product(self.history_relations, repeat=2):
                if second_hop.src == first_hop.dst:
                    name = get_second_hop_column(first_hop.name, second_hop.name)
                    width = min(second_hop.top_n, self.settings.second_hop)
                    columns[name] = NeighborColumn(second_hop, first_hop.name, width)
        return columns | self.get_weighted_columns()

    def get_affinity_columns(self) -> dict[str, int]:
        """Return the number of features per candidate in each affinity column."""
        if not self.settings.habits:
            return {}
        columns = {HABITS: DIRECT_FEATURE_COUNT}
        for relation in self.in_edge_relations:
            columns[get_in_edge_affinity_column(relation.name)] = IN_EDGE_FEATURE_COUNT
        for relation in self.candidate_relations:
            columns[get_out_edge_affinity_column(relation.name)] = OUT_EDGE_FEATURE_COUNT
        return columns

    def get_statistic_columns(self) -> dict[str, tuple[Statistic, str]]:
        """Return, for each node statistic column, the statistic and the column of the nodes that it describes."""
        columns = {get_statistic_column("user", statistic): (statistic, "user_key") for statistic in self.statistics}
        for statistic in self.statistics:
            if statistic != "group_size":  # Only users have groups.
                columns[get_statistic_column("candidate", statistic)] = (statistic, "candidate")
        return columns

    def get_float_columns(self) -> dict[str, tuple[str, int]]:
        """Return, for each float column, the column of the nodes that it describes and its width per node."""
        columns = {name: ("candidate", width) for name, width in self.get_affinity_columns().items()}
        for name, column in self.get_weighted_columns().items():
            columns[get_weight_column(name)] = (column.source_column, column.width)
        for relation in self.social_relations:
            columns[get_social_column(relation.name)] = ("candidate", SOCIAL_FEATURE_COUNT)
        for name, (_, node_column) in self.get_statistic_columns().items():
            columns[name] = (node_column, 1)
        return columns | self.get_counter_columns()

    def get_counter_columns(self) -> dict[str, tuple[str, int]]:
        """Return the entries of `get_float_columns` that are derived from counters."""
        widths = self.counters.get_stored_columns(len(self.numbers)) if self.counters else {}
        if self.similar_item_relation:
            widths[SIMILAR_ITEM_MATCHES] = SIMILAR_ITEM_FEATURE_COUNT
        return {name: ("candidate", width) for name, width in widths.items()}

    def get_gathered_columns(self) -> dict[str, tuple[str, int]]:
        """Describe the float columns that are not stored but gathered by key, as `get_float_columns` does."""
        columns = self.counters.get_gathered_columns() if self.counters else {}
        return {name: (node_column, len(counters)) for name, (node_column, _, counters) in columns.items()}

    def get_candidate_columns(self) -> dict[str, int]:
        """Return the width per candidate of `candidate` and of each graph column that describes the candidates."""
        columns = self._graph_columns | self.get_gathered_columns()
        return {"candidate": 1} | {
            name: width for name, (node_column, width) in columns.items() if node_column == "candidate"
        }

    @cached_property
    def values_per_row(self) -> int:
        """The approximate number of values in one row."""
        settings = self.settings
        lengths = {"candidate": settings.candidates_per_row, "user_key": 1}
        lengths |= {get_sequence_column(node_type): settings.history for node_type in self.history_types}
        for name, (node_column, width) in self._graph_columns.items():
            lengths[name] = lengths[node_column] * width
        values_per_candidate = 1 + sum(self.category_slots.values()) + len(self.numbers)  # a label and the features
        age_and_type_count = (4 if self.event_types else 2) * settings.history
        return sum(lengths.values()) + settings.candidates_per_row * values_per_candidate + age_and_type_count

    @cached_property
    def _graph_columns(self) -> dict[str, tuple[str, int]]:
        """For each column that the graph adds, the column of the nodes that it describes and its width per node."""
        neighbor_columns = {
            name: (column.source_column, column.width) for name, column in self.get_neighbor_columns().items()
        }
        return {"popularity": ("candidate", 1)} | neighbor_columns | self.get_float_columns()
