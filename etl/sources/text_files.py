"""Read a text file, or one split of it, as decompressed and decoded blocks of whole lines."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath

import pyarrow as pa

from hopline.etl.sources.file_layout import FileSplit
from hopline.storage.filesystem import resolve_filesystem

CODECS_BY_SUFFIX = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd"}
BYTE_ORDER_MARK = "\ufeff"
MAX_LINE_LENGTH = 10_000_000  # in characters; it also limits a quoted value
HEAD_CHARACTER_COUNT = 1 << 17
# The first block is short, because a CSV block that has a header or a title is parsed more slowly.
FIRST_BLOCK_LENGTH = 1 << 12
BLOCK_LENGTH = 1 << 22


def get_codec(file: str) -> str | None:
    """Return the compression codec that the suffix of `file` implies."""
    return CODECS_BY_SUFFIX.get(PurePosixPath(file).suffix.lower())


@contextmanager
def open_file(file: str) -> Iterator[pa.NativeFile]:
    filesystem, path = resolve_filesystem(file)
    with filesystem.open(path) as reader:
        yield pa.PythonFile(reader, "r")


def decode_stream(stream: pa.NativeFile, file: str, encoding: str) -> io.TextIOWrapper:
    """Decompress and decode `stream`. Every line ending becomes a line feed, and invalid bytes become U+FFFD."""
    return io.TextIOWrapper(pa.input_stream(stream, get_codec(file)), encoding, errors="replace")


def read_file_head(file: str, encoding: str) -> str:
    """Return the first `HEAD_CHARACTER_COUNT` characters of `file`, without a byte order mark."""
    with open_file(file) as stream:
        return decode_stream(stream, file, encoding).read(HEAD_CHARACTER_COUNT).removeprefix(BYTE_ORDER_MARK)


def read_blocks(split: FileSplit, encoding: str, quote: bytes | None = None) -> Iterator[str]:
    """Yield the text of `split` in blocks that end with a line feed.

    The splits of a file cover each line once. No split starts inside a value that is enclosed in `quote`.
    """
    with open_file(split.file) as stream:
        if split.split_count > 1 and not (get_codec(split.file) or encoding.startswith(("utf-16", "utf-32"))):
            if (start := _find_split_start(stream, split, split.split_index, quote)) is None:
                return
            later_indices = range(split.split_index + 1, split.split_count)
            later_starts = (_find_split_start(stream, split, index, quote) for index in later_indices)
            stream = stream.get_stream(start, next(filter(None, later_starts), stream.size()) - start)
        elif split.split_index:
            return
        reader, block_length = decode_stream(stream, split.file, encoding), FIRST_BLOCK_LENGTH
        while block := reader.read(block_length):
            block = block.removeprefix(BYTE_ORDER_MARK) + reader.readline(MAX_LINE_LENGTH + 1)
            if len(block.removesuffix("\n").rpartition("\n")[2]) > MAX_LINE_LENGTH:
                raise ValueError(f"it has a line of more than {MAX_LINE_LENGTH:,} characters, which is the limit")
            yield block if block.endswith("\n") else block + "\n"
            block_length = BLOCK_LENGTH


def _find_split_start(stream: pa.NativeFile, split: FileSplit, split_index: int, quote: bytes | None) -> int | None:
    """Return the offset of the first line of a split, or None if the previous split must read its lines too."""
    if not split_index:
        return 0
    offset = split.byte_count * split_index // split.split_count
    if not (line_length := stream.read_at(BLOCK_LENGTH, offset).find(b"\n") + 1):
        return None
    start = offset + line_length
    window_bytes = min(start, MAX_LINE_LENGTH)
    return None if quote and quote in stream.read_at(window_bytes, start - window_bytes) else start
