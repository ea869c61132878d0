"""Assign a source's rejected rows to partitions of `rejects`, and enforce `max_reject_share`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from operator import attrgetter
from typing import Any

from pyspark.sql import functions as F

from hopline.errors import InputError
from hopline.etl.delta.lake import Lake
from hopline.etl.ingestion.rows import read_validated_rows
from hopline.etl.ingestion.source_index import FileDayStatistics, SourceIndex
from hopline.etl.parsing.timestamps import is_hour_format_ambiguous
from hopline.etl.sources.tables import SKIPPED, SourceTable
from hopline.schema.splits import Partition, Split


def assign_reject_days(index: SourceIndex) -> dict[str, Partition]:
    """Return, by file, the partition for its rows whose time cannot be parsed: the first one that the file contains."""
    return {
        file: min((entry.day for entry in entries if entry.day is not None), default=Split.UNDATED)
        for file, entries in _group_by(index.statistics, attrgetter("file")).items()
    }


def group_rejects_by_day(index: SourceIndex, days: Collection[Partition]) -> dict[Partition, list[FileDayStatistics]]:
    """Return the rejects of `days`, and of the days that `assign_reject_days` gives to the files involved."""
    reject_days = assign_reject_days(index)
    files = {entry.file for entry in index.statistics if entry.day in days or entry.day is None}
    rejects: dict[Partition, list[FileDayStatistics]] = {
        day: [] for day in (*days, *map(reject_days.__getitem__, files))
    }
    for entry in index.statistics:
        day = reject_days[entry.file] if entry.day is None else entry.day
        if entry.reason and day in rejects:
            rejects[day].append(entry)
    return rejects


def count_rejects_by_reason(statistics: Iterable[FileDayStatistics]) -> Counter[str]:
    row_counts: Counter[str] = Counter()
    for entry in statistics:
        if entry.reason:
            row_counts[entry.reason] += entry.row_count
    return row_counts


def list_files_with_invalid_times(source_table: SourceTable, statistics: Iterable[FileDayStatistics]) -> list[str]:
    """Return the files in which more than `max_reject_share` of the rows have a time that cannot be parsed."""
    entries_by_file = _group_by((entry for entry in statistics if entry.reason != SKIPPED), attrgetter("file"))
    return [
        file
        for file, entries in entries_by_file.items()
        if _exceeds_reject_share(source_table, [entry for entry in entries if entry.day is None], entries)
    ]


def validate_timestamps(lake: Lake, index: SourceIndex) -> None:
    """Reject a source whose times are ambiguous, or in which a file has too many times that cannot be parsed.

    Such a row may belong to any day, so this check applies to every job, whichever days it builds.
    """
    for file, entries in _group_by(index.statistics, attrgetter("file")).items():
        _check_reject_share(lake, index, file, [entry for entry in entries if entry.day is None], entries)
    hourly_files = {entry.day: entry.file for entry in index.valid_statistics if entry.has_hours and entry.day}
    if hourly_files and all(map(is_hour_format_ambiguous, hourly_files)):
        raise InputError(
            f"sources.{index.source_table.name}: the times in {min(hourly_files.values())} could be hours or dates; "
            "set time_format, such as yyMMddHH, yyyyMMdd or ddMMyyyy"
        )


def has_too_many_rejects(index: SourceIndex, day: Partition) -> bool:
    entries = [entry for entry in index.statistics if entry.day == day]
    return _exceeds_reject_share(index.source_table, [entry for entry in entries if entry.reason], entries)


def validate_reject_shares(lake: Lake, index: SourceIndex, days: Collection[Partition]) -> None:
    """Reject a source in which one of `days` has too many rejected rows."""
    for day, entries in _group_by(index.statistics, attrgetter("day")).items():
        if day in days:
            scope = "the source" if day == Split.UNDATED else f"day {day}"
            _check_reject_share(lake, index, scope, [entry for entry in entries if entry.reason], entries)


def _exceeds_reject_share(
    source_table: SourceTable, rejects: list[FileDayStatistics], entries: list[FileDayStatistics]
) -> bool:
    return _count_rows(rejects) > source_table.source.max_reject_share * _count_rows(entries)


def _count_rows(statistics: Iterable[FileDayStatistics]) -> int:
    return sum(entry.row_count for entry in statistics)


def _check_reject_share(
    lake: Lake, index: SourceIndex, scope: str, rejects: list[FileDayStatistics], entries: list[FileDayStatistics]
) -> None:
    if not _exceeds_reject_share(index.source_table, rejects, entries):
        return
    reject_count, row_count = _count_rows(rejects), _count_rows(entries)
    max_share = index.source_table.source.max_reject_share
    largest = max(rejects, key=attrgetter("row_count"))
    rows = read_validated_rows(lake.spark, index, [largest.file])
    is_example = (F.col("reason") == F.lit(largest.reason)) & F.col("date").eqNullSafe(F.lit(largest.day))
    example = rows.where(is_example).select("row").first()
    raise InputError(
        f"sources.{index.source_table.name}: {reject_count:,} of the {row_count:,} rows of {scope} cannot be used, "
        f"which is more than max_reject_share ({max_share:g}), so nothing was written.\n"
        f"  Most often: {largest.reason}\n"
        f"  For example, in {largest.file}: {example.row[:300] if example else ''}"
    )


def _group_by(
    statistics: Iterable[FileDayStatistics], get_key: Callable[[FileDayStatistics], Any]
) -> dict[Any, list[FileDayStatistics]]:
    groups = defaultdict(list)
    for entry in statistics:
        groups[get_key(entry)].append(entry)
    return groups
