"""Extract the `title` role of an attribute source, which names nodes in reports and is not a model input.

Titles have tables of their own, so that a changed title makes no attribute version, sample or model stale. All the
titles of a file are stored in the partition of the file's last day.
"""

import json
from collections import defaultdict
from collections.abc import Collection
from functools import reduce
from operator import or_

from deltalake import DeltaTable
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from hopline.config.source import normalize_column_name
from hopline.etl.delta.lake import create_empty_frame
from hopline.etl.ingestion.rows import build_file_column
from hopline.etl.ingestion.source_index import SourceIndex
from hopline.etl.parsing.column_resolver import ColumnResolver
from hopline.etl.parsing.field_parser import FieldParser
from hopline.etl.sources.csv_dialect import detect_csv_dialect, read_file_head
from hopline.etl.sources.readers import RawRows, read_parquet_schema, read_source_files
from hopline.etl.sources.tables import SourceTable
from hopline.fingerprint import Fingerprints, compute_fingerprint
from hopline.schema.splits import Partition
from hopline.schema.tables import ATTRIBUTE_TABLES
from hopline.spark import build_key_column

TITLE_ROLE = "title"
SCHEMA = "date int, key bigint, time timestamp, title string"
MAX_TITLE_LENGTH = 100  # in characters, including the ellipsis of a truncated title


def compute_title_fingerprints(index: SourceIndex) -> Fingerprints:
    """Return the fingerprint of each partition that has titles. The result is empty if the source has no title."""
    partition_by_file = _assign_partitions(index)
    if not (partition_by_file and _has_title_column(index, max(partition_by_file))):
        return {}
    file_fingerprints = defaultdict(list)
    for file, partition in partition_by_file.items():
        file_fingerprints[partition].append(index.file_fingerprints[file])
    return {partition: compute_fingerprint(sorted(values)) for partition, values in file_fingerprints.items()}


def read_source_titles(spark: SparkSession, index: SourceIndex, partitions: Collection[Partition]) -> DataFrame:
    """Return rows with `SCHEMA`, which hold each node's latest non-blank title in each of `partitions`."""
    partition_by_file = {file: int(day) for file, day in _assign_partitions(index).items() if day in partitions}
    if not partition_by_file:
        return create_empty_frame(spark, SCHEMA)
    source_table = index.source_table
    raw_frames = read_source_files(
        spark, source_table.source, index.listing, sorted(partition_by_file), source_table.numeric_columns
    )
    rows = reduce(DataFrame.unionByName, [_parse_titles(source_table, raw) for raw in raw_frames])
    partition = F.from_json(F.lit(json.dumps(partition_by_file)), "map<string, int>")[build_file_column(index)]
    latest = rows.groupBy(partition.alias("date"), "key").agg(F.max(F.struct("time", "title")).alias("latest"))
    return latest.select("date", "key", "latest.*")


def _assign_partitions(index: SourceIndex) -> dict[str, Partition]:
    """Return the last partition that each file has valid rows for."""
    entries = sorted((entry.day, entry.file) for entry in index.valid_statistics if entry.day is not None)
    return {file: day for day, file in entries}


def _has_title_column(index: SourceIndex, file: str) -> bool:
    """Return whether the role is mapped, or `file` has a column of its name. This needs no Spark session."""
    source = index.source_table.source
    if TITLE_ROLE in source.columns:
        return True
    match index.listing.format:
        case "csv":
            names = list(detect_csv_dialect(file, source, ()).header)
        case "parquet":
            names = read_parquet_schema(file).names
        case "delta":
            names = [column.name for column in DeltaTable(index.listing.root).schema().fields]
        case "json":  # A match that is not a top-level key only results in an empty table.
            names = read_file_head(file, source.encoding).split('"')
    return TITLE_ROLE in map(normalize_column_name, names)


def _parse_titles(source_table: SourceTable, raw: RawRows) -> DataFrame:
    """Return `part`, `key`, `time` and `title` for the rows that pass `where` and have a valid id, time and title."""
    resolver = ColumnResolver(raw)
    parser = FieldParser(source_table, raw, resolver)
    if where := source_table.source.where:
        parser.apply_row_filter(where)
    node_type = ATTRIBUTE_TABLES[source_table.table]
    text = F.regexp_replace(resolver.get_text(parser.find_role_column(TITLE_ROLE)), r"\s+", " ")
    truncated_text = F.concat(F.substring(text, 1, MAX_TITLE_LENGTH - 1), F.lit("…"))
    columns = {
        "part": raw.source_file,
        "key": build_key_column(node_type, parser.parse_required_id(node_type)),
        "time": parser.parse_time("time"),
        "title": F.when(F.length(text) > MAX_TITLE_LENGTH, truncated_text).otherwise(text),
    }
    conditions = [raw.unparsed.isNotNull(), raw.is_filler, *(rule.condition for rule in parser.reject_rules)]
    is_valid = text.isNotNull() & ~reduce(or_, conditions).eqNullSafe(True)
    return resolver.build_frame().where(is_valid).select(*(column.alias(name) for name, column in columns.items()))
