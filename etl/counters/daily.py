"""Aggregate each day's events, impressions and tickets, and sum the days into rollups."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from hopline.arrays import batch_by_size
from hopline.duckdb_session import open_task_database
from hopline.etl.counters import aggregates
from hopline.etl.counters.aggregates import MEASURES, AggregateReader, KeyRange, Kind, add_type_column
from hopline.etl.counters.spec import SUBDAY_WINDOW_SECONDS, AggregationSettings
from hopline.schema.dates import MICROS_PER_SECOND, SECONDS_PER_DAY, add_days, get_day_start_micros
from hopline.schema.event_types import EVENT_TYPE
from hopline.schema.keys import NodeType, combine_keys
from hopline.schema.tables import EVENTS, IMPRESSIONS, TICKETS
from hopline.spark import ArrowFrame, build_key_column, compute_task_count
from hopline.storage.data_files import DataFile

SHUFFLED_ROWS_PER_TASK = 500_000
IMPRESSIONS_PER_PASS = 2_000_000

# In the table `rows`, `user`, `candidate` and `context` are keys, and 0 means none. `period` changes at the start of
# each of `SUBDAY_WINDOW_SECONDS`, and `coarse_time` is the start of the day or of its last `samples.history_delay`.
# Each entry has the kind, the SQL of `owner` and `partner`, and the SQL of each measure.
Aggregation = tuple[Kind, str, str, Mapping[str, str]]
AGGREGATION_SQL = """
    SELECT date, {kind} AS kind, {owner} AS owner, {partner} AS partner, {columns}
    FROM rows WHERE {owner} <> 0 AND ({partner} <> 0 OR {partner_is_optional})
    GROUP BY date, {owner}, {partner}, coarse_time {period} {event_type}
"""
# A day counts in the first of its rows, which is visible whenever a later one is.
ACTIVE_DAYS_SQL = "(min(time) = min(min(time)) OVER (PARTITION BY date, {owner}, {partner}))::INTEGER"
# Rows of different event types can start at the same time.
TYPED_ACTIVE_DAYS_SQL = "(row_number() OVER (PARTITION BY date, {owner}, {partner} ORDER BY min(time), event_type) = 1)"
ROLLUP_SQL = f"""
    SELECT {{keys}}, any_value(id) AS id, min(first_time) AS first_time, max(last_time) AS last_time,
        {", ".join(f"sum({name})::BIGINT AS {name}" for name in MEASURES)}
    FROM rows GROUP BY {{keys}} ORDER BY {{keys}}
