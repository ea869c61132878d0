"""The types that connect the reader of each file format with the Spark tasks that run it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import duckdb
import pyarrow as pa

from hopline.config.source import DecimalMark
from hopline.errors import InputError

UNPARSED_COLUMN = "_hopline_unparsed"  # the text of a malformed row, and null for other rows


class FileSplit(NamedTuple):
    """One of the `split_count` ranges of about equal size into which a file of `byte_count` bytes is divided."""

    file: str
    byte_count: int = 0
    split_index: int = 0
    split_count: int = 1


@dataclass(frozen=True)
class FileLayout:
    """The columns of one file, and the function that reads them.

    `read` takes a split and the part of `schema` to read. Its tables can also have `UNPARSED_COLUMN`.
    """

    schema: pa.Schema
    read: Callable[[FileSplit, pa.Schema], Iterator[pa.Table]]
    decimal_mark: DecimalMark | None


class UnreadableFileError(InputError):
    """A file that is damaged, inaccessible or not in its format. The message is `<file> cannot be read: <cause>`."""

    SEPARATOR = " cannot be read: "

    @property
    def file(self) -> str:
        return str(self).partition(self.SEPARATOR)[0]


@contextmanager
def report_read_errors(file: str) -> Iterator[None]:
    """Convert the errors that a damaged or inaccessible `file` causes to an `UnreadableFileError`."""
    try:
        yield
    except (OSError, ValueError, duckdb.Error, pa.ArrowException) as error:
        raise UnreadableFileError(f"{file}{UnreadableFileError.SEPARATOR}{error}") from None
