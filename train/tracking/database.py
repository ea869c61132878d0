"""MLflow's SQLite database, and the `mlruns` directory next to it that holds the artifacts."""

import logging
import os
import sqlite3
from contextlib import AbstractContextManager, closing
from glob import escape
from pathlib import Path
from urllib.parse import unquote
from uuid import uuid4

from mlflow import MlflowClient

from hopline.config.loader import SQLITE_PREFIX
from hopline.config.settings import MlflowSettings
from hopline.errors import InputError
from hopline.storage.locks import acquire_lock
from hopline.storage.temporary_files import UUID_PATTERN

log = logging.getLogger(__name__)

ARTIFACT_DIRECTORY = "mlruns"
LAKE_PARAMETER = "lake"  # of each run that hopline creates

# MLflow has no API that changes a location. The use of its table names relies on the bound mlflow<4.
LOCATION_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
ARTIFACT_ROOTS_SQL = f"""
    SELECT DISTINCT artifact_location FROM experiments
    WHERE artifact_location GLOB 'file://*/{ARTIFACT_DIRECTORY}' AND (name = ? OR experiment_id IN (
        SELECT experiment_id FROM runs JOIN params USING (run_uuid) WHERE key = '{LAKE_PARAMETER}'
    ))
"""
REPLACE_PREFIX_SQL = """
    UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1)
    WHERE instr({column} || '/', :old || '/') = 1
"""
REPLACE_LAKE_SQL = f"{REPLACE_PREFIX_SQL.format(table='params', column='value')} AND key = '{LAKE_PARAMETER}'"


def get_database_file(settings: MlflowSettings) -> Path | None:
    """Return the file of a SQLite tracking URI, or None for any other URI."""
    uri = settings.tracking_uri.partition("?")[0]  # SQLite's options follow the question mark.
    return Path(uri.removeprefix(SQLITE_PREFIX)) if uri.startswith(SQLITE_PREFIX) else None


def get_artifact_root(database_file: Path) -> str:
    return (database_file.parent / ARTIFACT_DIRECTORY).as_uri()


def to_local_path(artifact_uri: str) -> Path | None:
    """Return the path of a `file:` URI, or None for any other URI."""
    return Path(unquote(artifact_uri.removeprefix("file://"))) if artifact_uri.startswith("file:///") else None


def create_database(database_file: Path) -> None:
    """Create the database atomically, because MLflow cannot open one whose creation was interrupted."""
    temporary_file = database_file.with_name(f".{database_file.name}.{uuid4().hex}")
    with _lock_creation(database_file):
        if not database_file.exists():
            try:
                MlflowClient(SQLITE_PREFIX + str(temporary_file))
                temporary_file.rename(database_file)
            finally:
                temporary_file.unlink(missing_ok=True)


def list_abandoned_databases(database_file: Path) -> list[Path]:
    """Return the temporary files, and their journals, that a dead job left while it created the database."""
    files = list(database_file.parent.glob(f".{escape(database_file.name)}.{UUID_PATTERN}*"))
    if not files:
        return []
    with _lock_creation(database_file):
        return [file for file in files if file.exists()]


def relocate_database(database_file: Path, experiment_name: str) -> None:
    """Update the absolute paths in the database, in one transaction, if its directory has been moved or copied."""
    try:
        with closing(sqlite3.connect(database_file, timeout=60)) as connection, connection:
            for (artifact_root,) in connection.execute(ARTIFACT_ROOTS_SQL, [experiment_name]).fetchall():
                old_root = to_local_path(artifact_root)
                if old_root and _is_relocated(database_file, old_root.parent):
                    _replace_directory(connection, old_root.parent, database_file.parent)
                    log.info("updated the paths in %s, which came from %s", database_file, old_root.parent)
    except sqlite3.Error as error:
        raise InputError(f"cannot update the artifact paths in {database_file}: {error}") from None


def _is_relocated(database_file: Path, old_directory: Path) -> bool:
    """Return whether the artifacts that were in `old_directory` now belong next to `database_file`."""
    old_file = old_directory / database_file.name
    if os.path.exists(old_file):  # noqa: PTH110  # Path.exists raises for a directory that another user owns.
        return not old_file.samefile(database_file)
    # A database that was moved alone keeps its artifact directory.
    has_artifacts = (database_file.parent / ARTIFACT_DIRECTORY).exists()
    return has_artifacts or not os.path.exists(old_directory / ARTIFACT_DIRECTORY)  # noqa: PTH110


def _replace_directory(connection: sqlite3.Connection, old_directory: Path, new_directory: Path) -> None:
    for format_location in (Path.as_uri, Path.as_posix):  # MLflow's own experiments have plain paths.
        old_root, new_root = (format_location(path / ARTIFACT_DIRECTORY) for path in (old_directory, new_directory))
        for table, column in LOCATION_COLUMNS:
            connection.execute(
                REPLACE_PREFIX_SQL.format(table=table, column=column), {"old": old_root, "new": new_root}
            )
    connection.execute(REPLACE_LAKE_SQL, {"old": str(old_directory), "new": str(new_directory)})


def _lock_creation(database_file: Path) -> AbstractContextManager[None]:
    return acquire_lock(str(database_file.with_name(f".{database_file.name}.lock")), str(database_file))
