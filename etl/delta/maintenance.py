"""Expire, compact and vacuum one table of the lake, without Spark."""

import time
from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import CommitProperties, DeltaTable

from hopline.etl.delta.manifests import delete_unused_manifests
from hopline.etl.delta.writer import NO_LOG_CLEANUP, commit_partitions, write_file
from hopline.schema.dates import SECONDS_PER_DAY
from hopline.schema.splits import Partition
from hopline.storage.data_files import DataFile, resolve_file_paths
from hopline.storage.filesystem import resolve_filesystem
from hopline.storage.snapshot import Snapshot

LOG_RETENTION_DAYS = 30  # Delta's default


class TableMaintenance:
    """The maintenance operations on one table. Each commit preserves the fingerprints of the remaining partitions.

    With `dry_run`, the methods return what they would do and write nothing.
    """

    def __init__(self, lake_root: str, table: str, dry_run: bool) -> None:
        self._uri = f"{lake_root}/{table}"
        self._snapshot = Snapshot.load_latest(lake_root, table)
        self._dry_run = dry_run

    @property
    def days(self) -> list[Partition]:
        return sorted(self._snapshot.built_days)

    def expire_days(self, days: Collection[Partition]) -> None:
        """Remove the rows of `days`, and replace their fingerprints with `EXPIRED`."""
        new_snapshot = self._snapshot.record_expiry(days)
        if days and not self._dry_run:
            commit_partitions(self._open_table(), [], sorted(days), new_snapshot.format_metadata())
        self._snapshot = new_snapshot

    def compact_files(self, max_file_bytes: int) -> list[Partition]:
        """Merge the files of each partition where that at least halves the file count, and return those partitions.

        The row order is preserved.
        """
        groups_by_day = {
            day: list(_group_consecutive_files(files, max_file_bytes))
            for day, files in self._snapshot.files_by_day.items()
            if day not in self._snapshot.intact_versions  # pyarrow may be unable to read another tool's files
        }
        days = sorted(day for day, groups in groups_by_day.items() if 2 * len(groups) <= sum(map(len, groups)))
        if days and not self._dry_run:
            merged_files = [
                write_file(self._uri, _read_data_files(group), day, task_index=0, file_index=file_index)
                for day in days
                for file_index, group in enumerate(groups_by_day[day])
            ]
            commit_partitions(self._open_table(), merged_files, days, self._snapshot.format_metadata())
        return days

    def vacuum_files(self, oldest_pinned_version: int | None, grace_hours: int) -> int:
        """Delete the unreferenced files that are older than `grace_hours`, and return their count.

        A file is referenced if the latest version, or any version from `oldest_pinned_version` on, contains it, or if a
        partition that another tool changed will be restored from it. Files that a killed job wrote but did not commit
        are deleted too.
        """
        table = self._open_table()
        commit_times = {commit["version"]: commit.get("timestamp", 0) / 1000 for commit in table.history()}
        retained_versions = list(commit_times.keys() & self._snapshot.intact_versions.values())
        if oldest_pinned_version is not None:
            retained_versions += [version for version in commit_times if version >= oldest_pinned_version]

        def run_vacuum(dry_run: bool) -> list[str]:
            return table.vacuum(
                grace_hours,
                dry_run,
                enforce_retention_duration=False,
                commit_properties=CommitProperties({"userMetadata": self._snapshot.format_metadata()}),
                post_commithook_properties=NO_LOG_CLEANUP,
                full=True,
                keep_versions=retained_versions,
            )

        filesystem, table_path = resolve_filesystem(self._uri)
        # Delta also lists the files that an earlier vacuum has already deleted.
        listed_files = {f"{table_path}/{file}" for file in run_vacuum(dry_run=True)}
        unreferenced_files = listed_files.intersection(filesystem.find(table_path))
        if not self._dry_run:
            if unreferenced_files:
                run_vacuum(dry_run=False)
            delete_unused_manifests(self._snapshot)
            # The log is trimmed only if that cannot remove the commit of a retained version.
            max_age_seconds = (LOG_RETENTION_DAYS - 1) * SECONDS_PER_DAY
            if all(time.time() - commit_times[version] < max_age_seconds for version in retained_versions):
                table.cleanup_metadata()
        return len(unreferenced_files)

    def _open_table(self) -> DeltaTable:
        table = DeltaTable(self._uri)
        if not self._dry_run:
            self._snapshot.check_no_concurrent_commit(table)
        return table


def _group_consecutive_files(files: Sequence[DataFile], max_bytes: int) -> Iterator[list[DataFile]]:
    """Yield groups of consecutive files with at most `max_bytes` in total. A larger file forms a group by itself."""
    group: list[DataFile] = []
    for file in files:
        if group and sum(member.byte_count for member in group) + file.byte_count > max_bytes:
            yield group
            group = []
        group.append(file)
    yield group


def _read_data_files(files: Sequence[DataFile]) -> pa.Table:
    filesystem, paths = resolve_file_paths(files)
    return pq.read_table(paths, filesystem=filesystem, partitioning=None)
