"""Build the Spark jobs for `samples`, for the clocks, for the negative pools and for the user affinities.

Spark only partitions the rows by user. `Flattener` then turns each partition into samples with NumPy.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from hopline.etl.samples.clocks import DayClock, estimate_clock
from hopline.etl.samples.flatten import Flattener
from hopline.etl.samples.negative_pools import fit_negative_pool
from hopline.features.affinity import count_affinities
from hopline.features.sample_spec import SampleSpec
from hopline.schema.columns import UNLABELED, get_age_column, get_event_type_column, get_sequence_column
from hopline.schema.dates import add_days, get_day_start_micros
from hopline.schema.event_types import EVENT_TYPE
from hopline.schema.keys import HISTORY_TYPES, PADDING
from hopline.spark import (
    ArrowFrame,
    build_key_column,
    build_tiebreak_column,
    compute_task_count,
    get_tiebreak_name,
    map_partitions,
    repartition_by_key_range,
)

ROWS_PER_TASK = 2_500_000
# The approximate numbers of one day's rows that its clock and its pool's weights are estimated from.
CLOCK_SAMPLE_ROW_COUNT = 200_000
POOL_SAMPLE_ROW_COUNT = 1_000_000
CLOCK_DDL = "day bigint, resolutions array<bigint>, skew bigint"
POOL_DDL = "date int, min_size bigint, key bigint, count bigint, weight bigint"
AFFINITY_DDL = "date int, user_key bigint, key bigint, events float, recent float"
FEATURE_COLUMN_TYPES = {"categories": "array<bigint>", "numbers": "array<double>"}


def build_sample_schema(spec: SampleSpec) -> str:
    """Return the schema of `samples` as a DDL string."""
    request_columns = {"date": "int", "request": "string", "user": "string", "time": "timestamp"}
    bigint_arrays = ["candidate", *map(get_sequence_column, HISTORY_TYPES), *spec.get_neighbor_columns(), "popularity"]
    int_arrays = ["label", *map(get_age_column, HISTORY_TYPES)]
    int_arrays += map(get_event_type_column, HISTORY_TYPES) if spec.event_types else ()
    columns = [
        *request_columns.items(),
        *((name, "array<bigint>") for name in bigint_arrays),
        *((name, "array<int>") for name in int_arrays),
        *((name, "bigint") for name in ("user_key", "context")),
        *((name, "array<float>") for name in spec.get_float_columns()),
        *((name, FEATURE_COLUMN_TYPES[name]) for name in spec.feature_columns),
    ]
    return ", ".join(f"`{name}` {data_type}" for name, data_type in columns)


def build_sample_rows(requests: DataFrame, events: DataFrame, flattener: Flattener, row_count: int) -> ArrowFrame:
    """Build the samples of the days of `flattener`.

    Args:
        requests: The impressions of those days, or their events if negatives are sampled.
        events: The events of those days and of their history windows. All events have the codes of any types.
        flattener: The settings and the other inputs of the samples.
        row_count: The approximate number of rows that the tasks read together, which sets the task count.
    """
    spec = flattener.spec
    candidates = _select_candidates(requests, spec)
    rows = candidates.unionByName(_select_history_events(events, spec), allowMissingColumns=True)
    schema = build_sample_schema(spec)
    if flattener.counters and flattener.counters.gathers_counters:
        schema += "".join(f", {name} array<float>" for name in spec.get_gathered_columns())
    return map_partitions(_repartition_by_user(rows, row_count), flattener.flatten_partition, schema)


def build_negative_distribution(events: DataFrame, spec: SampleSpec, row_counts: Mapping[int, int]) -> DataFrame:
    """Build the negative pool of each day. `row_counts` has the number of positive `events` by day."""

    def fit_day_pool(positives: pa.Table) -> pa.Table:
        pool = fit_negative_pool(positives.to_pandas())
        return pool.add_column(0, "date", positives["date"].take(np.zeros(len(pool), int)))

    requests = _select_candidates(events, spec).groupBy("date", "user_key", "time")
    request_hash = F.xxhash64("user_key", "time")
    positives = requests.agg(F.collect_set("candidate").alias("keys")).select(
        "date",
        F.size("keys").alias("size"),
        F.when(_is_sampled(request_hash, row_counts, POOL_SAMPLE_ROW_COUNT), request_hash)
        .otherwise(0)
        .alias("request"),
        F.explode("keys").alias("key"),
    )
    return positives.groupBy(positives.columns).count().groupBy("date").applyInArrow(fit_day_pool, POOL_DDL)


def select_positive_events(events: DataFrame, spec: SampleSpec) -> DataFrame:
    """Select the events that form requests when negatives are sampled."""
    return events.where(F.col(EVENT_TYPE).isin(spec.positive_codes)) if spec.positive_codes else events


def estimate_clocks(
    events: DataFrame, impressions: DataFrame | None, spec: SampleSpec, timezone: str, row_counts: Mapping[int, int]
) -> dict[int, DayClock]:
    """Estimate the clock of each day in `row_counts`, from the rows of that day and the events of the day before.

    Args:
        events: The events of those days and of their history windows.
        impressions: The impressions of those days, or None if no click can be logged before its impression.
        spec: The columns and settings of the samples.
        timezone: The time zone in which days start.
        row_counts: The number of requests' rows and events together, by day.
    """

    def estimate_day_clock(rows: pa.Table) -> pa.Table:
        day, is_event = rows["date"][0].as_py(), pc.field("label").is_null()
        day_start, day_end = (get_day_start_micros(add_days(day, offset), timezone) for offset in (0, 1))
        clock = estimate_clock(
            rows.filter(is_event).to_pandas(), rows.filter(~is_event).to_pandas(), day_start, day_end
        )
        return pa.table({"day": [day], "resolutions": [clock.resolutions], "skew": [clock.skew]})

    node = F.col(spec.settings.candidate)
    events = events.withColumn("label", F.lit(None).cast("int"))
    frames = [events.where(F.col("date").isin(*row_counts))]
    if impressions is not None:
        frames.append(impressions.where(node.isNotNull()).fillna(UNLABELED, "label"))
        if spec.settings.history_days:
            next_days = {add_days(day, -1): day for day in row_counts}
            frames.append(events.where(F.col("date").isin(*next_days)).withColumn("date", _map_date(next_days)))
    columns = [*_build_user_and_time_columns(), F.xxhash64("user", node).alias("pair")]
    is_sampled = F.col("user").isNotNull() & _is_sampled(F.xxhash64("user"), row_counts, CLOCK_SAMPLE_ROW_COUNT)
    rows = reduce(DataFrame.union, [frame.where(is_sampled).select("date", "label", *columns) for frame in frames])
    estimates = {row.day: row for row in rows.groupBy("date").applyInArrow(estimate_day_clock, CLOCK_DDL).collect()}
    return {
        day: DayClock(get_day_start_micros(day, timezone), *(estimates[day][1:] if day in estimates else ()))
        for day in row_counts
    }


def build_affinities(
    events: DataFrame, days: Sequence[int], spec: SampleSpec, timezone: str, row_count: int
) -> ArrowFrame:
    """Build the user affinities that a model needs to serve each of `days`.

    `events` covers the history windows of `days`, and has approximately `row_count` rows.
    """

    def count_partition_affinities(partition: pa.Table) -> Iterator[pa.Table]:
        for day in days:
            affinities = count_affinities(partition, spec.history_types, day, spec.settings, timezone)
            yield affinities.append_column("date", pa.array(np.full(len(affinities), day)))

    history_events = _repartition_by_user(_select_history_events(events, spec), row_count)
    return map_partitions(history_events, count_partition_affinities, AFFINITY_DDL)


def _repartition_by_user(frame: DataFrame, row_count: int) -> DataFrame:
    task_count = compute_task_count(frame.sparkSession, row_count / ROWS_PER_TASK)
    return repartition_by_key_range(frame, "user_key", task_count)


def _map_date(values_by_day: Mapping[int, int]) -> Column:
    """Return the value of each row's `date`, or null if it has none."""
    values = F.create_map(*(F.lit(value) for entry in values_by_day.items() for value in entry))
    return F.try_element_at(values, F.col("date"))


