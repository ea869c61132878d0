"""Convert each source's rows to the input of `count_daily_edges`.

The result has `date` and a column for each role, and these columns where they apply:

- `meeting`: the id of the row's co-occurrence group. Nodes in the same group are paired with each other. The name is
  part of the fingerprinted SQL in `edge_queries`.
- `shuffle_key`: sends the rows of one group to the same task, and distributes the rows that have no group.
- `weight`: the amount that the row adds to its edge.
- `event_type`: the code of the event's type.
"""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from hopline.schema.event_types import EVENT_TYPE, EventTypes
from hopline.schema.keys import PADDING
from hopline.spark import build_event_type_column, build_tiebreak_column, get_tiebreak_name


def group_by_session(events: DataFrame, roles: Sequence[str], event_types: EventTypes | None = None) -> DataFrame:
    """Group `events` by date, user and session. An event with neither a user nor a session has no group."""
    # xxhash64 skips nulls, so (user "a", no session) would collide with (no user, session "a"). Ids are never empty.
    session_columns = [F.coalesce(name, F.lit("")) for name in ("user", "session")]
    group_id = F.when(F.coalesce("user", "session").isNotNull(), F.xxhash64("date", *session_columns))
    tiebreaks = [build_tiebreak_column(F.col(role)).alias(get_tiebreak_name(role)) for role in roles if role != "user"]
    time = F.unix_micros("time")
    codes = [build_event_type_column(event_types).alias(EVENT_TYPE)] if event_types else []
    return events.select(
        "date", *_build_group_columns(group_id, time), time.alias("time"), "weight", *roles, *tiebreaks, *codes
    )


def group_by_order(tickets: DataFrame) -> DataFrame:
    return tickets.select("date", *_build_group_columns(F.xxhash64("date", "order")), "order", "buyer", "passenger")


def to_link_rows(links: DataFrame, symmetric: bool) -> DataFrame:
    """Return one row per link, and one more in the opposite direction if `symmetric`."""
    rows = links.select("date", "weight", "src", "dst")
    if symmetric:
        rows = rows.union(rows.select("date", "weight", "dst", "src"))
    return rows.withColumn("shuffle_key", F.xxhash64("src"))


def group_by_attribute(versions: DataFrame, category_slots: range, days: Sequence[int], max_group: int) -> DataFrame:
    """Group the nodes, on each of `days`, by the values of one feature in their latest attribute versions.

    `category_slots` are the feature's indices in the `categories` column of `versions`. A value with more than
    `max_group` nodes is split into equal subgroups of at most that size. Every node therefore still has neighbors,
    no node becomes a hub, and the number of pairs is linear in the number of nodes.
    """
    next_version_date = F.lead("date").over(Window.partitionBy("id").orderBy("date", "time"))
    is_current = (F.col("valid_from") <= F.col("date")) & F.coalesce(F.col("date") < F.col("valid_until"), F.lit(True))
    current_versions = (
        versions.select(
            "id", "key", "categories", F.col("date").alias("valid_from"), next_version_date.alias("valid_until")
        )
        .withColumn("date", F.explode(F.lit(list(days))))
        .where(is_current)
    )
    values = F.explode(F.array_remove(F.slice("categories", category_slots.start + 1, len(category_slots)), PADDING))
    value_window = Window.partitionBy("date", "value")
    node_count = F.count("*").over(value_window)
    node_index = F.row_number().over(value_window.orderBy("key")) - 1
    subgroup = F.floor(node_index * F.ceil(node_count / max_group) / node_count)
    members = current_versions.select("date", "id", "key", values.alias("value")).withColumn("subgroup", subgroup)
    return members.select("date", *_build_group_columns(F.xxhash64("date", "value", "subgroup")), "id")


def _build_group_columns(group_id: Column, *fallback_keys: Column) -> list[Column]:
    """Return `meeting` and `shuffle_key`. A row with a null `group_id` is shuffled by `fallback_keys`."""
    return [group_id.alias("meeting"), F.coalesce(group_id, *fallback_keys).alias("shuffle_key")]
