"""Detect the separator, header, decimal mark and line terminator of a CSV file from its first rows."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from tempfile import NamedTemporaryFile

import duckdb
import fsspec

from hopline.config.source import DecimalMark, Source, normalize_column_name
from hopline.config.sources import FeatureSource
from hopline.errors import InputError
from hopline.etl.sources.number_formats import infer_decimal_marks, list_possible_decimal_marks

SEPARATORS = ",;\t|"
HEAD_CHARACTER_COUNT = 1 << 17
HEADER_SEARCH_ROW_COUNT = 20
MAX_COLUMN_COUNT = 10_000


@dataclass(frozen=True)
class CsvDialect:
    separator: str
    header: tuple[str, ...]
    title_rows: tuple[str, ...] = ()  # the rows above the header, each with its cells concatenated
    decimal_mark: DecimalMark | None = None
    # A carriage return before "\n" is trimmed as whitespace, so a file may mix LF and CRLF.
    line_terminator: str = "\n"


def detect_csv_dialect(file: str, source: Source, numeric_columns: Collection[str]) -> CsvDialect:
    """Detect the dialect of `file`. The decimal mark is inferred from `numeric_columns`, which are normalized names."""
    head = read_file_head(file, source.encoding)
    configured_names = [source.get_column(role) for role in source.roles]
    if isinstance(source, FeatureSource):
        configured_names.extend(source.features)
    expected_names = set(map(normalize_column_name, source.header or configured_names))
    dialect = find_header(head, lambda name: name in expected_names)
    if source.header and not _is_header_row(dialect.header, expected_names):
        dialect = _detect_headerless_dialect(file, head, source.list_headers())
    if len(dialect.header) > MAX_COLUMN_COUNT:
        raise InputError(f"{file} has more than {MAX_COLUMN_COUNT:,} columns, which is the limit")
    decimal_mark = source.decimal or _detect_decimal_mark(file, head, dialect, numeric_columns)
    line_terminator = "\r" if head.count("\r") > 2 * head.count("\n") else "\n"
    return replace(dialect, decimal_mark=decimal_mark, line_terminator=line_terminator)


def read_file_head(file: str, encoding: str) -> str:
    """Return the first `HEAD_CHARACTER_COUNT` characters of `file`, decompressed and without a byte order mark."""
    text_options = {"encoding": encoding, "errors": "replace", "newline": ""}
    with fsspec.open(file, "rt", compression="infer", expand=False, **text_options) as reader:
        return reader.read(HEAD_CHARACTER_COUNT).removeprefix("\ufeff")


def find_header(head: str, is_column_name: Callable[[str], bool]) -> CsvDialect:
    """Find the separator and the header, which is the first row of `head` that has the most column names."""

    def count_column_names(cells: list[str]) -> int:
        return sum(map(is_column_name, {normalize_column_name(cell.strip(' "')) for cell in cells}))

    lines = [line.strip("\n") for line in islice(_iter_lines(head), HEADER_SEARCH_ROW_COUNT) if line.strip()] or [""]
    header_line = max(lines, key=lambda line: count_column_names(re.split(f"[{SEPARATORS}]", line)))
    separator = _sniff_separator(header_line)
    rows = [row for row in _parse_rows(head, separator, HEADER_SEARCH_ROW_COUNT) if row] or [[]]
    header = max(rows, key=count_column_names)
    title_rows = rows[: rows.index(header)]
    return CsvDialect(separator, tuple(map(str.strip, header)), tuple(map("".join, title_rows)))


def _is_header_row(cells: tuple[str, ...], expected_names: set[str]) -> bool:
    """Return whether most of `cells` are column names. A data row may contain a few names by chance."""
    match_count = len(expected_names.intersection(map(normalize_column_name, cells)))
    is_majority = 2 * match_count > min(len(expected_names), len(cells))
    return is_majority and match_count >= min(2, len(expected_names))


@cache
def _sniff_separator(header_line: str) -> str:
    """Detect the separator from the header alone, because title rows and malformed rows mislead DuckDB's sniffer."""
    with NamedTemporaryFile("w", encoding="utf-8") as file, duckdb.connect() as database:
        print(header_line, file=file, flush=True)
        return database.execute("SELECT Delimiter FROM sniff_csv(?, comment = '')", [file.name]).fetchall()[0][0]


def _iter_lines(head: str) -> Iterable[str]:
    return io.StringIO(head, newline=None)


def _parse_rows(head: str, separator: str, max_row_count: int | None = None) -> list[list[str]]:
    return list(islice(csv.reader(_iter_lines(head), delimiter=separator, skipinitialspace=True), max_row_count))


def _detect_headerless_dialect(file: str, head: str, headers: list[list[str]]) -> CsvDialect:
    """Choose the separator, and the one of `headers`, for which the most rows have the header's column count."""
    widths_by_separator = {
        separator: [len(row) for row in _parse_rows(head, separator, HEADER_SEARCH_ROW_COUNT)]
        for separator in SEPARATORS
    }
    matching_row_counts = {
        CsvDialect(separator, tuple(header)): widths.count(len(header))
        for header in headers
        for separator, widths in widths_by_separator.items()
    }
    best_dialect = max(matching_row_counts, key=matching_row_counts.__getitem__)
    if matching_row_counts[best_dialect]:
        return best_dialect
    column_count = max((width for widths in widths_by_separator.values() for width in widths), default=0)
    raise InputError(f"{file} has no header row and {column_count} columns, but 'header' names {len(headers[0])}")


def _detect_decimal_mark(
    file: str, head: str, dialect: CsvDialect, numeric_columns: Collection[str]
) -> DecimalMark | None:
    """Return the decimal mark that the numbers in `head` imply, or None if they imply neither mark or both."""
    indices = [index for index, name in enumerate(dialect.header) if normalize_column_name(name) in numeric_columns]
    rows = _parse_rows(head, dialect.separator) if indices else []
    if len(head) >= HEAD_CHARACTER_COUNT - 1:
        rows = rows[:-1]  # The last row is truncated.
    cells = {row[index].strip() for row in rows if len(row) == len(dialect.header) for index in indices}
    marks = infer_decimal_marks(cells)
    if len(marks) == 1:
        return marks.pop()
    ambiguous_cells = [cell for cell in cells if "." in cell and list_possible_decimal_marks(cell)]
    # Files with semicolons usually have decimal commas, so a point in them may be a thousands separator.
    if ambiguous_cells and not marks and dialect.separator == ";":
        example = min(ambiguous_cells)
        raise InputError(f"{file}: {example} could also be {example.replace('.', '')}; set decimal to '.' or ','")
    return None
