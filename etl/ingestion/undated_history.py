"""Keep the history of attributes or links that have no time column, so that no day sees values from after it.

The first version of the source is stored as undated rows. Each later version is stored under the last day that it can
know of, so it applies from the day after. Links are stored whole, and attributes as the rows that differ.
"""

from collections.abc import Collection
from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from hopline.etl.ingestion.day_content import DayContent, compute_content_fingerprint
from hopline.etl.ingestion.retention import RetentionPlanner
from hopline.etl.ingestion.source_index import SourceIndex
from hopline.fingerprint import compute_fingerprint
from hopline.schema import dates
from hopline.schema.splits import Partition, Split

# If the source was written longer than this after the logs end, the logs are being replayed, not collected.
MAX_LOG_DELAY_DAYS = 30


def plan_history(
    planner: RetentionPlanner, index: SourceIndex, logged_days: Collection[int], drop_history: bool
) -> dict[Partition, DayContent]:
    """Return the content of each partition.

    The history starts again if the source's settings have changed. Without logs, there are no days to keep it for.
    """
    current = planner.plan_day(Split.UNDATED, planner.current_parts[Split.UNDATED], may_retain=False)
    first = planner.manifests.get(Split.UNDATED)
    has_history = first and first.has_keys and first.settings == planner.empty_manifest.settings
    if drop_history or not (has_history and logged_days):
        return {Split.UNDATED: current}

    history = {day: planner.plan_unchanged_day(day) for day in sorted(planner.manifests)}
    version_fingerprint = compute_content_fingerprint(current.current_parts.values())
    if compute_content_fingerprint(planner.manifests[max(history)].parts) == version_fingerprint:
        return history if len(history) > 1 else {Split.UNDATED: current}
    day = max(_choose_change_day(index, logged_days), *history)
    earlier = [content for earlier_day, content in history.items() if earlier_day < day]
    fingerprint = compute_fingerprint([content.fingerprint for content in earlier], version_fingerprint)
    history[day] = replace(
        current,
        fingerprint=fingerprint,
        manifest_id=planner.create_manifest_id(day, fingerprint),
        earlier_files=[file for content in earlier for file in content.stored_files],
    )
    return history


def select_changes(current: DataFrame, earlier: DataFrame, blank_features: dict[str, Column]) -> DataFrame:
    """Return the `id`, `key` and features of each node whose row in `current` differs from its latest in `earlier`.

    A node that `current` no longer has gets `blank_features`.
    """
    features = F.struct(*blank_features)
    is_latest = F.row_number().over(Window.partitionBy("id").orderBy(F.desc("date"))) == 1
    old = earlier.select("id", "key", features.alias("old"), is_latest.alias("is_latest")).where("is_latest")
    new = current.select("id", "key", features.alias("new")).dropDuplicates(["id"])
    blank = F.struct(*(column.alias(name) for name, column in blank_features.items()))
    versions = old.join(new, ["id", "key"], "full").withColumn("new", F.coalesce("new", blank))
    return versions.where(~F.col("new").eqNullSafe(F.col("old"))).select("id", "key", "new.*")


def _choose_change_day(index: SourceIndex, logged_days: Collection[int]) -> int:
    """Return the last day whose clicks can have influenced the source's current values."""
    zone = ZoneInfo(index.timezone)
    today = dates.from_date(datetime.now(zone))
    last_logged_day = max((day for day in logged_days if day <= today), default=today)
    write_day = dates.from_date(datetime.fromtimestamp(index.listing.last_write_time, zone))
    is_live = last_logged_day < write_day <= dates.add_days(last_logged_day, MAX_LOG_DELAY_DAYS)
    return min(write_day, today) if is_live else last_logged_day
