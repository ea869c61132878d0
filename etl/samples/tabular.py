"""Convert the rows of a `table` source to shuffled samples, and assign undated rows to train, valid and test."""

from itertools import accumulate

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from hopline.config.sources import TabularSource
from hopline.features.sample_spec import SampleSpec
from hopline.schema.columns import UNLABELED
from hopline.schema.keys import TABLE_ROW_KEY
from hopline.schema.splits import Split
from hopline.spark import compute_task_count

VALUES_PER_TASK = 40_000_000
HASH_BUCKET_COUNT = 1 << 40  # the resolution of the uniform draw that assigns a split


def build_table_samples(rows: DataFrame, source: TabularSource, spec: SampleSpec, row_count: int) -> DataFrame:
    """Build the samples of `rows`, which has approximately `row_count` rows.

    The result does not depend on the order, names or formats of the source files.
    """
    task_count = compute_task_count(rows.sparkSession, row_count * spec.values_per_row / VALUES_PER_TASK)
    content_hash = F.xxhash64("time", "label", *spec.feature_columns)
    rows = rows.withColumn("row_hash", F.when(F.col("id").isNull(), content_hash).otherwise(F.xxhash64("id")))
    # Duplicate rows are numbered so that each gets an independent split. If they shared one, the split would depend on
    # the label, which is in the hash.
    duplicate_number = F.row_number().over(Window.partitionBy("row_hash").orderBy(content_hash, "split"))
    rows = rows.repartition(task_count, "row_hash").withColumn("user_key", F.xxhash64("row_hash", duplicate_number))
    split = F.coalesce("split", _assign_random_split(source))
    samples = rows.select(
        F.when(F.col("date") == Split.UNDATED, split).otherwise(F.col("date")).alias("date"),
        F.coalesce("id", F.hex("user_key")).alias("request"),
        F.lit(None).cast("string").alias("user"),
        "time",
        "user_key",
        F.array(F.lit(TABLE_ROW_KEY).cast("long")).alias("candidate"),
        F.array(F.coalesce("label", F.lit(UNLABELED))).alias("label"),
        *spec.feature_columns,
    )
    return samples.repartition(task_count, "user_key").sortWithinPartitions("date", "user_key")


def _assign_random_split(source: TabularSource) -> Column:
    """Draw a split in the proportions of `source.split`. Unlabeled rows can only be scored, so they are test rows."""
    seeded_hash = F.xxhash64("user_key", F.lit(source.split_seed).cast("long"))
    draw = F.pmod(seeded_hash, F.lit(HASH_BUCKET_COUNT)) / HASH_BUCKET_COUNT
    train_end, valid_end, total = accumulate(source.split)
    return (
        F.when(F.col("label").isNull(), Split.TEST)
        .when(draw < train_end / total, Split.TRAIN)
        .when(draw < valid_end / total, Split.VALID)
        .otherwise(Split.TEST)
    )