"""


def aggregate_days(sources: Mapping[str, tuple[DataFrame, int]], settings: AggregationSettings) -> ArrowFrame:
    """Return the aggregates of each day in `sources`, which has the rows of each log table and their number.

    With `settings.event_types`, the events have the codes of their types.
    """
    frames = [_select_keys(table, *source, settings.candidate) for table, source in sources.items()]
    rows = reduce(partial(DataFrame.unionByName, allowMissingColumns=True), frames)

    def aggregate_partition(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """A partition has rows of one source. Only impressions need no day of a user to be in one pass."""
        pending: list[pa.Table] = []
        for batch in map(pa.concat_tables, batch_by_size(filter(len, tables), IMPRESSIONS_PER_PASS, len)):
            pending.append(batch)
            if batch["source"][0].as_py() == IMPRESSIONS:
                yield _aggregate_rows(pending.pop(), settings)
        if pending:
            yield _aggregate_rows(pa.concat_tables(pending), settings)

    ddl = aggregates.TYPED_DDL if settings.event_types else aggregates.DDL
    return ArrowFrame.from_spark(rows).add_transform(aggregate_partition, ddl)


def sum_aggregates(
    spark: SparkSession, files_by_day: Mapping[int, Sequence[DataFile]], has_event_types: bool
) -> ArrowFrame:
    """Sum each list of files into a rollup that is dated by its key."""
    rollup_sql = ROLLUP_SQL.format(keys=", ".join(add_type_column(["kind", "owner", "partner"], has_event_types)))

    def sum_range(key_range: KeyRange) -> Iterator[pa.Table]:
        has_totals = key_range[0] == aggregates.ALL_KEYS[0]
        kinds = [kind for kind in Kind if has_totals or kind != Kind.TOTAL]
        reader = AggregateReader(kinds, key_range, add_type_column(aggregates.SCHEMA.names, has_event_types))
        with open_task_database() as database:
            for day, files in sorted(files_by_day.items()):
                database.register("rows", reader.read_window(files))
                yield database.sql(f"SELECT {day} AS date, * FROM ({rollup_sql})").to_arrow_table()

    row_count = max(map(aggregates.count_rows, files_by_day.values()))
    key_ranges = aggregates.split_key_ranges(compute_task_count(spark, row_count / aggregates.ROWS_PER_TASK))
    return aggregates.map_tasks(
        spark, key_ranges, sum_range, aggregates.TYPED_DDL if has_event_types else aggregates.DDL
    )


def _select_keys(table: str, rows: DataFrame, row_count: int, candidate: NodeType) -> DataFrame:
    """Select the columns of `rows` in `AGGREGATION_SQL`. Events and tickets are partitioned by day and user."""
    keys: dict[str, tuple[NodeType, str]] = {"user": ("user", "buyer"), "passenger": ("user", "passenger")}
    columns = [F.xxhash64("order").alias("order_key")] if table == TICKETS else []
    if table != TICKETS:
        context: NodeType = "query" if candidate == "item" else "item"
        keys = {"user": ("user", "user"), "candidate": (candidate, candidate), "context": (context, context)}
        columns = [F.col("label") if table == IMPRESSIONS else F.col(candidate).alias("id")]
        columns += [F.col(EVENT_TYPE)] if EVENT_TYPE in rows.columns else []
    columns += [build_key_column(node_type, F.col(role)).alias(name) for name, (node_type, role) in keys.items()]
    rows = rows.select("date", F.lit(table).alias("source"), F.unix_seconds("time").alias("time"), *columns)
    if table == IMPRESSIONS:
        return rows
    return rows.repartitionByRange(
        compute_task_count(rows.sparkSession, row_count / SHUFFLED_ROWS_PER_TASK), "date", "user"
    )


def _aggregate_rows(rows: pa.Table, settings: AggregationSettings) -> pa.Table:
    source = rows["source"][0].as_py()
    days, day_indices = np.unique(rows["date"], return_inverse=True)
    day_bounds = [
        [get_day_start_micros(add_days(day, step), settings.timezone) for day in days.tolist()] for step in (0, 1)
    ]
    day_starts, day_ends = (np.array(day_bounds) // MICROS_PER_SECOND)[:, day_indices]
    times, delay_starts = rows["time"].to_numpy(), day_ends - settings.delay_seconds % SECONDS_PER_DAY
    columns = {
        "period": np.searchsorted(sorted(SUBDAY_WINDOW_SECONDS.values()), day_ends - times),
        "coarse_time": np.where(times >= delay_starts, np.maximum(delay_starts, day_starts), day_starts),
    }
    if source != TICKETS:
        contexts, candidates = rows["context"].to_numpy(), rows["candidate"].to_numpy()
        columns["context_pair"] = combine_keys(contexts, candidates) * ((contexts != 0) & (candidates != 0))
    for name, values in columns.items():
        rows = rows.append_column(name, pa.array(values))

    has_event_types = bool(settings.event_types)
    queries = [_format_query(*aggregation, has_event_types) for aggregation in _list_aggregations(source, settings)]
    with open_task_database(rows=rows) as database:
        return pa.concat_tables(
            database.sql(f"FROM ({sql}) ORDER BY date, owner, partner").to_arrow_table() for sql in queries
        )


def _list_aggregations(source: str, settings: AggregationSettings) -> list[Aggregation]:
    """Return the aggregations of a source in the order of `Kind`."""
    if source == TICKETS:
        purchases = {"orders": "count(DISTINCT order_key)", "tickets_for_others": "count_if(passenger <> user)"}
        return [(Kind.TICKETS, "user", "0", purchases), (Kind.TICKETS, "passenger", "0", {"trips": "count(*)"})]
    if source == EVENTS:
        counts = {"events": "count(*)"} | ({"clicks": "count(*)"} if settings.counts_events_as_clicks else {})
    else:
        counts = {"impressions": "count(label)"} | (
            {} if settings.counts_events_as_clicks else {"clicks": "sum(label)"}
        )
    active_days_sql = TYPED_ACTIVE_DAYS_SQL if settings.event_types else ACTIVE_DAYS_SQL
    visits = {"active_days": active_days_sql} if source == EVENTS else {}
    aggregations: list[Aggregation] = [
        (Kind.TOTAL, "1", "0", counts),
        (Kind.NODE, "candidate", "0", counts),
        (Kind.NODE, "context", "0", counts),
        (Kind.USER, "user", "0", counts | visits),
        (Kind.CONTEXT_PAIR, "context_pair", "0", counts),
    ]
    if source == IMPRESSIONS:
        return aggregations
    aggregations += [
        (Kind.NODE_ID, "candidate", "0", {"id": "any_value(id)"}),
        (Kind.NODE_USER, "candidate", "user", visits),
        (Kind.NODE_USER, "context", "user", visits),
        (Kind.USER_NODE, "user", "candidate", {"events": "count(*)"} | visits),
    ]
    return sorted(aggregations, key=lambda aggregation: aggregation[0])


def _format_query(kind: Kind, owner: str, partner: str, measures: Mapping[str, str], has_event_types: bool) -> str:
    # A bare number in GROUP BY would be a column's position.
    keys = {"owner": f"{owner}::BIGINT", "partner": f"{partner}::BIGINT"}
    # Most rows are context pairs. They have no age, and their exact times would be most of the table's bytes.
    time = "coarse_time" if kind == Kind.CONTEXT_PAIR else "time"
    columns = [
        f"{measures.get('id', 'NULL')}::VARCHAR AS id",
        f"min({time}) AS first_time",
        f"max({time}) AS last_time",
    ]
    columns += [f"({measures.get(name, 'NULL').format(**keys)})::BIGINT AS {name}" for name in MEASURES]
    return AGGREGATION_SQL.format(
        kind=kind.value,
        columns=", ".join(add_type_column(columns, has_event_types)),
        event_type=f", {EVENT_TYPE}" if has_event_types else "",
        partner_is_optional=partner == "0",
        period=", period" if kind in (Kind.TOTAL, Kind.NODE) else "",
        **keys,
    )
