"""Memory-mapped tables that can be larger than memory, and the external sort that writes them.

A table is a directory with one `.npy` file per column, sorted by the int64 column `key`. Each file ends with an extra
row of zeros, which a lookup returns for a missing key.

The sort writes each input chunk to disk as a sorted run, and then merges the runs one key range at a time. Keys are
uniformly distributed hashes, so equal ranges have about equal sizes. On 3 million rows with matrix columns, DuckDB's
ORDER BY took twice the CPU time of this sort and more than twice the memory.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.lib import format as npy_format

from hopline.arrays import Columns
from hopline.lookup import Lookup, build_sorted_key_index
from hopline.storage.temporary_files import create_temporary_directory

SORT_BUFFER_BYTES = 32 << 20  # the approximate size of one key range, which is sorted in memory


def save_tables(directory: Path, chunks: Iterable[Mapping[str, Columns]], then_by: Sequence[str] = ()) -> None:
    """Write each table to `directory / name`, sorted by `key` and then by the columns `then_by`.

    Each chunk maps some of the table names to unsorted rows. Rows that compare equal keep their input order.
    """
    with create_temporary_directory() as run_directory:
        run_lengths_by_table = defaultdict(list)
        for chunk in chunks:
            for name, rows in chunk.items():
                _append_rows(Path(run_directory, name), _sort_rows(rows))
                run_lengths_by_table[name].append(len(rows["key"]))
        for name, run_lengths in run_lengths_by_table.items():
            for rows in _iter_key_ranges(Path(run_directory, name), run_lengths):
                _append_rows(directory / name, _sort_rows(rows, then_by))
            _append_zero_row(directory / name)


def load_table(directory: Path) -> Columns:
    """Memory-map the table in `directory`, without its final row of zeros."""
    return {name: column[:-1] for name, column in _map_columns(directory).items()}


def load_lookups(directory: Path, is_hashed: bool = True) -> dict[str, Lookup]:
    """Memory-map a table whose keys are distinct, as a lookup from `key` to each other column."""
    columns = _map_columns(directory)
    index = build_sorted_key_index(columns.pop("key")[:-1], is_hashed)
    return {name: Lookup(index, values, missing=None) for name, values in columns.items()}


def _iter_key_ranges(directory: Path, run_lengths: Sequence[int]) -> Iterator[Columns]:
    """Yield the rows of each key range in ascending order. `directory` holds consecutive sorted runs."""
    range_count = 1 + sum(file.stat().st_size for file in directory.iterdir()) // SORT_BUFFER_BYTES
    run_offsets = _find_range_offsets(_map_columns(directory)["key"], run_lengths, range_count)
    for index in range(range_count):
        # Mapping the files again for each range releases the pages that the previous range read.
        yield {
            name: np.concatenate([column[offsets[index] : offsets[index + 1]] for offsets in run_offsets])
            for name, column in _map_columns(directory).items()
        }


def _find_range_offsets(keys: np.ndarray, run_lengths: Sequence[int], range_count: int) -> list[list[int]]:
    """Return, for each run, the `range_count + 1` row offsets that divide it into equal ranges of int64 keys."""
    split_keys = np.array([2**64 * index // range_count - 2**63 for index in range(1, range_count)], np.int64)
    return [
        [start, *(start + keys[start:end].searchsorted(split_keys)), end]
        for start, end in pairwise(np.cumsum([0, *run_lengths]))
    ]


def _sort_rows(rows: Columns, then_by: Sequence[str] = ()) -> Columns:
    order = np.lexsort([rows[name] for name in reversed(["key", *then_by])])
    return {name: column.take(order, 0) for name, column in rows.items()}


def _map_columns(directory: Path) -> Columns:
    return {file.stem: np.asarray(np.load(file, mmap_mode="r")) for file in directory.glob("*.npy")}


def _append_zero_row(directory: Path) -> None:
    columns = _map_columns(directory)
    _append_rows(directory, {name: np.zeros((1, *column.shape[1:]), column.dtype) for name, column in columns.items()})


def _append_rows(directory: Path, rows: Columns) -> None:
    """Append each column to its `.npy` file in place. NumPy pads the header so that the first axis can grow."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, column in rows.items():
        path = directory / f"{name}.npy"
        if not path.exists():
            np.save(path, column[:0])
        saved_column = np.load(path, mmap_mode="r")
        header = npy_format.header_data_from_array_1_0(saved_column)
        header["shape"] = (len(saved_column) + len(column), *saved_column.shape[1:])
        with path.open("r+b") as file:
            npy_format.write_array_header_1_0(file, header)
            file.seek(0, os.SEEK_END)
            column.astype(saved_column.dtype, copy=False).tofile(file)
