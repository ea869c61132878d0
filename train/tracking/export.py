"""Export a ranker as a version of the registered model, with its code, requirements and one day's serving features."""

import shutil
import sys
import warnings
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import metadata
from pathlib import Path

import hopline
from hopline.features.counter_files import CounterFiles
from hopline.features.graph_files import GraphFiles
from hopline.schema.tables import HABITS, NEIGHBORS, NODES
from hopline.storage.snapshot import Snapshot
from hopline.storage.temporary_files import create_temporary_directory
from hopline.train.heads.registry import list_head_packages
from hopline.train.model.ranker import Ranker
from hopline.train.model.serialization import save_ranker
from hopline.train.model_spec import MODEL_FORMAT
from hopline.train.served import BUNDLE_DIRECTORY, build_signature
from hopline.train.serving.features import ServingFeatureSources
from hopline.train.tracking.logged_model import log_pyfunc_model
from hopline.train.tracking.registry import TRAINED_VERSION_TAG, ModelVersion, Registry

PACKAGE_DIRECTORY = Path(hopline.__file__).parent
SERVING_PACKAGES = ("mlflow", "torch", "numpy", "scipy", "pandas", "pyarrow", "pydantic", "xxhash", "fsspec")
# A registered model stores a copy of this code. The paths are relative to the hopline package.
SERVED_MODULES = (
    "__init__.py",
    "arrays.py",
    "errors.py",
    "fingerprint.py",
    "lookup.py",
    "train/__init__.py",
    "train/gather.py",
    "train/model_spec.py",
    "train/served.py",
)
SERVED_SUBPACKAGES = (
    "config",
    "features",
    "schema",
    "storage",
    "train/encoders",
    "train/features",
    "train/heads",
    "train/layers",
    "train/model",
    "train/serving",
)


def publish_model(
    registry: Registry, ranker: Ranker, snapshots: Mapping[str, Snapshot], day: int | None, run_id: str, **tags: object
) -> ModelVersion:
    """Register `ranker` as a new version, with the serving features of `day`, which is None for a table.

    `run_id` is the run that trained the ranker. A `weights` tag marks the version as a copy of that trained version,
    which is not recorded as another output of the run.
    """
    model_spec = ranker.model_spec
    with (
        create_temporary_directory() as temporary_directory,
        # MLflow warns that there is no input example, although the signature is explicit.
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        staging_directory = Path(temporary_directory)
        bundle_directory = staging_directory / BUNDLE_DIRECTORY
        bundle_directory.mkdir()
        save_bundle(bundle_directory, ranker, snapshots, day)
        head_paths = [_stage_custom_head_code(name, staging_directory) for name in list_head_packages(model_spec.model)]
        logged_model = log_pyfunc_model(
            registry,
            run_id,
            is_run_output=TRAINED_VERSION_TAG not in tags,
            python_model=str(PACKAGE_DIRECTORY / "train/pyfunc_entry.py"),
            artifacts={BUNDLE_DIRECTORY: str(bundle_directory)},
            code_paths=[_stage_served_code(staging_directory), *head_paths],
            model_config={"hopline_version": metadata.version("hopline")},
            signature=build_signature(model_spec),
            pip_requirements=[_pin_requirement(package) for package in (*SERVING_PACKAGES, *ranker.packages)],
            # MLflow would otherwise copy a `uv.lock` from the working directory, and serve the model with it.
            uv_project_path=staging_directory,
        )
    model_tags = {
        "preset": model_spec.model.name,
        "graph_date": day,
        "trained_to": model_spec.last_day,
        "format": MODEL_FORMAT,
    }
    return registry.register_version(logged_model, run_id, model_tags | tags)


def save_bundle(output_directory: Path, ranker: Ranker, snapshots: Mapping[str, Snapshot], day: int | None) -> None:
    """Write the ranker, with the serving features of `day` unless that is None."""
    save_ranker(ranker, output_directory)
    if day is not None:
        graph_files = GraphFiles.from_snapshots(snapshots[NEIGHBORS], snapshots[NODES], day)
        counters = CounterFiles.from_snapshots(snapshots, day) if ranker.model_spec.samples.counters else None
        affinities = snapshots[HABITS].list_files([day])
        sources = ServingFeatureSources(day, graph_files, affinities, ranker.attributes, counters)
        sources.save(output_directory, ranker.model_spec)


@cache
def _pin_requirement(package: str) -> str:
    """Pin `package` to its installed version, without a local suffix such as `+cpu`."""
    return f"{package}=={metadata.version(package).partition('+')[0]}"


def _stage_served_code(staging_directory: Path) -> str:
    """Copy the modules that serving imports to `staging_directory`, and return the path of the copied package."""
    patterns = [*SERVED_MODULES, *(f"{subpackage}/*.py" for subpackage in SERVED_SUBPACKAGES)]
    _copy_files(PACKAGE_DIRECTORY, patterns, staging_directory / hopline.__name__)
    return str(staging_directory / hopline.__name__)


def _stage_custom_head_code(module_name: str, staging_directory: Path) -> str:
    """Return the code path of a top-level module: its file, or a copy of its Python files if it is a package."""
    module = sys.modules[module_name]
    if not hasattr(module, "__path__"):
        return str(module.__file__)
    for package_directory in module.__path__:
        _copy_files(Path(package_directory), ["**/*.py"], staging_directory / module_name)
    return str(staging_directory / module_name)


def _copy_files(source_directory: Path, patterns: Sequence[str], output_directory: Path) -> None:
    for pattern in patterns:
        for source_file in source_directory.glob(pattern):
            output_file = output_directory / source_file.relative_to(source_directory)
            output_file.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source_file, output_file)
