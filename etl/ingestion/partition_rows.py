"""Assemble the rows and the manifests of some partitions of a source table, from its files and its stored rows."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property, reduce

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from hopline.etl.delta.lake import read_data_files
from hopline.etl.ingestion.day_content import (
    ANONYMOUS_KEY_FACTOR,
    FILE_KEY,
    DayContent,
    Manifest,
    Part,
    merge_parts,
)
from hopline.etl.ingestion.deduplication import drop_repeated_events, find_contained_parts, subtract_redelivered_rows
from hopline.etl.ingestion.feature_layout import convert_features
from hopline.etl.ingestion.retention import create_manifest
from hopline.etl.ingestion.rows import read_valid_rows
from hopline.etl.ingestion.source_index import FileDayStatistics, SourceIndex
from hopline.etl.ingestion.staging import StagedDay
from hopline.etl.ingestion.undated_history import select_changes
from hopline.etl.sources.tables import EVENT_KEY
from hopline.schema.dates import get_day_start_micros
from hopline.schema.splits import Partition
from hopline.schema.tables import ATTRIBUTE_TABLES
from hopline.storage.data_files import DataFile


class PartitionRows:
    """The rows of the partitions in `contents`. Creating it may run a Spark job that compares overlapping files."""

    def __init__(self, spark: SparkSession, index: SourceIndex, contents: Mapping[Partition, DayContent]) -> None:
        self._spark, self._index, self._contents = spark, index, contents
        self._feature_slots = create_manifest(index, "", []).feature_slots
        self._has_event_keys = any(EVENT_KEY in content.roles for content in contents.values())
        entries_by_key = {entry.key: entry for entry in index.valid_statistics}
        entries = {
            day: [entries_by_key[part.key] for part in content.current_parts.values() if part.key is not None]
            for day, content in contents.items()
        }
        self._contained_keys = find_contained_parts(spark, index, entries)
        self._entries = {
            day: [entry for entry in day_entries if entry.key not in self._contained_keys]
            for day, day_entries in entries.items()
        }

    @cached_property
    def min_row_counts(self) -> dict[Partition, int]:
        """The number of rows that the current files contribute to each partition, apart from those with event ids."""
        return {
            day: sum(entry.row_count for entry in self._entries[day] if EVENT_KEY not in entry.roles)
            for day, content in self._contents.items()
            if content.earlier_files is None
        }

    def select_staged_days(self) -> list[StagedDay]:
        """Return the staged files whose rows the partitions store unchanged."""
        if self._index.source_table.clicks or self._has_event_keys:
            return []
        return [
            staged
            for day, staged in self._index.staged_days.items()
            if day in self.min_row_counts and staged.is_usable({entry.key for entry in self._entries[day]})
        ]

    def build_frame(self, staged_keys: Collection[int] = ()) -> DataFrame:
        """Return the rows of the partitions, except those of the parts in `staged_keys`."""
        entries = [entry for day in self.min_row_counts for entry in self._entries[day] if entry.key not in staged_keys]
        frames = [read_valid_rows(self._spark, self._index, entries)]
        for day, content in self._contents.items():
            if content.earlier_files is not None:
                frames.append(self._select_new_version(day, list(content.earlier_files)))
        if retaining_days := [day for day, content in self._contents.items() if content.retained_parts]:
            frames.append(self._select_retained_rows(retaining_days))
        rows = reduce(DataFrame.unionByName, frames)
        if self._has_event_keys:
            return drop_repeated_events(rows, self._index.source_table)
        return rows.drop(EVENT_KEY)

    def build_manifest(self, day: Partition) -> Manifest:
        content = self._contents[day]
        parts = [
            replace(part, key=None) if part.key in self._contained_keys else part
            for part in content.current_parts.values()
        ]
        named_parts = self._list_named_parts(content)
        parts += [*content.duplicate_parts, *(replace(part, key=(part.key or 0) + 1) for part in named_parts)]
        if anonymous_parts := [part for part in content.retained_parts if part not in named_parts]:
            parts.append(merge_parts(day, anonymous_parts))
        return replace(create_manifest(self._index, content.fingerprint, parts), joined=content.joined)

    def _select_retained_rows(self, days: list[Partition]) -> DataFrame:
        days_by_slots = defaultdict(list)
        for day in days:
            days_by_slots[tuple(self._contents[day].stored.feature_slots)].append(day)
        frames = []
        for slots, slot_days in days_by_slots.items():
            rows = self._read_stored_rows([file for day in slot_days for file in self._contents[day].stored_files])
            is_same_layout = list(slots) == self._feature_slots or "numbers" not in rows.columns
            frames.append(rows if is_same_layout else rows.withColumns(convert_features(slots, self._feature_slots)))

        keyless_days = [int(day) for day in days if not self._contents[day].stored.has_keys]
        keys = [part.key for day in days for part in self._contents[day].retained_parts]
        is_retained = F.col("date").isin(keyless_days) | F.col(FILE_KEY).isin(keys)
        rows = reduce(DataFrame.unionByName, frames).where(is_retained)
        if new_entries := [entry for day in days for entry in self._list_new_entries(day)]:
            new_rows = read_valid_rows(self._spark, self._index, new_entries)
            rows = subtract_redelivered_rows(rows, new_rows, self._index.source_table)
        # A retained part's key is incremented, so that it differs from the key of a file that takes its old name.
        named_keys = [part.key for day in days for part in self._list_named_parts(self._contents[day])]
        is_named = F.col(FILE_KEY).isin(named_keys) & ~F.col("date").isin(keyless_days)
        return rows.withColumn(FILE_KEY, F.when(is_named, F.col(FILE_KEY) + 1).otherwise(_build_anonymous_key()))

    def _list_new_entries(self, day: Partition) -> list[FileDayStatistics]:
        """Return the current parts that may repeat retained rows: those that were not stored separately from them."""
        stored = self._contents[day].stored
        if not stored.has_keys or self._index.source_table.table in ATTRIBUTE_TABLES:
            return self._entries[day]
        stored_contents = {(part.row_count, part.digest) for part in stored.parts if part.key is not None}
        return [entry for entry in self._entries[day] if (entry.row_count, entry.digest) not in stored_contents]

    def _list_named_parts(self, content: DayContent) -> list[Part]:
        return [part for part in content.retained_parts if part.file and content.stored.has_keys]

    def _select_new_version(self, day: Partition, earlier_files: list[DataFile]) -> DataFrame:
        rows = read_valid_rows(self._spark, self._index, self._entries[day])
        if self._index.source_table.table in ATTRIBUTE_TABLES:
            rows = select_changes(
                rows, self._read_stored_rows(earlier_files), convert_features([], self._feature_slots)
            )
        time = F.timestamp_micros(F.lit(get_day_start_micros(day, self._index.timezone)))
        rows = rows.withColumns({"date": F.lit(day), "time": time, EVENT_KEY: F.lit(None).cast("bigint")})
        return rows.withColumn(FILE_KEY, _build_anonymous_key())

    def _read_stored_rows(self, files: list[DataFile]) -> DataFrame:
        schema = f"{self._index.source_table.schema}, {FILE_KEY} bigint, {EVENT_KEY} bigint"
        return read_data_files(self._spark, self._index.stored_table_uri, files, schema)


def _build_anonymous_key() -> Column:
    return F.col("date").cast("long") * ANONYMOUS_KEY_FACTOR
