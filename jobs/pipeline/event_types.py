"""Read `events` with the code of each event's type, and report the types that do not match the settings."""

import logging
from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hopline.etl.delta.lake import Lake
from hopline.etl.sources.tables import TYPED_EVENT_SCHEMA
from hopline.jobs.pipeline.ingest_stage import read_source_table
from hopline.schema import dates
from hopline.schema.event_types import EVENT_TYPE, MAX_EVENT_TYPE_COUNT, EventTypes
from hopline.schema.splits import Partition
from hopline.schema.tables import EVENTS
from hopline.spark import build_event_type_column

log = logging.getLogger(__name__)

MAX_REPORTED_TYPE_COUNT = 5


def read_coded_table(
    lake: Lake, table: str, days: Sequence[Partition], event_types: EventTypes | None
) -> tuple[DataFrame, int]:
    """Return the result of `read_source_table`. With `event_types`, `events` has the codes in `EVENT_TYPE`."""
    rows, row_count = read_source_table(lake, table, days)
    if table == EVENTS and event_types:
        rows = lake.read_partitions(EVENTS, days, TYPED_EVENT_SCHEMA)
        rows = rows.withColumn(EVENT_TYPE, build_event_type_column(event_types))
    return rows, row_count


def warn_about_unmatched_types(
    lake: Lake, days: Sequence[int], event_types: EventTypes, positive_types: Sequence[str] | None
) -> None:
    """Log the most frequent unlisted types among the events of `days`, and any of `positive_types` that they lack."""
    counts = lake.read_partitions(EVENTS, days, TYPED_EVENT_SCHEMA).groupBy(EVENT_TYPE).count()
    is_listed = F.coalesce(F.col(EVENT_TYPE).isin(*event_types.names), F.lit(False))
    ranked = counts.orderBy(is_listed.desc(), F.desc("count"), EVENT_TYPE)
    row_counts: dict[str | None, int] = dict(ranked.take(MAX_EVENT_TYPE_COUNT + MAX_REPORTED_TYPE_COUNT))
    if unlisted_names := [name for name in row_counts if name not in event_types.names]:
        listed_count = sum(row_counts.get(name, 0) for name in event_types.names)
        examples = [
            f"{repr(name[:50]) if name else 'no type'} ({row_counts[name]:,})"
            for name in unlisted_names[:MAX_REPORTED_TYPE_COUNT]
        ]
        log.warning(
            "sources.events.event_weights does not list the type of %s events (%s), so they have the weight 1: %s",
            f"{lake.get_snapshot(EVENTS).count_rows(days) - listed_count:,}",
            dates.format_days(days),
            ", ".join(examples),
        )
    if row_counts and (absent_names := [name for name in positive_types or () if name not in row_counts]):
        log.warning(
            "samples.positive_types: no event (%s) has the type %s",
            dates.format_days(days),
            " or ".join(map(repr, absent_names)),
        )
