"""Suggest settings that suit the indexed logs, and the commands to run next."""

from typing import Any, NamedTuple

from pyspark.sql import Column
from pyspark.sql import functions as F

from hopline.config.settings import Config
from hopline.errors import InputError
from hopline.etl.ingestion.ingest import build_source_rows
from hopline.jobs.init.date_ranges import PERIOD_LENGTHS, choose_date_ranges, choose_window, list_complete_days
from hopline.jobs.init.event_types import suggest_event_weights
from hopline.jobs.pipeline.context import PipelineContext
from hopline.schema import dates
from hopline.schema.tables import EVENTS

DENSE_LOG_SETTINGS = {"graph.top_n": 5}
SPARSE_LOG_SETTINGS = {"graph.top_n": 20, "graph.rank_by": "shrunk_cosine", "samples.history_days": 90}
MIN_ORDERED_SHARE = 0.5  # In a log of baskets, most events share their time with another, and so have no order.
MIN_VISITS_PER_USER = 1.25  # With fewer, a user's earlier days say little about today.
EMBEDDING_SIZE = 128


class LogShape(NamedTuple):
    node_count: int  # of items, or else of queries
    event_count: int  # This and the remaining counts cover the events that have a user.
    user_count: int
    visit_count: int  # the distinct pairs of user and day
    instant_count: int  # the distinct pairs of user and time


class Suggestions(NamedTuple):
    settings: dict[str, Any]  # by dotted key
    commands: list[list[str]]  # the arguments of each command to run next
    last_day: int | None = None  # the --date of `train`


def suggest_settings(context: PipelineContext) -> Suggestions:
    plan = context.plan
    if not plan.is_dated:
        return Suggestions({}, [["train"], ["score"]])
    settings = _suggest_graph_settings(context) | suggest_event_weights(context)
    requests = context.source_indexes.get(plan.request_table)
    if not requests or (plan.has_graph and "user" not in requests.roles):
        last_day = max(plan.logged_days, default=dates.get_yesterday(context.config.timezone))
        return Suggestions(settings, [["graph", "--date", str(dates.add_days(last_day, 1))]])

    if not (ranges := choose_date_ranges(requests.row_counts)):
        raise InputError(f"sources.{requests.source_table.name} has one day of rows, and validation needs a second day")
    if plan.has_graph and "item" not in requests.roles:
        settings["samples.candidate"] = "query"
    commands = [["train", "--date", str(ranges.date)]]
    if ranges.test_day:
        commands += [["score", "--date", str(ranges.test_day)], ["compare", "--date", str(ranges.date)]]
    settings |= {"train.days": ranges.train_days, "train.valid_days": ranges.valid_days}
    return Suggestions(settings, commands, ranges.date)


def _suggest_graph_settings(context: PipelineContext) -> dict[str, Any]:
    # These settings apply to every relation, and those of tickets and links have far longer default windows.
    if not (context.plan.has_graph and context.plan.graph.edge_sources.keys() == {EVENTS}):
        return {}
    if not (row_counts := context.source_indexes[EVENTS].row_counts):
        return {}
    shape = _measure_log_shape(context)
    window_days = choose_window(row_counts, shape.node_count)
    is_sparse = window_days > PERIOD_LENGTHS[0]
    settings: dict[str, Any] = {"graph.window_days": window_days}
    settings |= SPARSE_LOG_SETTINGS if is_sparse else DENSE_LOG_SETTINGS

    relations = [relation.name for relation in context.plan.graph.relations]
    ranks_items = all("item" in context.source_indexes[table].roles for table in (EVENTS, context.plan.request_table))
    added_relations = []
    if shape.instant_count >= MIN_ORDERED_SHARE * shape.event_count > 0:
        added_relations += [f"{name}_next" for name in ("q2q", "i2i") if name in relations]
    if shape.visit_count >= MIN_VISITS_PER_USER * shape.user_count > 0 and _has_user_counters(context.config):
        settings["features.embedding_size"] = EMBEDDING_SIZE
        if ranks_items and context.config.samples.candidate == "item":
            added_relations.append("i2i_user")
    if added_relations and context.config.graph.relations is None:
        settings["graph.relations"] = {name: {} for name in (*relations, *added_relations)}
    return settings


def _has_user_counters(config: Config) -> bool:
    return bool(config.features.window_days and config.samples.habits)


def _measure_log_shape(context: PipelineContext) -> LogShape:
    """Estimate the shape of the events in the files of the longest possible window."""
    events = context.source_indexes[EVENTS]
    cutoff_day = dates.add_days(list_complete_days(events.row_counts)[-1], -PERIOD_LENGTHS[-1])
    files = {entry.file for entry in events.valid_statistics if (entry.day or 0) > cutoff_day}
    days = {entry.day for entry in events.valid_statistics if entry.file in files and entry.day}
    rows = build_source_rows(context.lake.spark, context.source_indexes, EVENTS, days)

    def count_per_user(*columns: str) -> Column:
        return F.hll_sketch_estimate(F.hll_sketch_agg(F.when(F.col("user").isNotNull(), F.xxhash64("user", *columns))))

    node_count = F.approx_count_distinct("item" if "item" in events.roles else "query")
    counts = rows.agg(node_count, F.count("user"), count_per_user(), count_per_user("date"), count_per_user("time"))
    return LogShape(*counts.collect()[0])
