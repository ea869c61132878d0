"""List and read the partitions of a Delta table, or of any table or view in the Spark session's catalog."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from hopline.config.source import CATALOG_SCHEME, Source
from hopline.errors import InputError
from hopline.etl.sources.fields import select_column
from hopline.etl.sources.file_tasks import FILE_COLUMN
from hopline.etl.sources.listing import (
    NULL_PARTITION,
    SUPPORTED_PARTITION_TYPES,
    SourceListing,
    list_delta_table,
    list_source,
)
from hopline.fingerprint import compute_fingerprint


def list_any_source(get_spark: Callable[[], SparkSession], source: Source, setting: str) -> SourceListing:
    """List files or a catalog table. Only the latter starts Spark. Error messages start with `setting`."""
    return _list_table(get_spark(), source.catalog_uri, setting) if source.catalog_uri else list_source(source, setting)


def _list_table(spark: SparkSession, uri: str, setting: str) -> SourceListing:
    """List the partitions of the table that `uri` names.

    The log of a Delta table on a mounted file system says which partitions have changed. Any other table is scanned.
    """
    name = uri.removeprefix(CATALOG_SCHEME)
    try:
        frame = spark.table(name)
        description = spark.sql("DESCRIBE TABLE EXTENDED IDENTIFIER(:name)", {"name": name}).collect()
        partition_names = [column.name for column in spark.catalog.listColumns(name) if column.isPartition]
    except AnalysisException as error:
        raise InputError(f"{setting}: cannot open {uri}: {str(error).partition(' SQLSTATE')[0]}") from None
    properties = {row.col_name: row.data_type for row in description}
    if properties.get("Provider") == "delta" and (location := properties.get("Location", "")).startswith("file:"):
        return list_delta_table(location, uri)

    columns = [name for name in partition_names if frame.schema[name].dataType.typeName() in SUPPORTED_PARTITION_TYPES]
    listing = SourceListing("delta", uri, {}, {}, time.time(), partition_columns=columns, table_columns=frame.columns)
    row_hash = F.xxhash64(F.struct(*map(select_column, frame.columns)).cast("string")).cast("decimal(38, 0)")
    partitions = frame.groupBy(_build_partition_uri(listing)).agg(F.count("*"), F.sum(row_hash)).collect()
    fingerprints = {row[0]: compute_fingerprint(row[1], str(row[2]), frame.schema.json()) for row in partitions}
    return replace(listing, file_fingerprints=fingerprints, file_sizes={row[0]: row[1] for row in partitions})


def read_table_partitions(spark: SparkSession, listing: SourceListing, partition_uris: Sequence[str]) -> DataFrame:
    """Return the rows of some partitions of the listed table, with the partition of each as `FILE_COLUMN`."""
    reader = spark.read if listing.delta_version is None else spark.read.option("versionAsOf", listing.delta_version)
    if listing.root.startswith(CATALOG_SCHEME):
        frame = reader.table(listing.root.removeprefix(CATALOG_SCHEME))
    else:
        frame = reader.format("delta").load(listing.root)
    return frame.withColumn(FILE_COLUMN, _build_partition_uri(listing)).where(F.col(FILE_COLUMN).isin(*partition_uris))


def _build_partition_uri(listing: SourceListing) -> Column:
    directories = []
    for name in listing.partition_columns:
        value = select_column(name).cast("string")
        directories.append(F.concat(F.lit(f"{name}="), F.when(value != "", value).otherwise(NULL_PARTITION)))
    return F.concat_ws("/", F.lit(listing.root), *directories)
