"""Download a version of the registered model to a temporary directory."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from hopline.features.attributes import NodeAttributes
from hopline.storage.temporary_files import create_temporary_directory
from hopline.train.model.ranker import Ranker
from hopline.train.model.serialization import load_model_spec, load_saved_model
from hopline.train.model_spec import ModelSpec
from hopline.train.served import BUNDLE_DIRECTORY
from hopline.train.tracking.registry import ModelVersion, Registry


@dataclass(frozen=True)
class DownloadedModel:
    version: ModelVersion
    bundle_directory: Path
    model_spec: ModelSpec

    def load_ranker(self, attributes: Mapping[str, NodeAttributes]) -> Ranker:
        return load_saved_model(self.bundle_directory).build_ranker(attributes)


@contextmanager
def download_model(registry: Registry, version: ModelVersion) -> Iterator[DownloadedModel]:
    """Download the bundle of `version`, without its code, and delete the files on exit."""
    with create_temporary_directory() as temporary_directory:
        bundle_directory = registry.download_artifact(
            version, f"artifacts/{BUNDLE_DIRECTORY}", Path(temporary_directory)
        )
        yield DownloadedModel(version, bundle_directory, load_model_spec(bundle_directory))
