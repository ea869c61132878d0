"""List the files of a source, and fingerprint them to detect changes, without Spark."""

import glob
import os
from collections import defaultdict
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import chain, repeat, takewhile
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from hopline.config.source import FileFormat, Source
from hopline.errors import InputError
from hopline.fingerprint import compute_fingerprint
from hopline.storage.filesystem import is_remote, resolve_filesystem, validate_store_access

FORMATS_BY_SUFFIX: dict[str, FileFormat] = {
    ".csv": "csv",
    ".tsv": "csv",
    ".txt": "csv",
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
    ".parquet": "parquet",
}
COMPRESSION_SUFFIXES = (".gz", ".bz2")
# Python and Spark format values of these types identically, so both derive the same path for a Delta partition.
SUPPORTED_PARTITION_TYPES = ("string", "short", "integer", "long", "date")
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class SourceListing:
    """The files of a source. For a Delta table, each "file" is a partition, the smallest unit that can be read."""

    format: FileFormat
    root: str
    file_fingerprints: dict[str, str]  # by URI; a fingerprint changes whenever its file does
    file_sizes: dict[str, int]  # by URI, in bytes
    last_write_time: float  # of the newest file, in seconds since the epoch
    delta_version: int | None = None
    partition_columns: list[str] = field(default_factory=list)


class _StrictLocalFileSystem(LocalFileSystem):  # type: ignore[misc]
    """Fails on a directory that `pattern` could match and that cannot be listed, where fsspec would omit it."""

    def __init__(self, pattern: str, setting: str) -> None:
        super().__init__()
        self._pattern = PurePosixPath(pattern)
        self._setting = setting

    def ls(self, path: str, detail: bool = False, **options: Any) -> list[Any]:
        try:
            entries = super().ls(path, detail=True)
            # fsspec does not resolve the links in a listing.
            entries = [self._resolve_link(entry) if entry["islink"] else entry for entry in entries]
        except OSError as error:  # `walk` catches this type, but not `InputError`
            if self._could_match(path) and os.path.lexists(path):
                raise InputError(f"{self._setting}: cannot list {path}: {error}") from None
            return []
        return entries if detail else [entry["name"] for entry in entries]

    def _resolve_link(self, entry: dict[str, Any]) -> dict[str, Any]:
        return self.info(entry["name"]) if self._could_match(entry["name"]) else entry

    def _could_match(self, path: str) -> bool:
        patterns = takewhile("**".__ne__, self._pattern.parts)
        return all(
            name == pattern or (fnmatchcase(name, pattern) and not _is_hidden(name))
            for name, pattern in zip(PurePosixPath(path).parts, chain(patterns, repeat("*")), strict=False)
        )


def list_source(name: str, source: Source) -> SourceListing:
    return list_path(source.path, f"sources.{name}.path", source.format)


def list_path(uri: str, setting: str, file_format: FileFormat | None) -> SourceListing:
    """List the non-empty files at `uri`, which is a file, a directory, a glob pattern or a Delta table.

    Error messages start with `setting`. If `file_format` is None, the format is inferred from the file names.
    """
    validate_store_access(uri, setting)
    try:
        return _list_files(uri, setting, file_format)
    except (OSError, DeltaError) as error:
        raise InputError(f"{setting}: cannot list {uri}: {error}") from None


def _list_files(uri: str, setting: str, file_format: FileFormat | None) -> SourceListing:
    filesystem, path = resolve_filesystem(uri)
    if not is_remote(uri):
        filesystem = _StrictLocalFileSystem(path, setting)
    if filesystem.exists(f"{path}/_delta_log"):
        return _list_delta_table(uri)
    if file_format == "delta":
        raise InputError(f"{setting}: {uri} is not a Delta table, because it has no _delta_log")

    uri_prefix = uri.removesuffix(path)
    root, matches = _expand_path(filesystem, path)
    file_details = {}
    for match in matches:
        for file, details in filesystem.find(match, detail=True).items():
            if "/_delta_log/" in file:
                table_uri = uri_prefix + file.partition("/_delta_log/")[0]
                raise InputError(
                    f"{setting}: {table_uri} is a Delta table, whose files include deleted rows; "
                    "set the path to that table alone"
                )
            if not any(map(_is_hidden, PurePosixPath(file).relative_to(root).parts)):
                file_details[uri_prefix + file] = details
    sizes = {file: details["size"] for file, details in sorted(file_details.items()) if details["size"]}
    if not sizes:
        raise InputError(f"{setting}: no file with any content matches {uri}")
    fingerprints = {file: _compute_file_fingerprint(file_details[file]) for file in sizes}
    file_format = file_format or _detect_common_format(setting, list(sizes))
    last_write_time = max(_get_write_time(file_details[file]) for file in sizes)
    return SourceListing(file_format, uri_prefix + root, fingerprints, sizes, last_write_time)


