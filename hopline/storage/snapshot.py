"""Snapshots of the lake's Delta tables, read without a JVM."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.fs
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from hopline.errors import InputError
from hopline.fingerprint import EXPIRED, UNKNOWN
from hopline.schema.splits import Partition, to_partition
from hopline.schema.tables import LAKE_FORMAT, TABLE_DESCRIPTION
from hopline.storage.data_files import DataFile
from hopline.storage.filesystem import resolve_filesystem

FilesByDay = dict[Partition, list[DataFile]]


@dataclass(frozen=True)
class Snapshot:
    """One version of a lake table: its data files, and the fingerprint of the inputs of each partition.

    Every commit stores all of this state in its metadata, so none is lost when Delta's log expires.
    """

    version: int | None = None  # None if the table does not exist
    fingerprints: dict[str, str] = field(default_factory=dict)  # See `parse_partition` for the format of the keys.
    files_by_day: FilesByDay = field(default_factory=dict)
    manifest_ids: dict[Partition, str] = field(default_factory=dict)  # only for a table that is filled from a source
    # For each partition whose files another tool has changed, the last version in which they were hopline's.
    intact_versions: dict[Partition, int] = field(default_factory=dict)
    uri: str = ""

    @classmethod
    def load_latest(cls, lake: str, name: str) -> "Snapshot":
        """Load the latest version of the table `name` under the URI `lake`, or an empty snapshot if it is missing."""
        uri = f"{lake}/{name}"
        return cls._load(DeltaTable(uri), uri) if _is_delta_table(uri) else cls(uri=uri)

    @classmethod
    def _load(cls, table: DeltaTable, uri: str) -> "Snapshot":
        own_version, metadata = _find_last_own_commit(table)
        if not _is_owned(table, metadata):
            raise InputError(f"{uri} is a Delta table that hopline did not write; move it, or choose another 'lake'")
        if metadata.get("hopline_format", LAKE_FORMAT) > LAKE_FORMAT:
            raise InputError(f"{uri} was written by a later hopline; upgrade to read it")
        _validate_table_features(table, uri)
        files_by_day = _list_files_by_day(table, uri)
        fingerprints = metadata.get("stamps", {})
        intact_versions = _parse_keys(metadata.get("intact_versions", {}))
        if own_version != table.version():
            own_files = _list_files_at_version(uri, own_version) if metadata else {}
            modified_days = {day for day in {*files_by_day, *own_files} if files_by_day.get(day) != own_files.get(day)}
            intact_versions = dict.fromkeys(modified_days, own_version) | intact_versions
            unknown_keys = [key for key in fingerprints if parse_partition(key) in modified_days]
            unknown_keys += map(str, modified_days - set(map(parse_partition, fingerprints)))
            fingerprints |= dict.fromkeys(unknown_keys, UNKNOWN)
        manifest_ids = _parse_keys(metadata.get("manifests", {}))
        return cls(table.version(), fingerprints, files_by_day, manifest_ids, intact_versions, uri)

    def list_files(self, days: Iterable[Partition]) -> list[DataFile]:
        return [file for day in days for file in self.files_by_day.get(day, [])]

    def list_files_before(self, day: Partition) -> list[DataFile]:
        return self.list_files(sorted(partition for partition in self.files_by_day if partition < day))

    def count_rows(self, days: Iterable[Partition]) -> int:
        return sum(file.row_count for file in self.list_files(days))

    def count_bytes(self, days: Iterable[Partition]) -> int:
        return sum(file.byte_count for file in self.list_files(days))

    def find_intact_files(self, day: Partition) -> list[DataFile]:
        """Return the files that hopline last wrote for `day`, or the current files if those have been vacuumed."""
        if day in self.intact_versions:
            files = _list_files_at_version(self.uri, self.intact_versions[day]).get(day, [])
            filesystem, _ = resolve_filesystem(self.uri)
            if files and all(filesystem.exists(file.uri) for file in files):
                return files
        return self.list_files([day])

    @property
    def built_days(self) -> set[Partition]:
        """The partitions that have been built, including those with no rows."""
        return {
            parse_partition(key) for key, fingerprint in self.fingerprints.items() if fingerprint not in ("", EXPIRED)
        }

    @property
    def expired_days(self) -> set[Partition]:
        return {parse_partition(key) for key, fingerprint in self.fingerprints.items() if fingerprint == EXPIRED}

    def check_no_concurrent_commit(self, table: DeltaTable) -> None:
        """Raise `InputError` if another job or tool has changed the partitions of `table` since this snapshot.

        Call it before a commit, whose metadata would hide that change. The lake's lock is not sufficient, because
        other tools ignore it, and a stalled job can lose its lease on an object store.
        """
        if table.version() != self.version and self._load(table, self.uri).format_metadata() != self.format_metadata():
            raise InputError(
                f"another job wrote to {self.uri} concurrently, so this job committed nothing; run it again"
            )

    def record_write(self, fingerprints: Mapping[str, str], manifest_ids: Mapping[Partition, str]) -> "Snapshot":
        """Return the state that a commit must store when it writes the partitions in `fingerprints`."""
        days = set(map(parse_partition, fingerprints))
        return replace(
            self,
            fingerprints=self.fingerprints | dict(fingerprints),
            manifest_ids=_omit_days(self.manifest_ids, days) | dict(manifest_ids),
            intact_versions=_omit_days(self.intact_versions, days),
        )

    def record_expiry(self, days: Collection[Partition]) -> "Snapshot":
        """Return the state that a commit must store when it removes the rows of `days`."""
        fingerprints = {key: value for key, value in self.fingerprints.items() if parse_partition(key) not in days}
        remaining = replace(self, fingerprints=fingerprints, files_by_day=_omit_days(self.files_by_day, days))
        return remaining.record_write(dict.fromkeys(map(str, days), EXPIRED), {})

    def format_metadata(self) -> str:
        """Return the JSON metadata of a commit that stores this state."""
        state = {"stamps": self.fingerprints, "manifests": self.manifest_ids, "intact_versions": self.intact_versions}
        return json.dumps({"hopline_format": LAKE_FORMAT, **state}, sort_keys=True)


def parse_partition(fingerprint_key: str) -> Partition:
    """Return the partition of a key of `Snapshot.fingerprints`, which is `<date>` or `<date>/<suffix>`."""
    return to_partition(int(fingerprint_key.partition("/")[0]))


def is_hopline_table(uri: str) -> bool:
    if not _is_delta_table(uri):
        return False
    table = DeltaTable(uri)
    return _is_owned(table, _find_last_own_commit(table)[1])


def _is_delta_table(uri: str) -> bool:
    filesystem, path = resolve_filesystem(uri)
    return filesystem.exists(f"{path}/_delta_log") and DeltaTable.is_deltatable(uri)


def _is_owned(table: DeltaTable, own_metadata: Mapping[str, Any]) -> bool:
    """The description identifies a table before hopline's first commit. After it, users may change the description."""
    return bool(own_metadata) or table.metadata().description == TABLE_DESCRIPTION


