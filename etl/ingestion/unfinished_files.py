"""Recognize a file that is still being written, and estimate the first day that it can have rows for."""

import io
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import PurePosixPath

import pyarrow as pa

from hopline.errors import InputError
from hopline.etl.sources.listing import SourceListing
from hopline.etl.sources.parquet_reader import PARQUET_MAGIC
from hopline.etl.sources.text_files import get_codec, open_file
from hopline.schema import dates

HEAD_LINE_COUNT = 1000
HEAD_BUFFER_BYTES = 64
READ_BLOCK_BYTES = 1 << 20
MAX_PLAIN_TEXT_BYTES = 1 << 16  # A larger text file has enough complete rows to be read without its last line.
# A year, a month and a day, as in 20210607, 2021/06/07 or year=2021/month=6/day=7.
PATH_DATE_PATTERNS = (r"(?<!\d)(20\d\d)(\d\d)(\d\d)", r"(?<!\d)(20\d\d)\D{1,8}(\d\d?)\D{1,8}(\d\d?)(?!\d)")


def is_truncated(file: str, listing: SourceListing) -> bool:
    """Return whether `file` starts as its format requires, but has no proper end."""
    byte_count = listing.file_sizes[file]
    if listing.format == "delta":
        return False
    try:
        with open_file(file) as stream:
            if listing.format == "parquet":
                end = stream.read_at(len(PARQUET_MAGIC), max(len(PARQUET_MAGIC), byte_count - len(PARQUET_MAGIC)))
                return stream.read_at(len(PARQUET_MAGIC), 0) == PARQUET_MAGIC != end
            if not (codec := get_codec(file)):
                return byte_count <= MAX_PLAIN_TEXT_BYTES and not stream.read().endswith((b"\n", b"\r"))
            reader = pa.input_stream(stream, codec)
            while reader.read(READ_BLOCK_BYTES):
                pass
            return False
    except OSError as error:  # Any other error means that the file is damaged or cannot be opened.
        return "Truncated compressed stream" in str(error)


def read_complete_lines(file: str) -> Iterator[bytes]:
    """Yield the first complete lines of a truncated text file."""
    with suppress(OSError), open_file(file) as stream:
        # A read that reaches the end of a truncated stream returns nothing, so the reads are short.
        reader = io.BufferedReader(pa.input_stream(stream, get_codec(file)), HEAD_BUFFER_BYTES)
        yield from (line for line in islice(reader, HEAD_LINE_COUNT) if line.endswith(b"\n"))


def infer_day_from_name(file: str, days_by_file: Mapping[str, int]) -> int | None:
    """Extrapolate from the name and the day of the file that sorts before `file`. Return None if they show no pattern.

    The date in a name is not used directly, because a file may be named after the day on which it was exported.
    """
    if not (previous := max((other for other in days_by_file if other < file), default=None)):
        return None
    previous_day = days_by_file[previous]
    if (name_day := _find_date(file)) and (previous_name_day := _find_date(previous)):
        return dates.add_days(previous_day, (dates.to_date(name_day) - dates.to_date(previous_name_day)).days)
    number, previous_number = _find_last_number(file), _find_last_number(previous)
    if number and number <= 31 and previous_number == dates.to_date(previous_day).day:
        return dates.add_days(previous_day, number - previous_number)
    return None


def _find_date(path: str) -> int | None:
    """Return the last valid date in `path`."""
    matches = [match for pattern in PATH_DATE_PATTERNS for match in re.finditer(pattern, path)]
    for match in sorted(matches, key=re.Match.start, reverse=True):
        with suppress(InputError):
            return dates.parse_day("{}{:0>2}{:0>2}".format(*match.groups()))
    return None


def _find_last_number(path: str) -> int | None:
    numbers = re.findall(r"\d+", PurePosixPath(path).name.partition(".")[0])
    return int(numbers[-1]) if numbers else None
