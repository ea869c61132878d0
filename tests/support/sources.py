"""A two-row event log, and helpers that read a source without writing any table."""

from datetime import UTC, datetime

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from hopline.etl.delta.lake import Lake
from hopline.etl.ingestion.indexer import index_new_files
from hopline.etl.ingestion.rejects import validate_timestamps
from hopline.etl.ingestion.rows import read_validated_rows
from hopline.etl.ingestion.source_index import SourceIndex
from hopline.etl.sources.catalog import list_any_source
from hopline.etl.sources.tables import list_source_tables

EVENTS_CSV = (
    "time,user,query,item\n2021-06-07 10:00:00,007,red shoe,12345678901234567890\n2021-06-08 00:00:00,7,été,b\n"
)
DAYS = [20210607, 20210608]
TIMES = [datetime(2021, 6, 7, 10, tzinfo=UTC), datetime(2021, 6, 8, tzinfo=UTC)]
ID_COLUMNS = {"user": ["007", "7"], "query": ["red shoe", "été"], "item": ["12345678901234567890", "b"]}
EXPECTED_EVENTS = list(zip(DAYS, [time.timestamp() for time in TIMES], *ID_COLUMNS.values(), strict=True))


def replace_times(first_time, second_time):
    """Return `EVENTS_CSV` with other text in its two time cells."""
    return EVENTS_CSV.replace("2021-06-07 10:00:00", first_time).replace("2021-06-08 00:00:00", second_time)


def open_source_rows(config, table):
    """Return a lazy DataFrame with the validated rows of every file of the source that fills `table`."""
    index = load_source_index(config, table)
    return read_validated_rows(Lake(config.lake, config.timezone).spark, index, list(index.file_fingerprints))


def read_events(project, timezone="UTC", **source):
    """Return sorted (date, epoch seconds, user, query, item) tuples, and assert that no row is rejected.

    `source` holds the settings of `sources.events`.
    """
    config = project.configure(timezone=timezone, sources={"events": source})
    lake = Lake(config.lake, config.timezone)
    index = index_new_files(lake.spark, load_source_index(config, "events"))
    validate_timestamps(lake, index)
    assert [statistics.reason for statistics in index.statistics if statistics.reason] == []
    rows = open_source_rows(config, "events").where("reason IS NULL")
    return sorted(map(tuple, rows.select("date", F.unix_micros("time") / 1e6, *ID_COLUMNS).collect()))


def read_indexed_rows(project, table, distinct=False, **source):
    """Index the source of `table`, which has the settings `source`, and return its valid and rejected rows."""
    config = project.configure(sources={table: source})
    spark = Lake(config.lake, config.timezone).spark
    index = index_new_files(spark, load_source_index(config, table))
    rows = read_validated_rows(spark, index, list(index.file_fingerprints))
    return (rows.distinct() if distinct else rows).collect()


def load_source_index(config, table):
    source_table = list_source_tables(config.sources)[table]
    listing = list_any_source(SparkSession.active, source_table.source, "path")
    return SourceIndex.load(config.lake, source_table, listing, config.timezone)


def ingest_days(project, *overrides, **settings):
    """Ingest `DAYS` with the configuration that `project.open` loads, and return the result."""
    return project.open(*overrides, **settings).ingest(DAYS[-1], first=DAYS[0])