def _find_last_own_commit(table: DeltaTable) -> tuple[int, dict[str, Any]]:
    """Return the version and the metadata of hopline's last commit, or -1 and no metadata if the log has none."""
    # hopline has usually written the last commit, so the full history is rarely needed.
    for commit_limit in (1, None):
        for commit in table.history(commit_limit):
            if commit.get("userMetadata", "").startswith('{"hopline_format"'):
                return commit["version"], json.loads(commit["userMetadata"])
    return -1, {}


def _list_files_by_day(table: DeltaTable, uri: str) -> FilesByDay:
    files_by_day = defaultdict(list)
    add_actions = pa.table(table.get_add_actions(flatten=True)).to_pylist()
    for action in sorted(add_actions, key=itemgetter("path")):
        file = DataFile(
            uri=f"{uri}/{unquote(action['path'])}",
            day=to_partition(action["partition.date"]),
            row_count=action["num_records"] or 0,  # another tool may write no statistics
            byte_count=action["size_bytes"],
        )
        files_by_day[file.day].append(file)
    return dict(files_by_day)


def _list_files_at_version(uri: str, version: int) -> FilesByDay:
    """Return no files if the log no longer has `version`."""
    try:
        return _list_files_by_day(DeltaTable(uri, version), uri) if version >= 0 else {}
    except DeltaError:
        return {}


def _parse_keys(values: Mapping[str, Any]) -> dict[Partition, Any]:
    return {parse_partition(key): value for key, value in values.items()}


def _omit_days(values: Mapping[Partition, Any], days: Collection[Partition]) -> dict[Partition, Any]:
    return {day: value for day, value in values.items() if day not in days}


def _validate_table_features(table: DeltaTable, uri: str) -> None:
    """Reject the Delta features under which the Parquet files differ from the table's logical content."""
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        feature = "column mapping"
    elif "deletionVectors" in (table.protocol().reader_features or []):
        feature = "deletion vectors"
    else:
        return
    raise InputError(
        f"{uri} uses {feature}, so its Parquet files cannot be read directly; "
        "remove that feature with ALTER TABLE ... DROP FEATURE"
    )
