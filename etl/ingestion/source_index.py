"""The source index: which days each file of a source contains, with row counts and content digests.

A file is indexed once, so a new day reads only its own files. A day's fingerprint depends only on the content of its
rows, so touching a file, or appending later days to it, rebuilds nothing. This module does not import Spark.
"""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from hopline.etl.ingestion.day_content import DayContent
from hopline.etl.ingestion.staging import StagedDay
from hopline.etl.sources.listing import SourceListing
from hopline.etl.sources.tables import SKIPPED, SourceTable
from hopline.fingerprint import Fingerprints, compute_fingerprint, serialize_record
from hopline.schema.splits import Partition, Split, filter_calendar_days, to_partition
from hopline.schema.tables import INDEX_DIRECTORY, TABLE
from hopline.storage.filesystem import open_atomic_writer, resolve_filesystem

# Increment it when rows are parsed differently, so that every file is indexed again.
INDEX_VERSION = 3
# The keys under which the fields of `FileDayStatistics` are stored, in the order of the fields.
FINGERPRINTED_KEYS = ("part", "day", "reason", "rows", "digest", "roles", "has_hours")
STORED_KEYS = (*FINGERPRINTED_KEYS, "key", "first_time", "last_time", "min_hashes", "vector_sizes")
SETTINGS_UNUSED_BY_INDEX = {"path", "max_reject_share", "split", "split_seed", "attribution_seconds", "event_weights"}


@dataclass(frozen=True)
class FileDayStatistics:
    """The rows of one file that have the same day and the same reject reason."""

    file: str
    day: Partition | None  # None if the time cannot be parsed
    reason: str | None  # None for valid rows
    row_count: int
    digest: int  # the sum of the rows' hashes
    roles: list[str]  # the roles that have a value in some row
    has_hours: bool  # whether some time was parsed as yyMMddHH
    key: int = 0  # identifies the file and the day among the rows of the lake
    first_time: int = 0  # in microseconds since the epoch
    last_time: int = 0
    # The least row hash under each of several orders. No value is smaller for a subset of the rows.
    min_hashes: Sequence[int] = ()
    vector_sizes: Sequence[int] = ()  # for each vector feature, its size, or 0 if no row has it

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "FileDayStatistics":
        file, stored_date, *values = (record[key] for key in STORED_KEYS if key in record)
        return cls(file, None if stored_date is None else to_partition(stored_date), *values)

    def to_record(self) -> dict[str, Any]:
        return dict(zip(STORED_KEYS, astuple(self), strict=True))

    def serialize(self) -> str:
        return serialize_record("Tally", dict(zip(FINGERPRINTED_KEYS, astuple(self), strict=False)))


class UnfinishedFile(NamedTuple):
    first_day: int  # the first day that the file can have rows for
    error: str


@dataclass(frozen=True)
class SourceIndex:
    """The index of the source that fills one table. It is complete once `unindexed_files` is empty.

    The statistics describe the current files. `days`, and all that is derived from it, also include the rows that the
    lake retains from earlier files.
    """

    source_table: SourceTable
    listing: SourceListing
    lake_root: str
    timezone: str
    file_fingerprints: dict[str, str]  # of each listed file, together with the settings that it is parsed with
    unindexed_files: list[str]
    all_statistics: list[FileDayStatistics]  # including those of skipped rows
    has_verified_names: bool = False  # whether some files have had all the columns that the settings name
    has_text_lists: bool = False  # whether some file has had a list in a text cell
    unfinished_files: Mapping[str, UnfinishedFile] = field(default_factory=dict)  # They have no statistics.
    days: Mapping[Partition, DayContent] = field(default_factory=dict)
    joined_roles: frozenset[str] = frozenset()  # the roles that another source fills
    stored_table_uri: str = ""  # the table that holds the retained rows
    required_days: Collection[Partition] = ()  # They are ingested by any job that ingests this source.
    staged_days: Mapping[Partition, StagedDay] = field(default_factory=dict)  # of the files that this job indexed

    @classmethod
    def load(cls, lake_root: str, source_table: SourceTable, listing: SourceListing, timezone: str) -> "SourceIndex":
        """Load the stored index, without the files that have since changed or been removed."""
        settings = _dump_settings(source_table)
        fingerprints = {
            file: compute_fingerprint(fingerprint, source_table.name, settings, timezone, INDEX_VERSION)
            for file, fingerprint in listing.file_fingerprints.items()
        }
        filesystem, path = resolve_filesystem(_get_index_uri(lake_root, source_table))
        stored = json.loads(filesystem.cat_file(path)) if filesystem.exists(path) else {"stamps": {}, "tallies": []}
        indexed_files = {
            file for file, fingerprint in fingerprints.items() if stored["stamps"].get(file) == fingerprint
        }
        statistics = [
            FileDayStatistics.from_record(record) for record in stored["tallies"] if record["part"] in indexed_files
        ]
        unindexed_files = sorted(fingerprints.keys() - indexed_files)
        is_verified = stored.get("verified_settings") == settings
        flags = is_verified, stored.get("has_text_lists", False)
        return cls(source_table, listing, lake_root, timezone, fingerprints, unindexed_files, statistics, *flags)

    def save(self) -> None:
        stamps = {file: stamp for file, stamp in self.file_fingerprints.items() if file not in self.unfinished_files}
        stored = {
            "stamps": stamps,
            "tallies": [entry.to_record() for entry in self.all_statistics],
            "verified_settings": _dump_settings(self.source_table) if self.has_verified_names else None,
            "has_text_lists": self.has_text_lists,
        }
        with open_atomic_writer(_get_index_uri(self.lake_root, self.source_table)) as file:
            file.write(json.dumps(stored).encode())

    @cached_property
    def statistics(self) -> list[FileDayStatistics]:
        """The statistics of valid and rejected rows."""
        return [entry for entry in self.all_statistics if entry.reason != SKIPPED]

    @cached_property
    def valid_statistics(self) -> list[FileDayStatistics]:
        return [entry for entry in self.statistics if not entry.reason]

    @cached_property
    def roles(self) -> frozenset[str]:
        """The roles that have a value in some valid row."""
        return self.joined_roles.union(*(content.roles for content in self.days.values()))

    @cached_property
    def partitions(self) -> list[Partition]:
        """The partitions that have valid or rejected rows, in ascending order."""
        return sorted({*self.days, *(entry.day for entry in self.statistics if entry.day is not None)})

    @cached_property
    def is_versioned(self) -> bool:
        """Whether the source is attributes or links with no time, whose calendar days hold its later versions."""
        return self.source_table.table != TABLE and {entry.day for entry in self.valid_statistics} == {Split.UNDATED}

    @cached_property
    def calendar_days(self) -> list[int]:
        """The days that the source has logged rows for."""
        return [] if self.is_versioned else filter_calendar_days(self.partitions)

    @cached_property
    def row_counts(self) -> Counter[Partition]:
        """The number of valid rows in each partition."""
        return Counter({day: content.row_count for day, content in self.days.items()})

    def compute_day_fingerprints(self, days: Iterable[Partition]) -> Fingerprints:
        """Return each day's fingerprint, which is empty for a day with no valid rows."""
        return {day: self.days[day].fingerprint if day in self.days else "" for day in days}


def _dump_settings(source_table: SourceTable) -> str:
    return source_table.source.model_dump_json(exclude=SETTINGS_UNUSED_BY_INDEX)


def _get_index_uri(lake_root: str, source_table: SourceTable) -> str:
    return f"{lake_root}/{INDEX_DIRECTORY}/{source_table.table}.json"
