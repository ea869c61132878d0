"""Read a table's Parquet files with pyarrow. This module does not import `deltalake`, so a served model can use it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.fs

from hopline.fingerprint import serialize_record
from hopline.schema.splits import Partition
from hopline.storage.filesystem import is_remote, resolve_filesystem


@dataclass(frozen=True)
class DataFile:
    """One Parquet file of a lake table."""

    uri: str
    day: Partition
    row_count: int
    byte_count: int

    def serialize(self) -> str:
        fields = {"uri": self.uri, "day": self.day, "rows": self.row_count, "size": self.byte_count}
        return serialize_record("DataFile", fields)


class WrittenFile(NamedTuple):
    """A Parquet file that is ready to be committed."""

    date: Partition
    path: str  # relative to the table
    size: int  # in bytes
    row_count: int


def read_files(files: Sequence[DataFile], schema: pa.Schema, where: ds.Expression | None = None) -> pa.Table:
    """Read the columns in `schema` from `files`, keeping the rows that match `where`."""
    if not files:
        return schema.empty_table()
    filesystem, paths = resolve_file_paths(files)
    return ds.dataset(paths, schema, format="parquet", filesystem=filesystem).to_table(filter=where)


def scan_files(files: Sequence[DataFile], schema: pa.Schema) -> Iterator[pa.Table]:
    """Yield one table per file with the columns in `schema`, or one empty table if there are no files."""
    if not files:
        yield schema.empty_table()
    for file in files:
        yield read_files([file], schema)


def resolve_file_paths(files: Sequence[DataFile]) -> tuple[pyarrow.fs.FileSystem, list[str]]:
    """Return the pyarrow file system that holds `files`, and their paths on it."""
    if not is_remote(files[0].uri):
        return pyarrow.fs.LocalFileSystem(), [file.uri for file in files]
    handler = pyarrow.fs.FSSpecHandler(resolve_filesystem(files[0].uri)[0])
    return pyarrow.fs.PyFileSystem(handler), [resolve_filesystem(file.uri)[1] for file in files]
