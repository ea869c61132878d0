"""Find and delete the files that jobs have left outside the lake's tables."""

import re
import time
from collections.abc import Iterator
from pathlib import Path

from hopline.jobs.pipeline.context import PipelineContext
from hopline.schema import tables
from hopline.storage.filesystem import is_remote, resolve_filesystem
from hopline.storage.temporary_files import UUID_PATTERN, delete_if_unlocked, list_job_directories
from hopline.train.tracking.database import get_database_file, list_abandoned_databases
from hopline.train.tracking.registry import Registry

TEMPORARY_DIRECTORIES = (
    tables.ISOLATED_DIRECTORY,
    tables.TRAINING_CHECKPOINT_DIRECTORY,
    tables.SPARK_CHECKPOINT_DIRECTORY,
)
FIXED_TABLES = (
    tables.REJECTS,
    tables.HABITS,
    tables.NEGATIVE_POOLS,
    tables.SAMPLES,
    tables.SCORES,
    *tables.COUNTER_TABLES,
)
ATOMIC_WRITER_FILE = re.compile(rf"\.{UUID_PATTERN}$")
# A data file that `write_file` named, or a commit that deltalake has staged.
UNCOMMITTED_FILE = re.compile(r"/date=\d+/part-\d+-\d+-[0-9a-f-]{36}\.parquet$|/_delta_log/\d+\.json#\d+$")


def delete_leftovers(context: PipelineContext, registry: Registry | None, dry_run: bool) -> int:
    """Delete the leftovers that no live job uses, and count them. The caller must hold the lake's lock."""
    config = context.config
    cutoff_time = time.time() - 3600 * config.clean.grace_hours
    filesystem, lake_path = resolve_filesystem(config.lake)
    temporary_files = list(
        filter(ATOMIC_WRITER_FILE.search, filesystem.find(f"{lake_path}/{tables.PRIVATE_DIRECTORY}"))
    )
    directories = filter(filesystem.exists, (f"{lake_path}/{directory}" for directory in TEMPORARY_DIRECTORIES))
    entries = [entry for directory in directories for entry in filesystem.ls(directory, detail=False)]

    def is_expired(entry: str) -> bool:
        try:
            return all(filesystem.modified(file).timestamp() < cutoff_time for file in filesystem.find(entry))
        except FileNotFoundError:  # A live job has renamed a file.
            return False

    lake_entries = set(filter(is_expired, [*entries, *temporary_files, *_iter_uncommitted_files(context)]))
    local_paths = list_job_directories()
    if database_file := get_database_file(config.mlflow):
        local_paths += list_abandoned_databases(database_file)
    if registry:
        local_paths += registry.list_abandoned_uploads(cutoff_time)
    if not is_remote(config.lake):
        # A local temporary file is locked while it is in use, so it needs no grace period.
        local_paths += map(Path, lake_entries.union(temporary_files))
        lake_entries = set()
    if lake_entries and not dry_run:
        filesystem.rm(sorted(lake_entries), recursive=True)
    return len(lake_entries) + sum(delete_if_unlocked(path, dry_run) for path in sorted(local_paths))


def _iter_uncommitted_files(context: PipelineContext) -> Iterator[str]:
    """Yield the files of the tables that have no commit. A job that is killed during a first write leaves them."""
    plan = context.plan
    filesystem, lake_path = resolve_filesystem(context.config.lake)
    for table in {
        *FIXED_TABLES,
        *context.source_indexes,
        *([*plan.graph.tables, *plan.counters.tables] if plan.has_graph else ()),
    }:
        log_files = filesystem.find(f"{lake_path}/{table}/_delta_log")
        if all(map(UNCOMMITTED_FILE.search, log_files)):
            yield from filter(UNCOMMITTED_FILE.search, filesystem.find(f"{lake_path}/{table}"))
