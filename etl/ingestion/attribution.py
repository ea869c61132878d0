"""Join `clicks` with `impressions` on Spark. Each click is attributed to at most one impression."""

from collections.abc import Collection, Mapping

from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from hopline.etl.ingestion.attribution_plan import has_click_log, select_joined_days
from hopline.etl.ingestion.day_content import FILE_KEY
from hopline.etl.ingestion.partition_rows import PartitionRows
from hopline.etl.ingestion.source_index import SourceIndex
from hopline.schema.dates import MICROS_PER_SECOND
from hopline.schema.splits import Partition
from hopline.schema.tables import CLICKS, IMPRESSIONS

IDENTITY_COLUMNS = ("time", "user", "request", "query", "item")
IDENTITY = "identity"


def join_clicks(
    spark: SparkSession, indexes: Mapping[str, SourceIndex], table: str, days: Collection[Partition], rows: DataFrame
) -> DataFrame:
    """Fill `SourceTable.joined_columns`, if there are any, in the `rows` of `days` of `table`."""
    if not indexes[table].source_table.clicks:
        return rows
    attribution = _Attribution(spark, indexes[table], indexes, days)
    join = attribution.label_impressions if table == IMPRESSIONS else attribution.complete_clicks
    return join(rows).select(rows.columns)


class _Attribution:
    """The join for some days of the table of `index`, which is `impressions` or the `events` derived from `clicks`."""

    def __init__(
        self, spark: SparkSession, index: SourceIndex, indexes: Mapping[str, SourceIndex], days: Collection[Partition]
    ) -> None:
        assert index.source_table.clicks
        self._spark, self._index, self._indexes, self._days = spark, index, indexes, days
        self._max_delay = index.source_table.clicks.attribution_seconds * MICROS_PER_SECOND
        self._shared_roles = indexes[CLICKS].roles & indexes[IMPRESSIONS].roles

    def label_impressions(self, impressions: DataFrame) -> DataFrame:
        matches = self._match_clicks(self._read_rows(CLICKS)).select(f"shown.{IDENTITY}").dropna()
        clicked = matches.distinct().withColumn("is_clicked", F.lit(1))
        logged_days = [day for day in self._days if has_click_log(self._indexes[CLICKS], day)]
        label = F.coalesce("is_clicked", F.when(F.col("date").isin(logged_days), 0).otherwise(F.col("label")))
        return (
            impressions.withColumn(IDENTITY, _build_identity())
            .join(clicked, IDENTITY, "left")
            .withColumn("label", label)
        )

    def complete_clicks(self, clicks: DataFrame) -> DataFrame:
        columns = {name: F.coalesce(name, f"shown.{name}") for name in ("user", "query")}
        # If clock skew put a click before its impression, the click would leak into the history of its request.
        columns["time"] = F.greatest("time", F.when(F.col("shown.date") == F.col("date"), F.col("shown.time")))
        return self._match_clicks(clicks).withColumns(columns)

    def _match_clicks(self, clicks: DataFrame) -> DataFrame:
        """Add the column `shown`, which has the last impression that matches each click, or null.

        A click that has a request id matches on that, even if it is logged first. Any other matches on its user.
        """
        node = "item" if "item" in self._shared_roles else "query"
        roles = [role for role in ("request", "user") if role in self._shared_roles] or ["user"]
        keys = [F.concat(F.lit(f"{role}:"), role) for role in roles]
        shown = F.struct(_build_identity().alias(IDENTITY), "date", *IDENTITY_COLUMNS).alias("shown")
        impressions = self._read_rows(IMPRESSIONS).select(shown, F.array(*keys).alias("shown_key"))
        impressions = impressions.withColumn("shown_key", F.explode("shown_key"))

        delay = F.unix_micros("time") - F.unix_micros("shown.time")
        is_match = (
            (F.coalesce(*keys) == F.col("shown_key"))
            & (F.col(node) == F.col(f"shown.{node}"))
            & (F.col("user").isNull() | (F.col("user") == F.col("shown.user")))
            & delay.between(
                F.when(F.col("shown_key").startswith("request:"), -self._max_delay).otherwise(0), self._max_delay
            )
        )
        # Equal clicks are numbered, so that each keeps its own row.
        copy_number = F.row_number().over(Window.partitionBy(*IDENTITY_COLUMNS).orderBy(FILE_KEY))
        pairs = clicks.withColumn("copy_number", copy_number).join(impressions, is_match, "left")
        matches = Window.partitionBy(*IDENTITY_COLUMNS, "copy_number").orderBy(
            delay < 0, F.abs(delay), F.col(f"shown.{IDENTITY}")
        )
        return pairs.withColumn("match_number", F.row_number().over(matches)).where(F.col("match_number") == 1)

    def _read_rows(self, table: str) -> DataFrame:
        """Return the rows of `table` as its sources give them now, so that this does not wait until it is written."""
        other = self._indexes[table]
        return PartitionRows(self._spark, other, select_joined_days(self._index, other, self._days)).build_frame()


def _build_identity() -> Column:
    return F.xxhash64(*(F.coalesce(F.col(name).cast("string"), F.lit("")) for name in IDENTITY_COLUMNS))
