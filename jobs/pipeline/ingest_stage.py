"""The steps that write the stale days of the source tables, and their rejects."""

import logging
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame

from hopline.etl.delta.lake import Lake
from hopline.etl.ingestion.id_overlap import MAX_COMPARED_LOG_ROWS, validate_id_overlap
from hopline.etl.ingestion.ingest import Ingestion
from hopline.etl.sources.tables import TABLE_SCHEMAS
from hopline.jobs.pipeline.build_report import BuildReport, report_write
from hopline.jobs.pipeline.context import PipelineContext
from hopline.jobs.pipeline.scheduler import Step
from hopline.schema.splits import Partition, Split
from hopline.schema.tables import ATTRIBUTE_TABLES, CLICKS, LOG_TABLES, REJECTS
from hopline.storage.data_files import read_files

log = logging.getLogger(__name__)


def plan_ingest_steps(
    context: PipelineContext, days_by_table: Mapping[str, Collection[Partition]]
) -> list[Step[BuildReport]]:
    """Return the steps for the stale partitions. Every source is validated here, before any is written."""
    lake = context.lake
    joined_tables = [table for table in days_by_table if context.source_indexes[table].source_table.clicks]
    if joined_tables:  # The lake must retain the clicks that it is joined with.
        click_days = {day for table in (CLICKS, *joined_tables) for day in days_by_table.get(table, ())}
        days_by_table = {**days_by_table, CLICKS: click_days}
    ingestions = [Ingestion(lake, context.source_indexes, table, days) for table, days in days_by_table.items()]
    for ingestion in ingestions:
        ingestion.validate()
    steps = [
        Step(ingestion.source_table.table, (), partial(_write_source_table, ingestion))
        for ingestion in ingestions
        if ingestion.stale
    ]
    # All sources share `rejects`, so one step writes it for each in turn.
    if ingestions_with_rejects := [ingestion for ingestion in ingestions if ingestion.stale_rejects]:
        steps.append(Step(REJECTS, (), partial(_write_rejects, ingestions_with_rejects)))
    return steps


def list_attribute_days(context: PipelineContext, days: Sequence[Partition]) -> dict[str, Sequence[Partition]]:
    """Return, by attribute table, every partition up to the last of `days`, even one that the source no longer has."""
    last_day = max(days, default=Split.UNDATED)
    days_by_table: dict[str, Sequence[Partition]] = {}
    for table, index in context.source_indexes.items():
        if table in ATTRIBUTE_TABLES:
            partitions = {Split.UNDATED, *index.partitions, *context.lake.get_snapshot(table).files_by_day}
            days_by_table[table] = sorted(partition for partition in partitions if partition <= last_day)
    return days_by_table


def read_source_table(lake: Lake, table: str, days: Sequence[Partition]) -> tuple[DataFrame, int]:
    """Return the ingested rows of `days`, and their number."""
    return lake.read_partitions(table, days, TABLE_SCHEMAS[table]), lake.get_snapshot(table).count_rows(days)


def validate_stored_ids(context: PipelineContext) -> None:
    """Raise `InputError` if the ingested ids of a source match none in the newest rows of the logs."""

    def read_ids(table: str, column: str) -> Iterator[pa.Array]:
        snapshot, row_count = context.lake.get_snapshot(table), 0
        for file in snapshot.list_files(sorted(snapshot.files_by_day, reverse=True)):
            if table not in LOG_TABLES or row_count < MAX_COMPARED_LOG_ROWS:
                yield read_files([file], pa.schema([(column, pa.large_string())]))[column].combine_chunks()
            row_count += file.row_count

    validate_id_overlap(context.source_indexes, read_ids)


def _write_source_table(ingestion: Ingestion) -> BuildReport:
    start_time = time.monotonic()
    ingestion.write_rows()
    if not ingestion.source_table.is_derived:
        log.info("%s: %s", ingestion.source_table.name, ingestion.count_written_rows())
    days = ingestion.changed_days
    return report_write(ingestion.source_table.table, days, start_time) if days else BuildReport()


def _write_rejects(ingestions: Sequence[Ingestion]) -> BuildReport:
    rejected = {}
    for ingestion in ingestions:
        source_name, row_counts = ingestion.source_table.name, ingestion.write_rejects()
        for reason, row_count in row_counts.most_common():
            log.warning("%s: %s rows went to rejects: %s", source_name, f"{row_count:,}", reason)
        if row_counts:
            rejected[source_name] = row_counts.total()
    return BuildReport(rejected=rejected)
