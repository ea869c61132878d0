"""Find the rows that a source has delivered more than once, in files that are not identical."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import permutations

from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from hopline.etl.ingestion.day_content import FILE_KEY, is_distinctive
from hopline.etl.ingestion.rows import build_row_hash, read_valid_rows
from hopline.etl.ingestion.source_index import FileDayStatistics, SourceIndex
from hopline.etl.sources.tables import EVENT_KEY, SourceTable
from hopline.schema.tables import ATTRIBUTE_TABLES

# New files are a corrected version of a vanished file if they repeat this share of its rows exactly,
MIN_EXACT_SHARE = 0.5
# or if they repeat the time and the subject of this share.
MIN_SIMILAR_SHARE = 0.95


def find_contained_parts(
    spark: SparkSession, index: SourceIndex, entries_by_day: Mapping[int, Sequence[FileDayStatistics]]
) -> set[int]:
    """Return the key of each part whose rows are all in one other part, or are all in the sum of the others."""
    keys, pairs = set(), []
    for entries in entries_by_day.values():
        row_count, digest = sum(entry.row_count for entry in entries), sum(entry.digest for entry in entries)
        merged = [
            entry
            for entry in entries
            if (2 * entry.row_count, 2 * entry.digest) == (row_count, digest)
            and is_distinctive(entry.row_count, entry.first_time, entry.last_time)
        ]
        if merged and len(entries) > 2:  # `split_duplicates` has already compared two equal parts.
            keys |= {entry.key for entry in entries} - {merged[0].key}
        else:
            pairs += [(inner, outer) for inner, outer in permutations(entries, 2) if _may_contain(outer, inner)]
    return keys | _verify_containment(spark, index, pairs) if pairs else keys


def subtract_redelivered_rows(stored: DataFrame, new: DataFrame, source_table: SourceTable) -> DataFrame:
    """Return the rows of `stored` that `new` neither repeats nor corrects. Each new row replaces at most one."""
    if source_table.table in ATTRIBUTE_TABLES:
        return stored.join(new, ["id", "time"], "left_anti").select(stored.columns)
    subject = F.col(source_table.subject_column)
    hashes = {
        "row_hash": build_row_hash(source_table, source_table.joined_columns),
        "subject_hash": F.when(subject.isNotNull(), F.xxhash64("time", subject)),
    }
    rows = stored.withColumn("is_new", F.lit(False)).unionByName(new.withColumn("is_new", F.lit(True)))
    rows = rows.withColumns(hashes)
    rows = rows.withColumn("is_repeated", _has_counterpart([F.col("row_hash")]))
    # A row with no subject falls into a group in which, by construction, it has no counterpart.
    similar_rows = [F.coalesce("subject_hash", "row_hash"), F.col("is_repeated")]
    rows = rows.withColumn("is_similar", _has_counterpart(similar_rows)).where(~F.col("is_new"))

    part = Window.partitionBy("date", FILE_KEY)
    exact_share, similar_share = (F.avg(F.col(name).cast("int")).over(part) for name in ("is_repeated", "is_similar"))
    has_time_of_day = F.min("time").over(part) < F.max("time").over(part)
    is_corrected = (exact_share >= MIN_EXACT_SHARE) | (has_time_of_day & (similar_share >= MIN_SIMILAR_SHARE))
    rows = rows.withColumn("is_replaced", F.col("is_repeated") | (is_corrected & F.col("is_similar")))
    return rows.where(~F.col("is_replaced")).select(stored.columns)


def drop_repeated_events(rows: DataFrame, source_table: SourceTable) -> DataFrame:
    """Keep one of the rows of a day that have the same `EVENT_KEY`: a clicked one if there is any, and the earliest."""
    row_hash, has_key = build_row_hash(source_table), F.col(EVENT_KEY).isNotNull()
    order = [*([F.desc("label")] if "label" in rows.columns else []), F.col("time"), row_hash, F.col(FILE_KEY)]
    deliveries = Window.partitionBy("date", F.coalesce(EVENT_KEY, row_hash)).orderBy(*order)
    is_kept = ~has_key | (F.row_number().over(deliveries) == 1)
    return rows.withColumn("is_kept", is_kept).where("is_kept").select(rows.columns)


def _has_counterpart(group: Sequence[Column]) -> Column:
    """Pair the stored and the new rows within each group, and return whether a row is in a pair."""
    same_side = Window.partitionBy(*group, "is_new").orderBy("row_hash", FILE_KEY)
    new_count = F.count_if("is_new").over(Window.partitionBy(*group))
    stored_count = F.count_if(~F.col("is_new")).over(Window.partitionBy(*group))
    return F.row_number().over(same_side) <= F.least(new_count, stored_count)


def _may_contain(outer: FileDayStatistics, inner: FileDayStatistics) -> bool:
    """Test the conditions that the index can check. Rows that have no distinct times may be equal by chance."""
    return (
        outer.first_time <= inner.first_time < inner.last_time <= outer.last_time
        and inner.row_count < outer.row_count
        and all(map(int.__le__, outer.min_hashes, inner.min_hashes))
    )


def _verify_containment(
    spark: SparkSession, index: SourceIndex, pairs: Iterable[tuple[FileDayStatistics, FileDayStatistics]]
) -> set[int]:
    entries = {entry.key: entry for pair in pairs for entry in pair}
    rows = read_valid_rows(spark, index, list(entries.values()))
    counts = rows.groupBy(build_row_hash(index.source_table).alias("row_hash"), FILE_KEY).count()
    parts = counts.groupBy("row_hash").agg(F.collect_list(F.struct(FILE_KEY, "count")).alias("parts"))
    inner = parts.where(F.size("parts") > 1).select("parts", F.explode("parts").alias("inner"))
    overlaps = (
        inner.select("inner", F.explode("parts").alias("outer"))
        .groupBy(f"inner.{FILE_KEY}", f"outer.{FILE_KEY}")
        .agg(F.sum(F.least("inner.count", "outer.count")))
    )
    return {
        inner_key
        for inner_key, outer_key, shared_count in overlaps.collect()
        if shared_count == entries[inner_key].row_count and _may_contain(entries[outer_key], entries[inner_key])
    }
