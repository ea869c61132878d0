"""The stored aggregates that counters are computed from, and a reader for one range of their keys.

A row has the counts of one node or pair over one period, from `first_time` to `last_time` in epoch seconds. No period
spans the start of a window, so a row is in a window exactly if its `first_time` is. Rows are additive, and a partition
can have several for the same node. A measure that does not apply to a row is null. Each file is sorted by `kind` and
`owner`, so a task reads its range of `owner` directly from the files, and no aggregate passes through a Spark shuffle.

With event types, the events of each type have separate rows, and the additional column `event_type` has its code.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

from hopline.schema.event_types import EVENT_TYPE
from hopline.spark import ArrowFrame
from hopline.storage.data_files import DataFile, resolve_file_paths

Task = TypeVar("Task")
KeyRange = tuple[int, int]  # inclusive

MEASURES = ("active_days", "events", "impressions", "clicks", "orders", "trips", "tickets_for_others")
SCHEMA = pa.schema(
    {"kind": pa.int32(), "id": pa.string()}
    | dict.fromkeys(("owner", "partner", "first_time", "last_time", *MEASURES), pa.int64())
)
DDL = "date int, kind int, id string, " + ", ".join(f"{name} bigint" for name in SCHEMA.names[2:])
TYPED_SCHEMA = SCHEMA.append(pa.field(EVENT_TYPE, pa.int32()))
TYPED_DDL = f"{DDL}, {EVENT_TYPE} int"
ALL_KEYS: KeyRange = (int(np.iinfo(np.int64).min), int(np.iinfo(np.int64).max))
ROWS_PER_TASK = 10_000_000


class Kind(IntEnum):
    """What a row of aggregates counts. The values are stored."""

    TOTAL = 0  # all rows of the logs; it belongs to every range of keys
    NODE_ID = 1  # the `id` of a node that has events and is of the candidates' type
    NODE = 2  # an item or a query
    USER = 3
    TICKETS = 4  # of a user
    NODE_USER = 5  # the events of an item or a query with the user `partner`
    USER_NODE = 6  # the events of a user with the node `partner`, which is of the candidates' type
    CONTEXT_PAIR = 7  # a context and a candidate; `owner` is their combined key


class AggregateReader:
    """Reads some kinds of rows for one window after another, and keeps the files that consecutive windows share."""

    def __init__(self, kinds: Iterable[Kind], key_range: KeyRange, columns: Sequence[str] = SCHEMA.names) -> None:
        self._ranges = {kind.value: ALL_KEYS if kind == Kind.TOTAL else key_range for kind in kinds}
        self._schema = pa.schema(field for field in TYPED_SCHEMA if field.name in ("kind", "owner", *columns))
        self._tables: dict[DataFile, pa.Table] = {}

    def read_window(self, files: Sequence[DataFile]) -> pa.Table:
        files = files if self._ranges else []
        cached = {file: self._tables[file] for file in files if file in self._tables}
        self._tables = cached  # This releases the other files before any is read.
        cached |= {file: self._read_file(file) for file in files if file not in cached}
        return pa.concat_tables([self._schema.empty_table(), *cached.values()])

    def _read_file(self, file: DataFile) -> pa.Table:
        """Select the row groups here, because a pyarrow dataset takes longer to prune them than to read them."""
        filesystem, [path] = resolve_file_paths([file])
        with pq.ParquetFile(path, filesystem=filesystem) as parquet_file:
            metadata = parquet_file.metadata
            kind_index, owner_index = map(metadata.schema.names.index, ("kind", "owner"))
            row_groups = []
            for index in range(metadata.num_row_groups):
                row_group = metadata.row_group(index)
                kinds, owners = row_group.column(kind_index).statistics, row_group.column(owner_index).statistics
                if any(
                    kinds.min <= kind <= kinds.max and first_key <= owners.max and owners.min <= last_key
                    for kind, (first_key, last_key) in self._ranges.items()
                ):
                    row_groups.append(index)
            rows = parquet_file.read_row_groups(row_groups, self._schema.names, use_threads=False)
        kinds, owners, mask = rows["kind"].to_numpy(), rows["owner"].to_numpy(), np.zeros(len(rows), bool)
        for kind, (first_key, last_key) in self._ranges.items():
            mask |= (kinds == kind) & (first_key <= owners) & (owners <= last_key)
        return rows.filter(mask)


def add_type_column(columns: Sequence[str], has_event_types: bool) -> list[str]:
    """Return `columns`, followed by `EVENT_TYPE` if the aggregates have that column."""
    return [*columns, EVENT_TYPE] if has_event_types else list(columns)


def split_key_ranges(range_count: int) -> list[KeyRange]:
    """Divide the 64-bit keys into equal ranges, in ascending order."""
    bounds = [ALL_KEYS[0] + 2**64 * index // range_count for index in range(range_count + 1)]
    return [(bounds[index], bounds[index + 1] - 1) for index in range(range_count)]


def count_rows(files: Iterable[DataFile]) -> int:
    return sum(file.row_count for file in files)


def map_tasks(
    spark: SparkSession, tasks: Sequence[Task], run_task: Callable[[Task], Iterable[pa.Table]], ddl: str
) -> ArrowFrame:
    """Call `run_task` on each of `tasks` in its own Spark task. `ddl` is the schema of the tables that it returns."""

    def run_tasks(index_tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        for table in index_tables:
            for index in table["id"].to_pylist():
                yield from run_task(tasks[index])

    return ArrowFrame.from_spark(spark.range(len(tasks), numPartitions=len(tasks))).add_transform(run_tasks, ddl)
