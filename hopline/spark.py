"""Spark helpers that `graph` and `etl` share: key columns, checkpoints and Arrow functions over whole partitions."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import ceil

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType

from hopline.runtime import clear_zip_importer_cache, configure_malloc, freeze_imported_objects
from hopline.schema.event_types import EVENT_TYPE, UNLISTED_CODE, EventTypes
from hopline.schema.keys import PADDING, get_key_prefix

PartitionFunction = Callable[[pa.Table], Iterable[pa.Table]]
ArrowTransform = Callable[[Iterable[pa.Table]], Iterable[pa.Table]]

NUMBERS_PER_TASK = 20  # so many numbers that one of them is almost certain to hash to each task


def build_key_column(namespace: str | Column, ids: Column) -> Column:
    """Build the Spark equivalent of `hopline.schema.keys.hash_id` for `ids` that are already normalized."""
    if isinstance(namespace, str):
        prefix = F.lit(get_key_prefix(namespace))
    else:
        prefix = F.concat(namespace, F.lit(get_key_prefix("")))
    return F.when(ids.isNull(), PADDING).otherwise(F.xxhash64(F.concat(prefix, ids)))


def build_array_literal(elements: Sequence[int] | Sequence[str]) -> Column:
    """Build a constant array in one call to the JVM, where `F.lit` makes one for each element."""
    element_type = "string" if isinstance(elements[0], str) else "int"
    return F.from_json(F.lit(json.dumps(elements)), f"array<{element_type}>")


def build_tiebreak_column(ids: Column) -> Column:
    """Build a hash that orders events with equal timestamps.

    The hash includes `date`, so that truncating a list does not drop the same ids every day.
    """
    return F.xxhash64(F.concat_ws(":", "date", ids))


def build_event_type_column(event_types: EventTypes) -> Column:
    """Build the code of the normalized type name in the column `EVENT_TYPE`."""
    codes = F.array_position(F.lit(list(event_types.names)), F.col(EVENT_TYPE))
    return F.coalesce(codes, F.lit(UNLISTED_CODE)).cast("tinyint")


def get_tiebreak_name(role: str) -> str:
    return f"{role}_tie"


def compute_task_count(spark: SparkSession, min_task_count: float) -> int:
    """Round `min_task_count` up to a multiple of the session's core count, so that no core idles in the last wave."""
    core_count = spark.sparkContext.defaultParallelism
    return core_count * max(1, ceil(min_task_count / core_count))


def repartition_by_key_range(frame: DataFrame, key: str, task_count: int) -> DataFrame:
    """Give each task one of `task_count` equal ranges of the hash `key`.

    `repartitionByRange` would read its input twice. Here each range is replaced by a number that Spark hashes to a task
    of its own.
    """
    spark = frame.sparkSession
    numbers = spark.range(NUMBERS_PER_TASK * task_count, numPartitions=1)
    number_by_task = {
        row.task: row.id for row in numbers.withColumn("task", F.pmod(F.hash("id"), task_count)).collect()
    }
    task_numbers = F.from_json(F.lit(json.dumps([*number_by_task.values()])), "array<bigint>")
    range_index = F.shiftright((F.shiftright(key, 32) + (1 << 31)) * len(number_by_task), 32)
    return frame.repartition(task_count, task_numbers[range_index.cast("int")])


def is_local(spark: SparkSession) -> bool:
    return str(spark.sparkContext.master).partition("[")[0] == "local"


def checkpoint_frame(frame: DataFrame) -> DataFrame:
    """Materialize `frame` once. A cluster can lose an executor, so it writes to the checkpoint directory."""
    if is_local(frame.sparkSession):
        return frame.localCheckpoint()
    # Without persist(), Spark computes the frame a second time to write the checkpoint.
    checkpointed = frame.persist().checkpoint()
    frame.unpersist()
    return checkpointed


def format_ddl(frame: DataFrame) -> str:
    """Return the schema of `frame` as a DDL string in which every column is nullable."""
    return ", ".join(f"{name} {data_type}" for name, data_type in frame.dtypes)


@dataclass(frozen=True)
class ArrowFrame:
    """A DataFrame with a pending chain of Arrow transforms over each partition.

    The whole chain runs in one Python worker, so no data passes through the JVM between two transforms.
    """

    frame: DataFrame
    schema: StructType  # the output schema of `transform`
    transform: ArrowTransform

    @classmethod
    def from_spark(cls, frame: DataFrame) -> "ArrowFrame":
        return cls(frame, frame.schema, iter).add_transform(iter, format_ddl(frame))

    def add_transform(self, transform: ArrowTransform, ddl: str) -> "ArrowFrame":
        """Return a copy that also applies `transform`, and casts its output to the schema `ddl`."""
        schema = StructType.fromDDL(ddl)
        assert isinstance(schema, StructType)
        arrow_schema = to_arrow_schema(schema)
        previous_transform = self.transform

        def apply_transforms(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
            outputs = transform(previous_transform(tables))
            return (table.select(arrow_schema.names).cast(arrow_schema) for table in outputs)

        return ArrowFrame(self.frame, schema, apply_transforms)

    def to_spark(self) -> DataFrame:
        transform = self.transform  # The closure must not capture `self`, because Spark cannot pickle a DataFrame.

        def run_task(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            configure_malloc()
            freeze_imported_objects()
            for table in transform(pa.Table.from_batches([batch]) for batch in batches):
                yield from table.to_batches()
            clear_zip_importer_cache()

        return self.frame.mapInArrow(run_task, self.schema)


def map_partitions(frame: DataFrame, function: PartitionFunction, ddl: str) -> ArrowFrame:
    """Call `function` on each non-empty partition of `frame` as one Arrow table. `ddl` is its output schema."""

    def transform_partition(tables: Iterable[pa.Table]) -> Iterable[pa.Table]:
        partition_tables = list(tables)
        return function(pa.concat_tables(partition_tables)) if partition_tables else ()

    return ArrowFrame.from_spark(frame).add_transform(transform_partition, ddl)
