"""Read one day's neighbor lists and node statistics from the lake's files."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hopline.features.graph_features import (
    NEIGHBOR_LIST_SCHEMA,
    POPULARITY_SCHEMA,
    build_neighbor_tables,
    build_node_tables,
)
from hopline.features.sample_spec import SampleSpec
from hopline.schema.relations import Relation
from hopline.storage.data_files import DataFile, read_files, scan_files
from hopline.storage.mmap_tables import save_tables

if TYPE_CHECKING:
    from hopline.storage.snapshot import Snapshot


@dataclass(frozen=True)
class GraphFiles:
    """One day's data files of the `neighbors` and `nodes` tables."""

    neighbors: Sequence[DataFile]
    nodes: Sequence[DataFile]

    @classmethod
    def from_snapshots(cls, neighbors: "Snapshot", nodes: "Snapshot", day: int) -> "GraphFiles":
        return cls(neighbors.list_files([day]), nodes.list_files([day]))

    def read_reachable(self, spec: SampleSpec, keys: np.ndarray) -> tuple[pa.Table, pa.Table]:
        """Read the neighbor lists and the node statistics that samples of `spec` can reach from the nodes `keys`."""
        expanded_relations = list(spec.social_relations)  # Samples also need the lists of these relations' neighbors.
        if spec.depth == 2:
            expanded_relations += spec.history_relations
        if expanded_relations:
            first_hop = self._read_neighbor_lists(keys, expanded_relations)
            keys = np.union1d(keys, pc.list_flatten(first_hop["dst_key"]).to_numpy())
        neighbor_lists = self._read_neighbor_lists(keys, spec.relations)
        return neighbor_lists, read_files(self.nodes, _build_node_schema(spec), pc.field("key").isin(keys))

    def save_lookup_tables(self, spec: SampleSpec, directory: Path) -> None:
        """Save every list and statistic that `spec` needs to `directory`, for `GraphFeatureLookup.load`."""
        neighbor_tables = (
            build_neighbor_tables(spec, rows) for rows in scan_files(self.neighbors, NEIGHBOR_LIST_SCHEMA)
        )
        node_tables = (build_node_tables(spec, rows) for rows in scan_files(self.nodes, _build_node_schema(spec)))
        save_tables(directory, chain(neighbor_tables, node_tables))

    def _read_neighbor_lists(self, source_keys: np.ndarray, relations: Sequence[Relation]) -> pa.Table:
        relation_names = pa.array([relation.name for relation in relations], pa.string())
        row_filter = pc.field("src_key").isin(source_keys) & pc.field("relation").isin(relation_names)
        return read_files(self.neighbors, NEIGHBOR_LIST_SCHEMA, row_filter)


def _build_node_schema(spec: SampleSpec) -> pa.Schema:
    return pa.unify_schemas([POPULARITY_SCHEMA, pa.schema(dict.fromkeys(spec.statistics, pa.float64()))])
