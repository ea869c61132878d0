"""Run DuckDB inside a Spark task. It groups and ranks short lists several times faster than Spark's operators do."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import duckdb
import pyarrow as pa

from hopline.storage.temporary_files import create_temporary_directory

# DuckDB spills joins, sorts and sums to disk, but not the state of `list()` or `min(value, n)`.
MAX_LISTED_ROWS = 1_000_000


@contextmanager
def open_task_database(**tables: pa.Table) -> Iterator[duckdb.DuckDBPyConnection]:
    """Open an in-memory database over `tables` that uses one core, like its task, and spills to disk above 1 GB."""
    with (
        create_temporary_directory() as spill_directory,
        duckdb.connect(config={"threads": 1, "memory_limit": "1GB", "temp_directory": spill_directory}) as database,
    ):
        database.execute("SET enable_progress_bar = false")
        for name, table in tables.items():
            database.register(name, table)
        yield database


def collect_lists(pairs: duckdb.DuckDBPyRelation, keys: str, values: Sequence[str]) -> Iterator[pa.Table]:
    """Group `pairs` by the SQL expressions `keys`, and collect each column in `values` into lists.

    At most `MAX_LISTED_ROWS` pairs are grouped at a time, so in a larger input a key can have several lists.
    """
    lists = ", ".join(f"list({name}) AS {name}" for name in values)
    for batch in pairs.to_arrow_reader(MAX_LISTED_ROWS):
        yield _get_list_database().from_arrow(batch).aggregate(f"{keys}, {lists}").to_arrow_table()


@cache
def _get_list_database() -> duckdb.DuckDBPyConnection:
    """Return a second database, because a query on the first would end the result that is being streamed."""
    return duckdb.connect(config={"threads": 1})
