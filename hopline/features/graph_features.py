"""Look up one day's neighbor lists and node statistics by key, to add graph features to rows.

The ETL and the served model both use this code.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hopline.arrays import Columns, to_matrix
from hopline.features.affinity import UserAffinities
from hopline.features.sample_spec import SampleSpec
from hopline.features.social import NeighborPreferences, build_preference_columns
from hopline.lookup import Lookup, build_lookups
from hopline.schema.columns import (
    get_in_edge_affinity_column,
    get_out_edge_affinity_column,
    get_social_column,
    get_weight_column,
)
from hopline.schema.relations import Relation
from hopline.schema.tables import HABITS, NODES
from hopline.storage.mmap_tables import load_lookups

NEIGHBOR_LIST_SCHEMA = pa.schema(
    {"relation": pa.string(), "src_key": pa.int64(), "dst_key": pa.list_(pa.int64()), "weight": pa.list_(pa.float64())}
)
NAMED_NEIGHBOR_LIST_SCHEMA = pa.schema([*NEIGHBOR_LIST_SCHEMA, ("src", pa.string()), ("dst", pa.list_(pa.string()))])
POPULARITY_SCHEMA = pa.schema({"key": pa.int64(), "popularity": pa.int64()})
PREFERENCES_TABLE = "tastes"  # Models store the names of the lookup tables and of their columns as file names.


def build_neighbor_tables(spec: SampleSpec, neighbor_lists: pa.Table) -> dict[str, Columns]:
    """Convert rows with `NEIGHBOR_LIST_SCHEMA` to the lookup tables that `spec` needs, by table name."""
    weighted_relations = [column.relation for column in spec.get_weighted_columns().values()]
    if spec.settings.habits:
        weighted_relations += [*spec.in_edge_relations, *spec.candidate_relations]
    tables = {}
    for relation in spec.relations:
        rows = neighbor_lists.filter(pc.field("relation") == relation.name)
        columns = {"key": rows["src_key"].to_numpy(), "lists": to_matrix(rows["dst_key"], relation.top_n)}
        if relation in weighted_relations or relation == spec.similar_item_relation:
            columns["weights"] = to_matrix(rows["weight"], relation.top_n).astype(np.float32)
        if relation == spec.user_item_relation:
            tables[PREFERENCES_TABLE] = build_preference_columns(rows)
        tables[_get_table_name(relation)] = columns
    return tables


def build_node_tables(spec: SampleSpec, nodes: pa.Table) -> dict[str, Columns]:
    """Convert rows of `nodes` to a lookup table of their popularity and the statistics that `spec` needs."""
    columns = {name: nodes[name].to_numpy() for name in POPULARITY_SCHEMA.names}
    for statistic in spec.statistics:
        columns[statistic] = nodes[statistic].fill_null(0).to_numpy().astype(np.float32)
    return {NODES: columns}


def _get_table_name(relation: Relation) -> str:
    return f"lists-{relation.name}"


class GraphFeatureLookup:
    """One day's graph, from the tables of `build_neighbor_tables` and `build_node_tables`."""

    def __init__(self, spec: SampleSpec, tables: Mapping[str, Mapping[str, Lookup]]) -> None:
        self._spec = spec
        self._neighbor_columns = spec.get_neighbor_columns()
        self._weighted_columns = spec.get_weighted_columns()
        relation_tables = {relation: tables[_get_table_name(relation)] for relation in spec.relations}
        self._neighbor_lists = {relation: table["lists"] for relation, table in relation_tables.items()}
        self._edge_weights = {
            relation: table["weights"] for relation, table in relation_tables.items() if "weights" in table
        }
        self._statistics = tables[NODES]
        self._popularity = tables[NODES]["popularity"]
        if spec.user_item_relation:
            self._preferences = NeighborPreferences(
                self._neighbor_lists[spec.user_item_relation], tables[PREFERENCES_TABLE]["share"]
            )

    @classmethod
    def from_arrow(cls, spec: SampleSpec, neighbor_lists: pa.Table, nodes: pa.Table) -> "GraphFeatureLookup":
        tables = build_neighbor_tables(spec, neighbor_lists) | build_node_tables(spec, nodes)
        return cls(spec, {name: build_lookups(table) for name, table in tables.items()})

    @classmethod
    def load(cls, spec: SampleSpec, directory: Path) -> "GraphFeatureLookup":
        """Memory-map the tables that `GraphFiles.save_lookup_tables` wrote to `directory`."""
        return cls(spec, {path.name: load_lookups(path) for path in directory.iterdir()})

    def get_weighted_lists(self, relation: Relation) -> tuple[Lookup, Lookup]:
        """Return each node's neighbors in `relation`, and their weights."""
        return self._neighbor_lists[relation], self._edge_weights[relation]

    def compute_graph_features(self, rows: Columns, affinities: UserAffinities | None) -> Columns:
        """Return the graph's columns of `samples`, each as a matrix with one row per input row.

        `rows` has `user_key`, `candidate` and the history sequences.
        """
        candidates = rows["candidate"]
        features = {"popularity": self._popularity[candidates]}
        for name, column in self._neighbor_columns.items():
            source_nodes = (rows | features)[column.source_column]  # A second hop starts from an earlier feature.
            features[name] = self._neighbor_lists[column.relation][source_nodes][..., : column.width]
        for name, column in self._weighted_columns.items():
            features[get_weight_column(name)] = self._edge_weights[column.relation][rows[column.source_column]]
        for relation in self._spec.social_relations:
            features[get_social_column(relation.name)] = self._preferences.compute_social_features(
                features[relation.name], features[get_weight_column(relation.name)], candidates
            )
        for name, (statistic, node_column) in self._spec.get_statistic_columns().items():
            features[name] = self._statistics[statistic][rows[node_column]]
        if affinities:
            features |= self._compute_affinity_features(rows, affinities)
        return {name: values.reshape(len(candidates), -1) for name, values in features.items()}

    def _compute_affinity_features(self, rows: Columns, affinities: UserAffinities) -> Columns:
        batch_affinities = affinities.join_candidates(rows["user_key"], rows["candidate"], self._popularity)
        features = {HABITS: batch_affinities.compute_direct_features()}
        for relation in self._spec.in_edge_relations:
            features[get_in_edge_affinity_column(relation.name)] = batch_affinities.compute_in_edge_features(
                self._neighbor_lists[relation], self._edge_weights[relation]
            )
        for relation in self._spec.candidate_relations:
            features[get_out_edge_affinity_column(relation.name)] = batch_affinities.compute_out_edge_features(
                self._neighbor_lists[relation], self._edge_weights[relation]
            )
        return features
