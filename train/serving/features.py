"""The serving features that a model is exported with: one day's graph, affinities, counters and node attributes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from hopline.features.affinity import AFFINITY_SCHEMA, UserAffinities, to_affinity_columns
from hopline.features.attributes import NodeAttributes
from hopline.features.counter_features import CounterFeatureLookup
from hopline.features.counter_files import CounterFiles, load_lookup_tables
from hopline.features.graph_features import GraphFeatureLookup
from hopline.features.graph_files import GraphFiles
from hopline.schema.splits import Partition
from hopline.schema.tables import ATTRIBUTE_TABLE_BY_TYPE, COUNTERS, HABITS
from hopline.storage.data_files import DataFile, scan_files
from hopline.storage.mmap_tables import load_table, save_tables
from hopline.train.model_spec import ModelSpec

GRAPH_DIRECTORY = "graph"
DAY_FILE = "day.json"  # absent before format 6


@dataclass(frozen=True)
class ServingFeatureSources:
    """The data that the serving features of `day` are exported from."""

    day: Partition
    graph: GraphFiles
    affinities: Sequence[DataFile]
    attributes: Mapping[str, NodeAttributes]
    counters: CounterFiles | None = None  # None unless the model reads counters

    def save(self, directory: Path, model_spec: ModelSpec) -> None:
        """Write the features that `model_spec` reads to `directory`, as tables that can be memory-mapped."""
        self.graph.save_lookup_tables(model_spec.serving_sample_spec, directory / GRAPH_DIRECTORY)
        (directory / DAY_FILE).write_text(str(int(self.day)))
        if model_spec.samples.settings.habits:
            tables = scan_files(self.affinities, AFFINITY_SCHEMA)
            save_tables(directory, ({HABITS: to_affinity_columns(table)} for table in tables))
        if self.counters and (counter_spec := model_spec.serving_sample_spec.counters):
            self.counters.save_lookup_tables(counter_spec, directory / COUNTERS)
        for source, attributes in self.attributes.items():
            attributes.save(directory / source, self.day)


@dataclass(frozen=True)
class ServingFeatures:
    """Memory-mapped serving features."""

    day: int | None
    graph: GraphFeatureLookup
    affinities: UserAffinities | None  # None if `samples.habits` is false
    attributes: Mapping[str, NodeAttributes]
    counters: CounterFeatureLookup | None


def load_serving_features(directory: Path, model_spec: ModelSpec) -> ServingFeatures:
    """Memory-map the serving features in a bundle directory of any model format."""
    if (directory / GRAPH_DIRECTORY).exists():
        return _map_features(directory, model_spec)
    # Formats 1 to 4 store Parquet files and .npz archives, which cannot be memory-mapped, so they are converted first.
    # The operating system keeps the deleted temporary files for as long as they are mapped.
    with TemporaryDirectory(prefix="hopline-") as temporary_directory:
        _open_format_4_sources(directory, model_spec).save(Path(temporary_directory), model_spec)
        return _map_features(Path(temporary_directory), model_spec)


def _map_features(directory: Path, model_spec: ModelSpec) -> ServingFeatures:
    spec = model_spec.serving_sample_spec
    day = int((directory / DAY_FILE).read_text()) if (directory / DAY_FILE).exists() else None
    graph = GraphFeatureLookup.load(spec, directory / GRAPH_DIRECTORY)
    affinities = UserAffinities(load_table(directory / HABITS)) if spec.settings.habits else None
    attributes = {source: NodeAttributes.load(directory / source) for source in model_spec.attributes}
    counters = None
    if spec.counters and day:
        candidate_attributes = attributes.get(ATTRIBUTE_TABLE_BY_TYPE[spec.settings.candidate])
        counters = CounterFeatureLookup(
            spec, day, *load_lookup_tables(directory / COUNTERS), graph, candidate_attributes
        )
    return ServingFeatures(day, graph, affinities, attributes, counters)


def _open_format_4_sources(directory: Path, model_spec: ModelSpec) -> ServingFeatureSources:
    def list_files(table: str) -> list[DataFile]:
        return [DataFile(str(directory / f"{table}.parquet"), day=0, row_count=0, byte_count=0)]

    return ServingFeatureSources(
        day=model_spec.last_day,
        graph=GraphFiles(list_files("neighbors"), list_files("popularity")),
        affinities=list_files(HABITS),
        attributes={source: NodeAttributes(**np.load(directory / f"{source}.npz")) for source in model_spec.attributes},
    )
