"""Summarize validated rows by file, day and reject reason, and stage the valid ones, in one pass on Spark."""

import pickle
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hopline.etl.delta.lake import DEFAULT_FILE_BYTES
from hopline.etl.delta.writer import write_task_files
from hopline.etl.ingestion.day_content import FILE_KEY
from hopline.etl.ingestion.rows import build_file_key, build_row_hash
from hopline.etl.ingestion.source_index import FileDayStatistics
from hopline.etl.ingestion.staging import StagedDay
from hopline.etl.sources.tables import EVENT_KEY, SourceTable
from hopline.schema.keys import hash_text
from hopline.schema.splits import Partition, to_partition
from hopline.spark import ArrowFrame
from hopline.storage.data_files import WrittenFile

OPTIONAL_ROLES = ("user", "session", "query", "item", "label", "request", EVENT_KEY)
DIGEST_SHIFT = 30  # lets the row hashes be summed without overflow
# Each mask flips other leading bits of a shifted hash, and so defines another order of the rows.
MIN_HASH_MASKS = [prefix << (61 - DIGEST_SHIFT) for prefix in range(-4, 4)]
GROUP_COLUMNS = ["file_hash", FILE_KEY, "date", "reason"]
MAX_STAGED_DAY_COUNT = 32  # in one task; a job seldom needs all the days of a long log


class RowSummary(NamedTuple):
    statistics: list[FileDayStatistics]
    staged_days: dict[Partition, StagedDay]  # the days whose valid rows have all been staged


def summarize_rows(
    rows: DataFrame, source_table: SourceTable, files: Sequence[str], staging_directory: str | None
) -> RowSummary:
    """Summarize the validated `rows` of `files`. With a `staging_directory`, also write the valid rows there."""
    row_hash = F.when(F.col("reason").isNull(), build_row_hash(source_table)).otherwise(F.xxhash64("row"))
    hashes = {
        "digest": F.shiftright(row_hash, DIGEST_SHIFT),
        "file_hash": F.xxhash64("part"),
        FILE_KEY: build_file_key(),
    }
    rows = rows.withColumns(hashes).drop("part", "row")
    run_task = partial(_run_task, source_table.columns, len(source_table.vector_features), staging_directory)
    task_rows = ArrowFrame.from_spark(rows).add_transform(run_task, "result binary").to_spark().collect()
    if not (results := [pickle.loads(row.result) for row in task_rows]):
        return RowSummary([], {})

    files_by_hash = {hash_text(file): file for file in files}
    groups = _aggregate(pa.concat_tables(summary for summary, _ in results)).to_pylist()
    statistics = [_build_statistics(files_by_hash[group["file_hash"]], group) for group in groups]
    staged_files, entries = defaultdict(list), defaultdict(list)
    for file in (file for _, task_files in results for file in task_files):
        staged_files[file.date].append(file)
    for entry in statistics:
        if not entry.reason:
            entries[entry.day].append(entry)
    staged_days = {
        day: StagedDay(frozenset(entry.key for entry in entries[day]), str(staging_directory), day_files)
        for day, day_files in staged_files.items()
        if sum(file.row_count for file in day_files) == sum(entry.row_count for entry in entries[day])
    }
    return RowSummary(statistics, staged_days)


def _run_task(
    columns: list[str], vector_count: int, staging_directory: str | None, batches: Iterable[pa.Table]
) -> Iterator[pa.Table]:
    """Yield the task's summary and its staged files as one pickled value, unless it has no rows."""
    summaries, days = [], set()

    def select_staged_rows() -> Iterator[pa.Table]:
        for batch in batches:
            summaries.append(_aggregate(_measure_rows(batch, vector_count)))
            days.update(summaries[-1]["date"].to_pylist())
            if staging_directory and len(days) <= MAX_STAGED_DAY_COUNT:
                is_valid, stored = batch["reason"].is_null(), batch.select([*columns, FILE_KEY])
                yield stored if pc.all(is_valid).as_py() else stored.filter(is_valid)

    records = write_task_files(str(staging_directory), select_staged_rows(), DEFAULT_FILE_BYTES)
    files = [WrittenFile(**record) for table in records for record in table.to_pylist()]
    if summaries:
        yield pa.table({"result": [pickle.dumps((_aggregate(pa.concat_tables(summaries)), files))]})


def _measure_rows(rows: pa.Table, vector_count: int) -> pa.Table:
    """Return `GROUP_COLUMNS`, and columns whose names start with the function that aggregates them."""
    micros = rows["time"].cast(pa.int64())
    measures = {
        "sum:rows": rows["line_count"],
        "sum:digest": rows["digest"],
        "any:is_hour": rows["is_hour"],
        "min:time": micros,
        "max:time": micros,
        **{f"any:role:{role}": rows[role].is_valid() for role in OPTIONAL_ROLES if role in rows.column_names},
        **{f"min:hash:{mask}": pc.bit_wise_xor(rows["digest"], mask) for mask in MIN_HASH_MASKS},
        **{
            f"max:vector:{index}": pc.list_value_length(pc.list_element(rows["vectors"], index))
            for index in range(vector_count)
        },
    }
    return pa.table({name: rows[name] for name in GROUP_COLUMNS} | measures)


def _aggregate(measures: pa.Table) -> pa.Table:
    """Return one row per group, with the same columns, so that partial results can be aggregated again."""
    functions = {name: name.partition(":")[0] for name in measures.column_names if name not in GROUP_COLUMNS}
    groups = measures.group_by(GROUP_COLUMNS, use_threads=False).aggregate(list(functions.items()))
    aggregates = {name: groups[f"{name}_{function}"] for name, function in functions.items()}
    return pa.table({name: groups[name] for name in GROUP_COLUMNS} | aggregates)


def _build_statistics(file: str, group: dict[str, Any]) -> FileDayStatistics:
    return FileDayStatistics(
        file=file,
        day=None if group["date"] is None else to_partition(group["date"]),
        reason=group["reason"],
        row_count=group["sum:rows"],
        digest=group["sum:digest"],
        roles=[role for role in OPTIONAL_ROLES if group.get(f"any:role:{role}")],
        has_hours=bool(group["any:is_hour"]),
        key=group[FILE_KEY],
        first_time=group["min:time"] or 0,
        last_time=group["max:time"] or 0,
        min_hashes=[group[f"min:hash:{mask}"] for mask in MIN_HASH_MASKS],
        vector_sizes=[size or 0 for name, size in group.items() if name.startswith("max:vector:")],
    )
