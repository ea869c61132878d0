"""Group the user's files by their columns, and find one path or pattern that matches each group."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

from hopline.config.source import FileFormat, Source, normalize_column_name
from hopline.errors import InputError
from hopline.etl.sources.csv_dialect import find_header, read_file_head
from hopline.etl.sources.listing import COMPRESSION_SUFFIXES, detect_file_format, list_path
from hopline.etl.sources.readers import READ_ERRORS, read_parquet_schema
from hopline.jobs.init.column_inference import is_role_name


@dataclass(frozen=True)
class FileGroup:
    path: str
    format: FileFormat
    header: tuple[str, ...]  # of a CSV file; its first row if it has no header
    files: list[str]
    byte_count: int


def group_files(paths: Sequence[str], user_settings: Source) -> tuple[list[FileGroup], dict[str, str]]:
    """Return the groups, largest first, and the reason that each other file is skipped."""
    # "csv" only stops the listing from requiring a single format. Each file's format is detected below.
    listings = {path: list_path(path, "init", "csv") for path in paths}
    groups, file_sizes = [], {}
    for path, listing in listings.items():
        if listing.format == "delta":
            groups.append(FileGroup(path, "delta", (), list(listing.file_sizes), sum(listing.file_sizes.values())))
        else:
            file_sizes.update(listing.file_sizes)

    headers_by_group: dict[tuple[FileFormat, Hashable], dict[str, tuple[str, ...]]] = defaultdict(dict)
    skipped = {}
    for file in file_sizes:
        lacks_format_suffix = PurePosixPath(file).suffix in ("", *COMPRESSION_SUFFIXES)  # such as Avazu's train.gz
        if not (
            file_format := user_settings.format or detect_file_format(file) or ("csv" if lacks_format_suffix else None)
        ):
            skipped[file] = "it is not CSV, JSON Lines or Parquet by its name; --set format=csv reads it anyway"
            continue
        try:
            group_key, header = _read_group_key(file, file_format, user_settings)
            headers_by_group[file_format, group_key][file] = header
        except READ_ERRORS as error:
            skipped[file] = f"it cannot be read: {error}"

    for (file_format, _), headers in headers_by_group.items():
        files = sorted(headers)
        exact_paths = (path for path, listing in listings.items() if list(listing.file_sizes) == files)
        group_path = next(exact_paths, None) or _find_exact_pattern(files)
        groups.append(
            FileGroup(group_path, file_format, headers[files[0]], files, sum(file_sizes[file] for file in files))
        )
    return sorted(groups, key=lambda group: -group.byte_count), skipped


def is_data_row(row: Sequence[str]) -> bool:
    """Return whether the row that should be the header contains values instead of column names."""
    return any(re.fullmatch(r"[-+]?\d[\d.:/ TZ+-]*", cell) for cell in row) and sum(map(is_role_name, row)) < 2


def _read_group_key(file: str, file_format: FileFormat, user_settings: Source) -> tuple[Hashable, tuple[str, ...]]:
    """Return a key that all files of one source share, and a CSV file's header."""
    if file_format == "parquet":
        return frozenset(map(normalize_column_name, read_parquet_schema(file).names)), ()
    if file_format == "json":  # its keys may differ from line to line, so files are grouped by name
        return re.sub(r"\d[^/]*", "", file), ()
    if user_settings.header:
        return None, tuple(user_settings.header)
    user_columns = set(map(normalize_column_name, user_settings.columns.values()))
    head = read_file_head(file, user_settings.encoding)
    header = find_header(head, lambda name: name in user_columns or is_role_name(name)).header
    return len(header) if is_data_row(header) else frozenset(map(normalize_column_name, header)), header


def _find_exact_pattern(files: list[str]) -> str:
    """Return the most general path that matches only `files`, so that later days' files will match it too."""
    for path in _iter_candidate_patterns(files):
        with suppress(InputError):
            if list(list_path(path, "init", "csv").file_sizes) == files:
                return path
    raise InputError(
        f"{files[0]} and {files[-1]} have the same columns, but no one pattern matches only the files that have them; "
        "move those to a separate directory"
    )


def _iter_candidate_patterns(files: list[str]) -> Iterator[str]:
    if len(files) == 1:
        yield files[0]
    directory = _get_common_prefix(files).rpartition("/")[0]
    yield directory
    names_by_depth = list(zip(*(file.removeprefix(directory).split("/") for file in files), strict=False))
    for wildcard, variable_suffix in (("*", r"\d.*"), ("[0-9]*", r"\d.*"), ("*", "")):
        yield directory + "/".join(_build_name_pattern(names, wildcard, variable_suffix) for names in names_by_depth)


def _build_name_pattern(names: Sequence[str], wildcard: str, variable_suffix: str) -> str:
    """Return the names' common prefix without `variable_suffix`, then `wildcard`, then their common extensions."""
    if len(set(names)) == 1:
        return glob.escape(names[0])
    prefix = re.sub(variable_suffix, "", _get_common_prefix(names))
    common_suffix = _get_common_prefix([name[::-1] for name in names])[::-1]
    return glob.escape(prefix) + wildcard + "".join(re.findall(r"\.[A-Za-z]\w*", common_suffix))


def _get_common_prefix(texts: Sequence[str]) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071 (the prefix is meant to be by character)
