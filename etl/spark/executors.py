"""Distribute hopline's code, its Python libraries and its jars to the executors of a cluster.

The functions that send files are cached, so each file is sent once per Spark context.
"""

import sys
from collections.abc import Iterable, Sequence
from functools import cache
from glob import glob
from importlib.metadata import Distribution, distribution, version
from importlib.util import find_spec
from pathlib import Path
from tempfile import mkdtemp
from typing import BinaryIO
from zipfile import ZIP_DEFLATED, ZipFile

from packaging.requirements import Requirement
from pyspark import SparkContext, SparkFiles

import hopline
from hopline.errors import InputError
from hopline.fingerprint import compute_fingerprint
from hopline.storage.filesystem import open_atomic_writer

# Spark tasks import these libraries. The scoring group is many times larger, so it is sent only for scoring.
LIBRARY_GROUPS = {
    "etl": (
        "deltalake",
        "duckdb",
        "filelock",
        "fsspec",
        "numpy",
        "pandas",
        "pyarrow",
        "pydantic",
        "s3fs",
        "scipy",
        "sparse_dot_topn",
        "xxhash",
    ),
    "scoring": ("lightgbm", "torch"),
}
ARCHIVE_DIRECTORY = Path(sys.prefix, "share", "hopline")


def archive_dependencies(group: str) -> Path:
    """Zip the installed libraries of `group` with their transitive requirements, and return the archive's path."""
    archive_path = _get_archive_path(group)
    if archive_path.exists():
        return archive_path
    for outdated_archive in ARCHIVE_DIRECTORY.glob(f"{group}-*"):
        outdated_archive.unlink()
    with open_atomic_writer(str(archive_path)) as file, _create_zip_file(file) as archive:
        for package in _resolve_requirements(_list_installed_libraries(group)):
            for relative_path in package.files or ():
                installed_path = Path(relative_path.locate())
                # Paths with ".." are console scripts, which are installed outside site-packages.
                if ".." not in relative_path.parts and installed_path.is_file():
                    archive.write(installed_path, relative_path)
    return archive_path


def distribute_dependencies(context: SparkContext, jars: Iterable[Path], with_s3: bool) -> None:
    """Send `jars`, hopline's code and the ETL libraries to the executors."""
    for jar in jars:
        _send_jar(context, jar)
    _send_code(context)
    distribute_libraries(context, "etl", with_s3)


@cache
def distribute_libraries(context: SparkContext, group: str, with_s3: bool = False) -> None:
    """Send the archive of `group`, if `hopline pack` has created it, and check that the executors find its libraries.

    Without an archive, the libraries must already be installed on the executors.
    """
    _send_library_archive(context, group)
    required = [library for library in LIBRARY_GROUPS[group] if with_s3 or library != "s3fs"]
    missing = context.parallelize(required, 1).filter(lambda library: not find_spec(library)).collect()
    if missing:
        command = "hopline pack --scoring" if group == "scoring" else "hopline pack"
        raise InputError(f"the executors' Python lacks {', '.join(missing)}; run '{command}', or install hopline there")


@cache
def _send_code(context: SparkContext) -> None:
    """Send the driver's copy of hopline, so that no executor runs a different version."""
    package_directory = Path(hopline.__file__).parent
    # Spark deletes the root directory of SparkFiles when the context stops.
    archive_path = Path(mkdtemp(dir=SparkFiles.getRootDirectory()), "hopline.zip")
    with _create_zip_file(archive_path) as archive:
        # Path.glob would not follow the symbolic links to etl, graph, jobs and train.
        for module_path in glob("**/*.py", root_dir=package_directory, recursive=True):  # noqa: PTH207
            archive.write(package_directory / module_path, f"hopline/{module_path}")
    context.addPyFile(str(archive_path))


@cache
def _send_library_archive(context: SparkContext, group: str) -> None:
    archive_path = _get_archive_path(group)
    if archive_path.exists():
        extraction_directory = f"hopline-{group}"  # relative to each executor's working directory
        context.addArchive(f"{archive_path.as_uri()}#{extraction_directory}")
        search_paths = [extraction_directory, context.environment.get("PYTHONPATH")]
        context.environment["PYTHONPATH"] = ":".join(filter(None, search_paths))


@cache
def _send_jar(context: SparkContext, jar: Path) -> None:
    # pyspark has no public SparkContext.addJar. The use of `_jsc` relies on the bound pyspark<4.1.
    assert context._jsc is not None
    context._jsc.addJar(jar.as_uri())


def _get_archive_path(group: str) -> Path:
    """Return a path that depends on the library versions, so that an archive from before an upgrade is not sent."""
    versions = [(library, version(library)) for library in _list_installed_libraries(group)]
    return ARCHIVE_DIRECTORY / f"{group}-{compute_fingerprint(versions)}.zip"


def _list_installed_libraries(group: str) -> list[str]:
    return [library for library in LIBRARY_GROUPS[group] if find_spec(library)]


def _resolve_requirements(libraries: Sequence[str]) -> Iterable[Distribution]:
    """Return the installed distributions of `libraries` and of their transitive requirements, including extras."""
    packages: dict[str, Distribution] = {}
    pending = [(library, "") for library in libraries]
    visited = set()
    while pending:
        name, extra = pending.pop()
        if (name, extra) in visited:
            continue
        visited.add((name, extra))
        package = distribution(name)
        packages[package.name] = package
        for requirement in map(Requirement, package.requires or ()):
            if not requirement.marker or requirement.marker.evaluate({"extra": extra}):
                pending += [(requirement.name, required_extra) for required_extra in ("", *requirement.extras)]
    return packages.values()


def _create_zip_file(file: Path | BinaryIO) -> ZipFile:
    return ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1, strict_timestamps=False)
