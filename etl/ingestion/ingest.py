"""Select the rows that bring some days of a source's table, and of `rejects`, up to date."""

import logging
from collections import Counter
from collections.abc import Collection, Mapping

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from hopline.errors import InputError
from hopline.etl.delta.lake import Lake
from hopline.etl.ingestion.attribution import join_clicks
from hopline.etl.ingestion.day_content import DayContent
from hopline.etl.ingestion.partition_rows import PartitionRows
from hopline.etl.ingestion.rejects import (
    assign_reject_days,
    count_rejects_by_reason,
    group_rejects_by_day,
    has_too_many_rejects,
    validate_reject_shares,
)
from hopline.etl.ingestion.retention import save_manifest
from hopline.etl.ingestion.row_counts import RowCounts, count_source_rows
from hopline.etl.ingestion.rows import read_valid_rows, read_validated_rows
from hopline.etl.ingestion.source_index import SourceIndex
from hopline.etl.sources.tables import SKIPPED
from hopline.fingerprint import Fingerprints, compute_fingerprint
from hopline.schema.dates import add_days, format_days
from hopline.schema.splits import Partition, filter_calendar_days
from hopline.schema.tables import ATTRIBUTE_TABLES, REJECTS
from hopline.spark import format_ddl

log = logging.getLogger(__name__)

MAX_OVERFLOW_SHARE = 0.75  # A day with fewer rows than this share of the day before has only begun.


class Ingestion:
    """The stale partitions among some days of one source, and among the days that its index requires."""

    def __init__(self, lake: Lake, indexes: Mapping[str, SourceIndex], table: str, days: Collection[Partition]) -> None:
        index, self._indexes = indexes[table], indexes
        self._lake, self._index, self._requested_days = lake, index, set(days)
        self._days = {*days, *index.required_days, *_find_overflow_days(index, days)}
        self.source_table = index.source_table
        if lost_days := (lake.get_snapshot(self.source_table.table).expired_days & self._days) - index.days.keys():
            log.warning(
                "'hopline clean' has expired %s (%s), and no file has those rows",
                self.source_table.table,
                format_days(lost_days),
            )
            self._days -= lost_days
        expected = index.compute_day_fingerprints(sorted(self._days))
        # A partition can be stale although its rows are not, if they have moved to other files.
        self.changed_days = sorted(lake.find_stale_partitions(self.source_table.table, expected))
        self.stale = {day: expected[day] for day in expected if day in self.changed_days or self._has_moved(day)}
        self._reject_scope = {"source": self.source_table.name}
        self._rejects = group_rejects_by_day(index, self._days)
        self.stale_rejects: Fingerprints = {}
        if not self.source_table.is_derived:  # the source's own table has its rejects
            expected = {
                day: compute_fingerprint(sorted(entry.serialize() for entry in entries)) if entries else ""
                for day, entries in self._rejects.items()
                if entries or day not in index.days or index.days[day].current_parts
            }
            self.stale_rejects = lake.find_stale_partitions(REJECTS, expected, self._reject_scope)

    def validate(self) -> None:
        """Raise `InputError` if a day has an unfinished file or too many rejects, or if attribute rows disagree."""
        for unfinished in self._index.unfinished_files.values():
            if any(day >= unfinished.first_day for day in self._requested_days):
                raise InputError(unfinished.error)
        validate_reject_shares(self._lake, self._index, self._requested_days)
        if not (self.stale and self.source_table.table in ATTRIBUTE_TABLES):
            return
        _validate_vector_sizes(self._index)
        keys = {part.key for content in self._stale_contents.values() for part in content.current_parts.values()}
        entries = [entry for entry in self._index.valid_statistics if entry.key in keys]
        rows = read_valid_rows(self._lake.spark, self._index, entries)
        vector_hashes = [F.xxhash64("vectors")] if self.source_table.vector_features else []
        versions = rows.select("id", "time", "categories", "numbers", *vector_hashes).distinct()
        if conflict := versions.groupBy("id", "time").count().where(F.col("count") > 1).first():
            raise InputError(
                f"sources.{self.source_table.name}: '{conflict.id}' has {conflict['count']} rows that disagree; "
                "keep one, or add a 'time' column that identifies the latest"
            )

    def write_rows(self) -> None:
        """Overwrite the stale partitions of the source's table, together with their manifests."""
        table, contents = self.source_table.table, self._stale_contents
        rows = PartitionRows(self._lake.spark, self._index, contents)
        manifest_ids = {day: content.manifest_id for day, content in contents.items() if content.manifest_id}
        for day, manifest_id in manifest_ids.items():
            save_manifest(self._lake.get_snapshot(table), manifest_id, rows.build_manifest(day))
        staged_days = rows.select_staged_days()
        frame = rows.build_frame({key for staged in staged_days for key in staged.keys})
        frame = join_clicks(self._lake.spark, self._indexes, table, contents, frame)
        files = [file for staged in staged_days for file in staged.move_files(self._lake.get_snapshot(table).uri)]
        self._lake.overwrite_partitions(
            table, frame, self.stale, manifest_ids=manifest_ids, min_row_counts=rows.min_row_counts, written_files=files
        )

    def count_written_rows(self) -> RowCounts:
        """Account for the rows of the partitions that `write_rows` has written."""
        days = self._days if self._index.is_versioned else self.stale
        return count_source_rows(self._index, self._lake.get_snapshot(self.source_table.table), days)

    def write_rejects(self) -> Counter[str]:
        """Overwrite this source's rows in the stale partitions of `rejects`, and return their number by reason."""
        rejects = [entry for day in self.stale_rejects for entry in self._rejects[day]]
        files = sorted({entry.file for entry in rejects})
        rows = read_validated_rows(self._lake.spark, self._index, files).where(F.col("reason") != SKIPPED)

        reject_days = assign_reject_days(self._index)
        day_by_file = F.create_map(*(F.lit(value) for file in files for value in (file, reject_days[file])))
        day = F.coalesce("date", F.try_element_at(day_by_file.cast("map<string, int>"), F.col("part")))
        rows = rows.select(day.alias("date"), F.col("part").alias("file"), "reason", "row")
        rows = rows.where(F.col("date").isin(list(self.stale_rejects)))
        if retaining_days := [day for day in self.stale_rejects if self._retains_rows(day)]:
            stored = self._lake.read_partitions(REJECTS, retaining_days, f"{format_ddl(rows)}, source string")
            is_retained = (F.col("source") == self.source_table.name) & ~F.col("file").isin(
                list(self._index.file_fingerprints)
            )
            # A file that was only renamed or merged is no longer listed either, but its rejects are among `rows`.
            retained = stored.where(is_retained).join(rows, ["date", "reason", "row"], "left_anti")
            rows = rows.union(retained.select(rows.columns))
        self._lake.overwrite_partitions(REJECTS, rows, self.stale_rejects, self._reject_scope)
        return count_rejects_by_reason(rejects)

    @property
    def _stale_contents(self) -> dict[Partition, DayContent]:
        return {day: self._index.days[day] for day in self.stale if day in self._index.days}

    def _has_moved(self, day: Partition) -> bool:
        snapshot, content = self._lake.get_snapshot(self.source_table.table), self._index.days.get(day)
        is_record = snapshot.uri == self._index.stored_table_uri  # An isolated copy retains nothing of its own.
        return is_record and content is not None and content.manifest_id != snapshot.manifest_ids.get(day)

    def _retains_rows(self, day: Partition) -> bool:
        return day in self._index.days and bool(self._index.days[day].retained_parts)


