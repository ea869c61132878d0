"""Read the configured columns of a source's files as DataFrames. Each Spark task reads its own files with Arrow."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from hopline.config.source import DecimalMark, FileFormat, Source, normalize_column_name
from hopline.etl.sources.catalog import read_table_partitions
from hopline.etl.sources.csv_reader import detect_csv_layout
from hopline.etl.sources.fields import is_column_selected, list_fields, select_fields
from hopline.etl.sources.file_layout import UNPARSED_COLUMN, FileLayout, UnreadableFileError, report_read_errors
from hopline.etl.sources.file_tasks import FILE_COLUMN, FileScan, scan_files, split_files
from hopline.etl.sources.float_ids import restore_integer_ids
from hopline.etl.sources.json_reader import StructureMerger, build_json_layout, detect_structure
from hopline.etl.sources.listing import NULL_PARTITION, SourceListing
from hopline.etl.sources.parquet_reader import detect_parquet_layout


@dataclass(frozen=True)
class RawRows:
    """The unvalidated rows of source files that share one schema and decimal mark."""

    frame: DataFrame
    columns: list[str]  # the source columns in `frame`; a nested field is a column that has its whole name
    file_columns: list[str]  # all the columns and fields of `example_file`
    example_file: str  # one of the files, for error messages
    format: FileFormat
    decimal_mark: DecimalMark | None  # for numbers that are stored as text; None if unknown

    @property
    def source_file(self) -> Column:
        """The file or table partition of each row, spelled as in the listing."""
        return F.col(FILE_COLUMN)

    @property
    def unparsed(self) -> Column:
        """The text of a malformed row, and null for other rows."""
        return F.col(UNPARSED_COLUMN)

    @property
    def is_text(self) -> bool:
        return self.format in ("csv", "json")


def read_source_files(
    spark: SparkSession,
    source: Source,
    listing: SourceListing,
    files: Sequence[str],
    names: Collection[str] | None,
    numeric_columns: Collection[str] = (),
    optional_keys: Collection[str] = (),
) -> Iterator[RawRows]:
    """Yield the rows of `files`, as one `RawRows` per distinct schema and decimal mark. Empty files yield nothing.

    Args:
        spark: The session.
        source: The settings that say how the files are written.
        listing: The listing that has `files`.
        files: The files, or the partitions of a table.
        names: The normalized names of the columns and nested fields to read, or None for all.
        numeric_columns: The normalized names of the columns from which a CSV file's decimal mark is inferred.
        optional_keys: The normalized names that are null columns if no row of JSON Lines has them.
    """

    def select_rows(frame: DataFrame, file: str, file_columns: list[str], decimal_mark: DecimalMark | None) -> RawRows:
        schema = frame.drop(FILE_COLUMN, UNPARSED_COLUMN).schema
        columns = select_fields(schema, names, source.id_columns)
        if listing.format == "json":
            absent_keys = sorted({*optional_keys} - {*map(normalize_column_name, columns)})
            columns |= dict.fromkeys(absent_keys, F.lit(None).cast("string"))
        unparsed = F.col(UNPARSED_COLUMN) if listing.format in ("csv", "json") else F.lit(None).cast("string")
        frame = frame.select(
            *(column.alias(name) for name, column in columns.items()), FILE_COLUMN, unparsed.alias(UNPARSED_COLUMN)
        )
        file_columns = list(dict.fromkeys([*file_columns, *list_fields(schema)]))
        return RawRows(frame, list(columns), file_columns, file, listing.format, decimal_mark)

    if listing.format == "delta":
        frame = read_table_partitions(spark, listing, files)
        yield select_rows(frame, listing.root, listing.table_columns, source.decimal)
        return
    groups = defaultdict(list)
    for file, layout in _detect_layouts(spark, source, listing, files, names, numeric_columns).items():
        scan = _plan_scan(file, restore_integer_ids(layout, source), listing, names)
        has_other_columns = len(scan.schema) < len(layout.schema)
        groups[scan.schema, tuple(scan.constants), layout.decimal_mark, has_other_columns].append(scan)
    for scans in groups.values():
        file, layout = scans[0].file, scans[0].layout
        frame = scan_files(spark, listing, scans)
        yield select_rows(frame, file, layout.schema.names, layout.decimal_mark)


def detect_layout(
    file: str, file_format: FileFormat, source: Source, numeric_columns: Collection[str] = ()
) -> FileLayout | None:
    """Return the layout of a CSV or Parquet file, or None if the file is empty."""
    with report_read_errors(file):
        if file_format == "csv":
            return detect_csv_layout(file, source, numeric_columns)
        return detect_parquet_layout(file, source.decimal)


def _detect_layouts(
    spark: SparkSession,
    source: Source,
    listing: SourceListing,
    files: Sequence[str],
    names: Collection[str] | None,
    numeric_columns: Collection[str],
) -> dict[str, FileLayout]:
    """Return the layout of each file that is not empty. Any line of JSON can add a key, so Spark tasks scan them."""
    if listing.format != "json":
        layouts = {file: detect_layout(file, listing.format, source, numeric_columns) for file in files}
        return {file: layout for file, layout in layouts.items() if layout}
    merger, tasks = StructureMerger(names), split_files(spark, listing, files)
    detect = partial(detect_structure, encoding=source.encoding, merger=merger)
    results = spark.sparkContext.parallelize(tasks, len(tasks)).flatMap(iter).map(lambda split: (split, detect(split)))
    structures = defaultdict(list)
    for split, structure in results.collect():
        if structure is not None:
            structures[split.file].append(structure)
    if invalid_files := [file for file in structures if not any(structures[file])]:
        raise UnreadableFileError(
            f"{invalid_files[0]} cannot be read: it is not JSON Lines, with whole objects on a line"
        )
    merged = merger.merge(structure for file in structures for structure in structures[file])
    # All files share one layout, but for the keys that a file has only in the names of its directories.
    return {
        file: build_json_layout(merged, source, _parse_directories(file, listing).keys() - merger.merge(own).keys())
        for file, own in structures.items()
    }


def _plan_scan(file: str, layout: FileLayout, listing: SourceListing, names: Collection[str] | None) -> FileScan:
    """Choose the columns of `file`, and of its directories, that contain `names`. The file's take precedence."""
    fields = [field for field in layout.schema if is_column_selected(field.name, names)] or [layout.schema[0]]
    name_counts = Counter(normalize_column_name(field.name) for field in fields)
    if duplicate_names := [name for name, count in name_counts.items() if count > 1]:
        advice = "a key is spelled in two letter cases; choose one" if listing.format == "json" else "rename one"
        raise UnreadableFileError(f"{file} cannot be read: it has two columns named '{min(duplicate_names)}'; {advice}")
    constants = {
        name: value
        for name, value in _parse_directories(file, listing).items()
        if is_column_selected(name, names) and normalize_column_name(name) not in name_counts
    }
    return FileScan(file, layout, pa.schema(fields), constants)


def _parse_directories(file: str, listing: SourceListing) -> dict[str, str | None]:
    """Return the value of each `name=value` directory between the listing's root and `file`."""
    directories = (name.partition("=") for name in PurePosixPath(file.removeprefix(listing.root)).parent.parts)
    return {
        unquote(name): None if value in ("", NULL_PARTITION) else unquote(value)
        for name, separator, value in directories
        if name and separator
    }