def detect_file_format(file: str) -> FileFormat | None:
    """Return the format that the suffix of `file` implies, ignoring any compression suffix."""
    path = PurePosixPath(file.lower())
    if path.suffix in COMPRESSION_SUFFIXES:
        path = path.with_suffix("")
    return FORMATS_BY_SUFFIX.get(path.suffix)


def _expand_path(filesystem: AbstractFileSystem, path: str) -> tuple[str, list[str]]:
    """Return the deepest existing directory of `path`, and the files and directories that `path` matches."""
    if filesystem.exists(path):
        root = path if filesystem.isdir(path) else str(PurePosixPath(path).parent)
        return root, [path]
    # Existing directories are matched literally, even if their names contain glob characters such as brackets.
    root = next((str(parent) for parent in PurePosixPath(path).parents if filesystem.exists(str(parent))), "")
    return root, filesystem.glob(glob.escape(root) + path.removeprefix(root))


def _is_hidden(name: str) -> bool:
    return (name.startswith((".", "_")) and "=" not in name) or name == "lost+found"


def _get_write_time(details: dict[str, Any]) -> float:
    return details["LastModified"].timestamp() if "LastModified" in details else details.get("mtime", 0)


def _compute_file_fingerprint(details: dict[str, Any]) -> str:
    # `created` is the inode change time, which advances even when a copy preserves `mtime`.
    return compute_fingerprint([details.get(key) for key in ("size", "mtime", "created", "ETag", "LastModified")])


def _detect_common_format(setting: str, files: list[str]) -> FileFormat:
    example_files: dict[FileFormat, str] = {}
    for file in files:
        file_format = detect_file_format(file)
        if not file_format:
            raise InputError(
                f"{setting}: cannot infer the format of {file}; set 'format' to csv, json or parquet, "
                "or exclude the file with a pattern such as logs/*.csv"
            )
        example_files[file_format] = file
    if len(example_files) > 1:
        raise InputError(f"{setting} mixes formats ({' and '.join(example_files.values())}); restrict it to one format")
    return next(iter(example_files))


def _list_delta_table(uri: str) -> SourceListing:
    table = DeltaTable(uri)
    add_actions = pa.table(table.get_add_actions(flatten=True)).to_pylist()
    last_write_time = max((action["modification_time"] for action in add_actions), default=0) / 1000
    if table.protocol().min_reader_version > 1:
        # Deletion vectors and column renames change rows without changing files, so the table is listed as one unit.
        fingerprint = compute_fingerprint(table.metadata().id, table.version())
        total_bytes = sum(action["size_bytes"] for action in add_actions)
        return SourceListing("delta", uri, {uri: fingerprint}, {uri: total_bytes}, last_write_time, table.version())

    column_types = {column.name: column.type.type for column in table.schema().fields}
    partition_columns = [
        column for column in table.metadata().partition_columns if column_types[column] in SUPPORTED_PARTITION_TYPES
    ]
    files_by_partition = defaultdict(list)
    for action in add_actions:
        directories = [_format_partition_name(column, action[f"partition.{column}"]) for column in partition_columns]
        files_by_partition["/".join([uri, *directories])].append((action["path"], action["size_bytes"]))
    fingerprints = {
        partition: compute_fingerprint(sorted(files), column_types) for partition, files in files_by_partition.items()
    }
    sizes = {partition: sum(size for _, size in files) for partition, files in files_by_partition.items()}
    return SourceListing("delta", uri, fingerprints, sizes, last_write_time, table.version(), partition_columns)


def _format_partition_name(column: str, value: object) -> str:
    return f"{column}={NULL_PARTITION if value in (None, '') else value}"