def _is_sampled(hashes: Column, row_counts: Mapping[int, int], sample_row_count: int) -> Column:
    """Return a condition that keeps at most about `sample_row_count` rows of each day in `row_counts`."""
    return hashes % _map_date({day: 1 + count // sample_row_count for day, count in row_counts.items()}) == 0


def _build_user_and_time_columns() -> list[Column]:
    return [build_key_column("user", F.col("user")).alias("user_key"), F.unix_micros("time").alias("time")]


def _select_history_events(events: DataFrame, spec: SampleSpec) -> DataFrame:
    """Select the user key and time of each event, any type code, and a node key and a tiebreak per history type."""
    keys = [build_key_column(node_type, F.col(node_type)).alias(node_type) for node_type in spec.history_types]
    tiebreaks = [
        build_tiebreak_column(F.col(node_type)).alias(get_tiebreak_name(node_type)) for node_type in spec.history_types
    ]
    codes = [F.col(EVENT_TYPE)] if spec.event_types else []
    return events.where(F.col("user").isNotNull()).select(*_build_user_and_time_columns(), *keys, *tiebreaks, *codes)


def _select_candidates(requests: DataFrame, spec: SampleSpec) -> DataFrame:
    """Select one row per candidate. A missing request id is derived from the user, the time and the context."""
    candidate_type = spec.settings.candidate
    request_id_columns = [F.col("user"), F.unix_micros("time")]
    context_key = F.lit(PADDING).cast("long")
    if spec.context:
        request_id_columns.append(F.col(spec.context))
        context_key = build_key_column(spec.context, F.col(spec.context))
    request_id = F.concat_ws("@", *request_id_columns)
    if spec.sampled_negatives:
        requests = select_positive_events(requests, spec)
        has_request_id = F.lit(False)
        label = F.lit(1)
    else:
        has_request_id = F.col("request").isNotNull()
        request_id = F.coalesce("request", request_id)
        label = F.coalesce("label", F.lit(UNLABELED))
    return requests.where(F.col("user").isNotNull() & F.col(candidate_type).isNotNull()).select(
        "date",
        *_build_user_and_time_columns(),
        "user",
        request_id.alias("request"),
        has_request_id.alias("has_request_id"),
        context_key.alias("context"),
        build_key_column(candidate_type, F.col(candidate_type)).alias("candidate"),
        label.alias("label"),
        *spec.feature_columns,
    )
