"""Vectorized conversions between Arrow lists and NumPy matrices, and helpers for grouping rows."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Columns = dict[str, np.ndarray]  # a table: arrays by column name, with one row per index of the first axis
Item = TypeVar("Item")


def to_matrix(lists: pa.ChunkedArray, width: int) -> np.ndarray:
    """Convert N lists of at most `width` numbers to an (N, width) matrix, padded with zeros."""
    values = pc.list_flatten(lists).to_numpy()
    if len(values) == len(lists) * width:
        return values.reshape(len(lists), width)
    matrix = np.zeros((len(lists), width), values.dtype)
    matrix[np.arange(width) < pc.list_value_length(lists).to_numpy()[:, None]] = values
    return matrix


def to_lists(matrix: np.ndarray) -> pa.ListArray:
    """Convert an (N, ...) array to N lists, flattening every axis but the first."""
    width = int(np.prod(matrix.shape[1:]))
    return pa.ListArray.from_arrays(np.arange(len(matrix) + 1, dtype=np.int32) * width, matrix.ravel())


def to_columns(table: pa.Table) -> Columns:
    """Convert a non-empty table to arrays. A list column becomes a matrix, so its lists must have equal lengths."""
    return {
        name: to_matrix(column, len(column[0])) if pa.types.is_list(column.type) else column.to_numpy()
        for name, column in zip(table.column_names, table.columns, strict=True)
    }


def mark_run_starts(*columns: np.ndarray) -> np.ndarray:
    """Return a mask that is true at the first row and wherever any column differs from the previous row."""
    is_start = np.ones(len(columns[0]), bool)
    is_start[1:] = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return is_start


def pick_row_per_group(group_ids: np.ndarray, group_count: int) -> np.ndarray:
    """Return the index of an arbitrary row of each group. `group_ids` gives each row's group, from 0."""
    row_indices = np.empty(group_count, np.int64)
    row_indices[group_ids] = np.arange(len(group_ids))
    return row_indices


def enumerate_within_groups(group_sizes: np.ndarray) -> np.ndarray:
    """Return each row's index within its group. For example, sizes [2, 3] give [0, 1, 0, 1, 2]."""
    return np.arange(group_sizes.sum()) - np.repeat(np.cumsum(group_sizes) - group_sizes, group_sizes)


def find_key_rows(sorted_keys: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices in `sorted_keys` of all the rows of each of `keys` in turn, and each key's row count."""
    starts = sorted_keys.searchsorted(keys)
    row_counts = sorted_keys.searchsorted(keys, "right") - starts
    return starts.repeat(row_counts) + enumerate_within_groups(row_counts), row_counts


def dot_rows(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", first, second)


def normalize_rows(matrix: np.ndarray) -> np.ndarray:
    """Scale each row to length 1. A row that is zero but for rounding errors becomes zero."""
    norms = np.sqrt(dot_rows(matrix, matrix))[:, None]
    return matrix / np.where(norms > 1e-5, norms, np.float32(np.inf))


def batch_by_size(items: Iterable[Item], min_size: int, get_size: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Yield lists of consecutive items whose total size just reaches `min_size`. The last list may be smaller."""
    batch: list[Item] = []
    batch_size = 0
    for item in items:
        batch.append(item)
        batch_size += get_size(item)
        if batch_size >= min_size:
            yield batch
            batch = []
            batch_size = 0
    if batch:
        yield batch
