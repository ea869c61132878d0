"""Overwrite partitions of a Delta table: Spark tasks write the files with pyarrow, and the driver commits them.

Spark's Parquet writer takes five times as long on list columns, and each of its Delta commits takes seconds.
"""

import json
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce
from itertools import count
from operator import attrgetter
from pathlib import Path
from typing import Any
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import CommitProperties, DeltaTable, PostCommitHookProperties, Schema
from deltalake.transaction import AddAction
from pyspark import TaskContext
from pyspark.sql import DataFrame

from hopline.arrays import batch_by_size
from hopline.errors import InputError
from hopline.schema.splits import Partition
from hopline.schema.tables import TABLE_DESCRIPTION
from hopline.spark import ArrowFrame
from hopline.storage.data_files import WrittenFile
from hopline.storage.filesystem import is_remote, resolve_filesystem
from hopline.storage.snapshot import Snapshot

WRITTEN_FILE_DDL = "date int, path string, size bigint, row_count bigint"  # the fields of `WrittenFile`
ROW_GROUP_SIZE = 250_000
# The aggregates and the counters are sorted by these columns, so that a reader skips most row groups.
FILTER_COLUMNS = ("kind", "owner")
FILTERED_ROW_GROUP_SIZE = 20_000
DATA_PAGE_BYTES = 16 << 20
# A node's neighbor list recurs within a column, but at distances beyond the window of zstd level 1.
KEY_LIST_COMPRESSION_LEVEL = 3
# Delta's automatic cleanup could delete the log of a version that a model pins. `hopline clean` trims the log instead.
NO_LOG_CLEANUP = PostCommitHookProperties(cleanup_expired_logs=False)


def write_partitions(
    frames: Sequence[ArrowFrame],
    min_row_counts: Mapping[Partition, int],
    snapshot: Snapshot,
    commit_metadata: str,
    file_bytes: int,
    written_files: Sequence[WrittenFile] = (),
) -> None:
    """Replace the partitions in `min_row_counts` with `frames` and `written_files`, in one commit after `snapshot`.

    Readers do not see the new files until the commit is made.
    """
    uri = snapshot.uri
    write_files = partial(write_task_files, uri, file_bytes=file_bytes)
    file_records = (rows.add_transform(write_files, WRITTEN_FILE_DDL).to_spark() for rows in frames)
    files = [*written_files, *(WrittenFile(*record) for record in reduce(DataFrame.union, file_records).collect())]
    missing_row_counts = Counter(min_row_counts)
    for file in files:
        missing_row_counts[file.date] -= file.row_count
    if changed_dates := [date for date, count in missing_row_counts.items() if count > 0 or date not in min_row_counts]:
        raise InputError(
            f"the rows of {sorted(changed_dates)} changed in a source while {uri} was being written from it; "
            "run the job again"
        )
    if not is_remote(uri) and not all(Path(uri, file.path).exists() for file in files):
        raise InputError(
            f"lake: the executors wrote {uri} to their local disks, which the driver cannot read; "
            "set 'lake' to a URI or to a directory that all machines share"
        )
    table = _create_or_extend_table(uri, Schema.from_json(frames[0].schema.json()))
    snapshot.check_no_concurrent_commit(table)
    commit_partitions(table, files, list(min_row_counts), commit_metadata)


def commit_partitions(
    table: DeltaTable, files: Sequence[WrittenFile], partitions: Sequence[Partition], commit_metadata: str
) -> None:
    """Commit `files` as the only files of `partitions`."""
    now_millis = int(time.time() * 1000)
    add_actions = [
        AddAction(
            path=file.path,
            size=file.size,
            partition_values={"date": str(file.date)},
            modification_time=now_millis,
            data_change=True,
            stats=json.dumps({"numRecords": file.row_count}),
        )
        for file in files
    ]
    table.create_write_transaction(
        [*add_actions],
        "overwrite",
        table.schema(),
        partition_by="date",
        partition_filters=[("date", "in", list(map(str, partitions)))],
        commit_properties=CommitProperties({"userMetadata": commit_metadata}),
        post_commithook_properties=NO_LOG_CLEANUP,
    )


def write_file(uri: str, rows: pa.Table, partition: Partition, task_index: int, file_index: int) -> WrittenFile:
    """Write `rows` as one uncommitted Parquet file of the table at `uri`."""
    # File names sort in write order, so a rebuilt partition is read in the same order.
    relative_path = f"date={partition}/part-{task_index:05}-{file_index:05}-{uuid4()}.parquet"
    filesystem, table_path = resolve_filesystem(uri)
    with filesystem.open(f"{table_path}/{relative_path}", "wb") as file:
        pq.write_table(rows, file, **_build_parquet_options(rows.schema))
        return WrittenFile(partition, relative_path, file.tell(), len(rows))


def _build_parquet_options(schema: pa.Schema) -> dict[str, Any]:
    key_list_columns = (f"{field.name}.list.element" for field in schema if field.type == pa.list_(pa.int64()))
    filter_columns = [name for name in FILTER_COLUMNS if name in schema.names]
    return {
        "row_group_size": FILTERED_ROW_GROUP_SIZE if filter_columns else ROW_GROUP_SIZE,
        "compression": "zstd",
        "compression_level": dict.fromkeys(key_list_columns, KEY_LIST_COMPRESSION_LEVEL),
        "data_page_size": DATA_PAGE_BYTES,
        "use_dictionary": False,  # Decoding with a large dictionary costs Spark one cache miss per value.
        "write_statistics": [field.name for field in schema if pa.types.is_string(field.type)] + filter_columns,
    }


def _create_or_extend_table(uri: str, schema: Schema) -> DeltaTable:
    """Create the table if it does not exist, and add the columns of `schema` that it does not have.

    No column is ever dropped, because partitions that were built with other settings may still use it.
    """
    table = DeltaTable.create(uri, schema, mode="ignore", partition_by="date", description=TABLE_DESCRIPTION)
    existing_names = {field.name for field in table.schema().fields}
    if new_fields := [field for field in schema.fields if field.name not in existing_names]:
        table.alter.add_columns(new_fields, post_commithook_properties=NO_LOG_CLEANUP)
    return table


def write_task_files(uri: str, batches: Iterable[pa.Table], file_bytes: int) -> Iterator[pa.Table]:
    """Write the rows of one Spark task, and yield one row of `WRITTEN_FILE_DDL` per file."""
    task_context = TaskContext.get()
    assert task_context is not None
    file_indices = count()
    for rows in map(pa.concat_tables, batch_by_size(batches, file_bytes, attrgetter("nbytes"))):
        partitions = rows["date"].unique().to_pylist()
        for partition in partitions:
            partition_rows = rows if len(partitions) == 1 else rows.filter(pc.field("date") == partition)
            file = write_file(uri, partition_rows, partition, task_context.partitionId(), next(file_indices))
            yield pa.Table.from_pylist([file._asdict()])