def build_source_rows(
    spark: SparkSession, indexes: Mapping[str, SourceIndex], table: str, days: Collection[Partition]
) -> DataFrame:
    """Return the rows that an ingestion would write to `days` of `table`."""
    rows = PartitionRows(spark, indexes[table], {day: indexes[table].days[day] for day in days})
    return join_clicks(spark, indexes, table, days, rows.build_frame())


def _validate_vector_sizes(index: SourceIndex) -> None:
    """Raise `InputError` if the vectors of one feature have different sizes in two files."""
    for feature_index, name in enumerate(index.source_table.vector_features):
        file_by_size = {entry.vector_sizes[feature_index]: entry.file for entry in index.valid_statistics}
        sizes = [f"{size:,} values in {file}" for size, file in sorted(file_by_size.items()) if size]
        if len(sizes) > 1:
            raise InputError(
                f"sources.{index.source_table.name}: the vectors in '{name}' have {sizes[0]}, but {sizes[-1]}; "
                "all files must have vectors of one size"
            )


def _find_overflow_days(index: SourceIndex, days: Collection[Partition]) -> list[int]:
    """Return the day after `days` if a file ends early in it, since that file may be gone when the day is due."""
    if not (last_day := max(filter_calendar_days(days), default=None)):
        return []
    next_day = add_days(last_day, 1)
    files_by_day = {
        day: {entry.file for entry in index.valid_statistics if entry.day == day} for day in (last_day, next_day)
    }
    is_partial = 0 < index.row_counts[next_day] < MAX_OVERFLOW_SHARE * index.row_counts[last_day]
    is_usable = not has_too_many_rejects(index, next_day)
    return [next_day] if is_partial and is_usable and files_by_day[last_day] & files_by_day[next_day] else []
