"""Divide files among Spark tasks, and run the reader of their format in each task."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from math import ceil
from typing import NamedTuple

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from hopline.etl.sources.file_layout import (
    UNPARSED_COLUMN,
    FileLayout,
    FileSplit,
    UnreadableFileError,
    report_read_errors,
)
from hopline.etl.sources.listing import SourceListing
from hopline.spark import ArrowFrame, build_array_literal, compute_task_count

FILE_COLUMN = "_hopline_file"
MIN_TASK_BYTES = 4 << 20
MAX_TASK_BYTES = 128 << 20


class FileScan(NamedTuple):
    file: str
    layout: FileLayout
    schema: pa.Schema  # the columns to read
    constants: Mapping[str, str | None]  # the columns to add


def split_files(spark: SparkSession, listing: SourceListing, files: Sequence[str]) -> list[list[FileSplit]]:
    """Return the splits of each task. The tasks have about equal numbers of bytes, and keep the order of `files`."""
    total_bytes = sum(listing.file_sizes[file] for file in files)
    task_bytes = max(MIN_TASK_BYTES, ceil(total_bytes / compute_task_count(spark, total_bytes / MAX_TASK_BYTES)))
    tasks, offset = defaultdict(list), 0
    for file in files:
        byte_count = listing.file_sizes[file]
        split_count = max(1, round(byte_count / task_bytes))
        for split_index in range(split_count):
            midpoint = offset + byte_count * (split_index + 0.5) / split_count
            tasks[midpoint // task_bytes].append(FileSplit(file, byte_count, split_index, split_count))
        offset += byte_count
    return list(tasks.values())


def scan_files(spark: SparkSession, listing: SourceListing, scans: Sequence[FileScan]) -> DataFrame:
    """Return the rows of `scans`, which have the same columns, with `UNPARSED_COLUMN` and `FILE_COLUMN`."""
    files = [scan.file for scan in scans]
    tasks = split_files(spark, listing, files)
    text_fields = [(name, pa.string()) for name in (*scans[0].constants, UNPARSED_COLUMN)]
    schema = pa.schema([*scans[0].schema, *text_fields, (FILE_COLUMN, pa.int32())])
    task_indices = spark.range(len(tasks), numPartitions=len(tasks))
    # An RDD has an unknown size. Spark would otherwise estimate the rows by the range, and broadcast them.
    task_indices = task_indices.union(spark.createDataFrame(spark.sparkContext.emptyRDD(), task_indices.schema))
    spark_schema = from_arrow_schema(schema, prefer_timestamp_ntz=True)
    frame = ArrowFrame(task_indices, spark_schema, partial(_run_tasks, tasks, scans, schema)).to_spark()
    return frame.withColumn(FILE_COLUMN, build_array_literal(files)[F.col(FILE_COLUMN)])


@contextmanager
def translate_read_errors() -> Iterator[None]:
    """Raise the `UnreadableFileError` of a task, of which Spark reports only the traceback."""
    try:
        yield
    except (PySparkException, Py4JJavaError) as error:
        match = re.search(rf"^[\w.]*\.{UnreadableFileError.__name__}: (.*)", str(error), re.MULTILINE)
        raise UnreadableFileError(match[1]) if match else error from None


def _run_tasks(
    tasks: Sequence[Sequence[FileSplit]], scans: Sequence[FileScan], schema: pa.Schema, task_indices: Iterable[pa.Table]
) -> Iterator[pa.Table]:
    file_indices = {scan.file: index for index, scan in enumerate(scans)}
    for split in (split for table in task_indices for index in table["id"].to_pylist() for split in tasks[index]):
        scan = scans[file_indices[split.file]]
        constants = {**scan.constants, UNPARSED_COLUMN: None, FILE_COLUMN: file_indices[split.file]}
        with report_read_errors(split.file):
            for table in scan.layout.read(split, scan.schema):
                columns = dict(zip(table.column_names, table.columns, strict=True))
                for name in constants.keys() - columns.keys():
                    columns[name] = pa.repeat(pa.scalar(constants[name], schema.field(name).type), len(table))
                yield pa.table(columns, schema)
