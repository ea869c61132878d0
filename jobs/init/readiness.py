"""Check, without writing any table, whether an inferred configuration can be trained."""

from collections.abc import Iterator

import pyarrow as pa
from pyspark.sql import functions as F

from hopline.errors import InputError
from hopline.etl.ingestion.id_overlap import validate_id_overlap
from hopline.etl.ingestion.ingest import build_source_rows
from hopline.jobs.pipeline.build import plan_sample_input_steps
from hopline.jobs.pipeline.context import PipelineContext
from hopline.schema import dates
from hopline.schema.tables import EVENTS, LOG_TABLES

MAX_COMPARED_DAY_COUNT = 28
MAX_COMPARED_ID_COUNT = 1_000_000


def validate_source_ids(context: PipelineContext) -> None:
    """Raise `InputError` if the ids of a source match none in the last days of the logs."""

    def read_ids(table: str, column: str) -> Iterator[pa.Array]:
        days = sorted(context.source_indexes[table].days)
        is_log = table in LOG_TABLES
        rows = build_source_rows(
            context.lake.spark, context.source_indexes, table, days[-MAX_COMPARED_DAY_COUNT:] if is_log else days
        )
        ids = rows.select(column).distinct()
        yield (ids.limit(MAX_COMPARED_ID_COUNT) if is_log else ids).toArrow()[column].combine_chunks()

    validate_id_overlap(context.source_indexes, read_ids)


def validate_training_inputs(context: PipelineContext, last_day: int | None) -> None:
    """Raise the `InputError` that training up to `last_day` would raise about its sources or its labels."""
    plan = context.plan
    split = plan.create_split(last_day)
    days = plan.list_training_partitions(split, ())
    plan_sample_input_steps(context, plan.build_sample_spec(context.config.samples), days)
    if plan.request_table == EVENTS:
        return
    index = context.source_indexes[plan.request_table]
    source_days = [day for day in index.days if day in days or not plan.is_dated]
    rows = build_source_rows(context.lake.spark, context.source_indexes, plan.request_table, source_days)
    labels = rows.select("date", "label").where(F.col("label").isNotNull()).distinct().collect()
    periods = [split.train, split.valid] if plan.is_dated else [source_days]
    for period in periods:
        if len({row.label for row in labels if row.date in period}) < 2:
            scope = f" on {dates.format_days(period)}" if plan.is_dated else ""
            raise InputError(f"sources.{plan.request_table} does not have both clicked and unclicked rows{scope}")
