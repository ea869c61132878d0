"""Add a source's new and changed files to its index, in one pass on Spark."""

import logging
from contextlib import suppress
from dataclasses import replace

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from hopline.errors import InputError
from hopline.etl.ingestion.file_versions import summarize_files
from hopline.etl.ingestion.rejects import list_files_with_invalid_times
from hopline.etl.ingestion.row_summary import RowSummary, summarize_rows
from hopline.etl.ingestion.rows import read_validated_rows
from hopline.etl.ingestion.source_index import FileDayStatistics, SourceIndex, UnfinishedFile
from hopline.etl.ingestion.staging import open_shared_directory
from hopline.etl.ingestion.unfinished_files import infer_day_from_name, is_truncated, read_complete_lines
from hopline.etl.parsing.row_expansion import TEXT_LIST_REASON
from hopline.etl.sources.file_tasks import translate_read_errors
from hopline.etl.sources.tables import SKIPPED, SourceTable
from hopline.schema.splits import filter_calendar_days
from hopline.storage.filesystem import resolve_filesystem

log = logging.getLogger(__name__)

UNFINISHED_FILE_ADVICE = (
    "If the file is still being written, wait, or give it a name that starts with _ until it is done"
)

# The Spark errors that a source can cause, by a fragment of their message. The advice is formatted with its settings.
ADVICE_BY_SPARK_ERROR = {
    "[FAILED_READ_FILE": "a file of the table is damaged or missing, or its disk or store failed",
    "[CAST_": "'where' ({where}) fails on a row",
    "[DIVIDE_BY_ZERO": "'where' ({where}) fails on a row",
    "[INVALID_DATETIME_PATTERN": "time_format {time_format} is not a Spark time pattern",
    "[INCONSISTENT_BEHAVIOR": "time_format {time_format} is not a Spark time pattern",
}


def index_new_files(spark: SparkSession, index: SourceIndex, staging_directory: str | None = None) -> SourceIndex:
    """Read the unindexed files, and save and return the complete index.

    With a `staging_directory`, their valid rows are written there too, so that the caller can commit them.

    Raises:
        InputError: A file cannot be read, unless it is truncated and the first day that it can contain is known.
    """
    (statistics, staged_days), errors = _index_readable_files(spark, index, staging_directory)
    if any(entry.reason == TEXT_LIST_REASON for entry in statistics):
        return index_new_files(spark, replace(index, has_text_lists=True), staging_directory)
    statistics = index.all_statistics + statistics
    for file in list_files_with_invalid_times(index.source_table, statistics):
        if _has_only_a_cut_time(file, statistics) and is_truncated(file, index.listing):
            errors[file] = InputError(f"sources.{index.source_table.name}: the last row of {file} has no valid time")
    complete_statistics = [entry for entry in statistics if entry.file not in errors]
    unfinished_files = {}
    for file, error in errors.items():
        message = f"{str(error).rstrip('. ')}. {UNFINISHED_FILE_ADVICE}"
        if not (first_day := _estimate_first_day(spark, index, file, complete_statistics)):
            raise type(error)(message)
        unfinished_files[file] = UnfinishedFile(first_day, message)
        log.warning("%s is not complete, so only the days before %d can be built", file, first_day)
    index = replace(index, unindexed_files=[], all_statistics=complete_statistics, unfinished_files=unfinished_files)
    index = replace(index, has_verified_names=index.has_verified_names or bool(index.valid_statistics))
    index.save()
    return replace(index, staged_days=staged_days)


def _index_readable_files(
    spark: SparkSession, index: SourceIndex, staging_directory: str | None
) -> tuple[RowSummary, dict[str, InputError]]:
    """Return the summary of the new files, and the error of each truncated file that cannot be read."""
    try:
        return _summarize_files(spark, index, index.unindexed_files, staging_directory), {}
    except InputError:
        truncated_files = [file for file in index.unindexed_files if is_truncated(file, index.listing)]
        if not truncated_files:
            raise
    statistics = _summarize_files(spark, index, sorted({*index.unindexed_files} - {*truncated_files})).statistics
    errors = {}
    for file in truncated_files:
        try:
            statistics += _summarize_files(spark, index, [file]).statistics
        except InputError as error:
            errors[file] = error
    return RowSummary(statistics, {}), errors


def _has_only_a_cut_time(file: str, statistics: list[FileDayStatistics]) -> bool:
    entries = [entry for entry in statistics if entry.file == file and entry.day is None and entry.reason != SKIPPED]
    return sum(entry.row_count for entry in entries) == 1


def _estimate_first_day(
    spark: SparkSession, index: SourceIndex, file: str, statistics: list[FileDayStatistics]
) -> int | None:
    """Return the first day among a truncated file's complete rows, or else the day that its name implies."""
    if not filter_calendar_days(entry.day for entry in statistics if entry.day is not None):
        return None
    if index.listing.format != "parquet":
        # The executors must be able to read the copy, and the directories of its path may be columns.
        with open_shared_directory(index.lake_root) as directory, suppress(InputError):
            head_file = f"{directory}{file.removeprefix(index.listing.root)}.head"
            head = b"".join(read_complete_lines(file))
            resolve_filesystem(directory)[0].pipe_file(head_file, head)
            listing = replace(index.listing, root=directory, file_sizes={head_file: len(head)})
            summary = _summarize_files(spark, replace(index, listing=listing), [head_file])
            if days := [entry.day for entry in summary.statistics if entry.day]:
                return min(days)
    versions = summarize_files(statistics, {})
    return infer_day_from_name(file, {other: version.extent.median_day for other, version in versions.items()})


def _summarize_files(
    spark: SparkSession, index: SourceIndex, files: list[str], staging_directory: str | None = None
) -> RowSummary:
    try:
        with translate_read_errors():
            return summarize_rows(
                read_validated_rows(spark, index, files), index.source_table, files, staging_directory
            )
    except (PySparkException, Py4JJavaError) as error:
        raise _translate_spark_error(error, index.source_table) from None


def _translate_spark_error(error: Exception, source_table: SourceTable) -> Exception:
    """Return an `InputError` if the source caused the Spark error, and otherwise the error itself."""
    message, setting = str(error), f"sources.{source_table.name}"
    for line in message.splitlines():
        for fragment, advice in ADVICE_BY_SPARK_ERROR.items():
            if fragment in line:
                cause = line[line.index(fragment) :].partition(" SQLSTATE")[0]
                return InputError(f"{setting}: {advice.format_map(dict(source_table.source))}. {cause}")
    return error
