"""Read and validate the files of an indexed source on Spark."""

from collections.abc import Collection, Iterable, Sequence
from functools import reduce

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from hopline.etl.delta.lake import create_empty_frame
from hopline.etl.ingestion.day_content import FILE_KEY
from hopline.etl.ingestion.source_index import FileDayStatistics, SourceIndex
from hopline.etl.parsing.column_alternatives import merge_alternative_columns
from hopline.etl.parsing.validation import AUDIT_COLUMNS, validate_rows
from hopline.etl.sources.readers import RawRows, read_source_files
from hopline.etl.sources.tables import EVENT_KEY, SourceTable


def read_raw_rows(spark: SparkSession, index: SourceIndex, files: Sequence[str]) -> Iterable[RawRows]:
    """Return the configured columns of `files`.

    JSON omits null keys, so a key may be absent once earlier files have shown that its name is not misspelled.
    """
    if not files:
        return []
    source_table = index.source_table
    source, names = source_table.source, source_table.named_columns
    optional_keys = source_table.explicit_columns if index.has_verified_names else ()
    groups = read_source_files(spark, source, index.listing, files, names, source_table.numeric_columns, optional_keys)
    return (merge_alternative_columns(source_table, raw_rows) for raw_rows in groups)


def read_validated_rows(spark: SparkSession, index: SourceIndex, files: Sequence[str]) -> DataFrame:
    """Return every row of `files`, valid or not, with the columns that `validate_rows` returns."""
    source_table = index.source_table
    if frames := [
        validate_rows(source_table, raw_rows, index.has_text_lists) for raw_rows in read_raw_rows(spark, index, files)
    ]:
        return reduce(DataFrame.unionByName, frames)
    return create_empty_frame(spark, ", ".join([source_table.schema, *map(" ".join, AUDIT_COLUMNS.items())]))


def read_valid_rows(spark: SparkSession, index: SourceIndex, entries: Sequence[FileDayStatistics]) -> DataFrame:
    """Return the rows that the valid statistics `entries` describe, with the table's columns and both keys."""
    files, keys = {entry.file for entry in entries}, {entry.key for entry in entries}
    rows = read_validated_rows(spark, index, sorted(files)).withColumn(FILE_KEY, build_file_key())
    other_entries = [
        entry for entry in index.all_statistics if entry.file in files and (entry.reason or entry.key not in keys)
    ]
    if other_entries:  # Without this filter, Spark does not evaluate the row checks a second time.
        days = {int(entry.day or 0) for entry in entries}
        other_keys = [entry.key for entry in other_entries if not entry.reason and entry.day in days]
        rows = rows.where(F.col("reason").isNull() & F.col("date").isin(list(days)) & ~F.col(FILE_KEY).isin(other_keys))
    return rows.select(*index.source_table.columns, FILE_KEY, EVENT_KEY)


def build_file_key() -> Column:
    """Return the key of each validated row's file and day. The shift leaves room to increment it."""
    return F.shiftright(F.xxhash64("part", "date"), 1)


def build_row_hash(source_table: SourceTable, ignored_columns: Collection[str] = ()) -> Column:
    """Return the hash of a valid row. xxhash64 skips nulls, so the null flags are hashed too."""
    columns = [column for column in source_table.columns if column not in ignored_columns]
    return F.xxhash64(*columns, *(F.col(column).isNull() for column in columns), EVENT_KEY)
