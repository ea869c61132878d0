"""Read Parquet files of `samples` in order, as chunks of NumPy columns, with Petastorm or PyArrow."""

import warnings
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hopline.arrays import Columns, to_columns
from hopline.errors import InputError
from hopline.storage.data_files import DataFile, resolve_file_paths
from hopline.storage.filesystem import is_remote, resolve_filesystem


def choose_reader(requested_reader: str | None) -> str:
    """Resolve the setting `train.reader`. The default is 'petastorm' if it is installed, and 'arrow' otherwise."""
    has_petastorm = find_spec("petastorm") is not None
    if requested_reader == "petastorm" and not has_petastorm:
        raise InputError(
            "train.reader: Petastorm is not installed; install hopline's [petastorm] extra, or use 'arrow'"
        )
    return requested_reader or ("petastorm" if has_petastorm else "arrow")


def read_chunks(reader: str, files: Sequence[DataFile], columns: Sequence[str]) -> Iterator[Columns]:
    """Yield one chunk per row group, with `columns` and `date`.

    `date` comes from each file's partition, because Delta does not guarantee that the files store partition columns.
    """
    files = [file for file in files if file.row_count]
    if not files:
        return
    read_row_groups = {"petastorm": _read_with_petastorm, "arrow": _read_with_arrow}[reader]
    file_end_offsets = np.cumsum([file.row_count for file in files])
    row_offset = 0
    for chunk in read_row_groups(files, columns):
        row_count = len(chunk[columns[0]])
        file = files[np.searchsorted(file_end_offsets, row_offset, side="right")]
        yield chunk | {"date": np.full(row_count, file.day)}
        row_offset += row_count


def _read_with_arrow(files: Sequence[DataFile], columns: Sequence[str]) -> Iterator[Columns]:
    filesystem, paths = resolve_file_paths(files)
    for path in paths:
        with pq.ParquetFile(path, filesystem=filesystem) as file:
            for row_group_index in range(file.num_row_groups):
                yield to_columns(file.read_row_group(row_group_index, columns, use_threads=False))


def _read_with_petastorm(files: Sequence[DataFile], columns: Sequence[str]) -> Iterator[Columns]:
    warnings.filterwarnings("ignore", category=FutureWarning, module="petastorm|pyarrow")
    from petastorm import make_batch_reader

    # Petastorm corrupts object store URLs, but it accepts any path as a file:// URL with an explicit file system.
    filesystem = _create_legacy_filesystem(files[0].uri) if is_remote(files[0].uri) else None
    _, paths = resolve_file_paths(files)
    urls = [f"file:///{path.lstrip('/')}" for path in paths]
    if any("#" in url or "?" in url for url in urls):
        raise InputError("lake: Petastorm cannot open a path with # or ? in it; rename it, or set train.reader: arrow")
    # Petastorm's end-of-epoch detection races with its ventilator thread, and can drop the last row groups. The reader
    # therefore repeats indefinitely, on this thread and in file order, and the loop stops at the known row count.
    column_patterns = [f"{name}$" for name in columns]
    reader = make_batch_reader(
        urls,
        column_patterns,
        reader_pool_type="dummy",
        shuffle_row_groups=False,
        num_epochs=None,
        filesystem=filesystem,
    )
    try:
        remaining_row_count = sum(file.row_count for file in files)
        while remaining_row_count > 0:
            row_group = _read_next_row_group(reader)
            remaining_row_count -= len(row_group)
            yield to_columns(row_group)
    finally:  # the reader's context manager is not used, because its `__exit__` prints to standard output
        reader.stop()


def _read_next_row_group(reader: Any) -> pa.Table:
    """Return the next row group of a Petastorm batch reader as an Arrow table.

    The public iterator converts list columns to matrices one row at a time, which takes three times as long. This
    function uses a private attribute instead, so it relies on the `petastorm==0.13.1` pin in pyproject.toml.
    """
    return reader._workers_pool.get_results()


def _create_legacy_filesystem(uri: str) -> object:
    """Adapt the file system of `uri` to PyArrow's legacy interface, which is the only one that Petastorm supports."""
    from pyarrow.filesystem import FileSystem

    filesystem, _ = resolve_filesystem(uri)

    class LegacyFileSystem(FileSystem):  # type: ignore[misc]
        """The adapter. Petastorm receives only file paths, so no path is a directory."""

        open = staticmethod(filesystem.open)
        exists = staticmethod(filesystem.exists)

        def isfile(self, path: str) -> bool:
            return True

        def isdir(self, path: str) -> bool:
            return False

    return LegacyFileSystem()
