"""Split CSV text into records, so that a quote that is not closed affects only its own cell.

The CSV parsers of Python, Arrow and DuckDB either fail at such a quote or join all the lines up to the next one.
"""

import re
from functools import cache, partial
from typing import NamedTuple

from hopline.etl.sources.text_files import MAX_LINE_LENGTH

MIN_DISTINCTIVE_COLUMN_COUNT = 3  # With fewer columns, the lines of a quoted value can resemble rows by chance.
MIN_WHOLE_ROW_SHARE = 0.75


class Record(NamedTuple):
    text: str
    cells: list[str]


def split_records(
    text: str, delimiter: str, escape: str = '"', column_count: int = 0, is_complete: bool = True
) -> tuple[list[Record], str]:
    """Return the records of `text`, which ends with a line feed, and the text that remains.

    Text remains only if it ends inside a quoted value and `is_complete` is false. A quote is an ordinary character if
    it is never closed at the end of a cell, or if most lines that it would join have `column_count` cells each.
    """
    parse_record = partial(_parse_record, text, delimiter, escape)
    records, start = [], 0
    while start < len(text):
        line = text[start : text.index("\n", start)]
        record = Record(line, line.split(delimiter)) if '"' not in line else parse_record(start, True)
        if not (record or is_complete) and len(text) - start <= MAX_LINE_LENGTH:
            break
        if not record or _joins_rows(record.text, delimiter, column_count):
            record = parse_record(start, False)
        assert record
        records.append(record)
        start += len(record.text) + 1
    return records, text[start:]


def _joins_rows(text: str, delimiter: str, column_count: int) -> bool:
    if "\n" not in text or column_count < MIN_DISTINCTIVE_COLUMN_COUNT:
        return False
    cell_counts = [line.count(delimiter) + 1 for line in text.split("\n") if line]
    return cell_counts.count(column_count) >= MIN_WHOLE_ROW_SHARE * len(cell_counts)


def _parse_record(text: str, delimiter: str, escape: str, start: int, is_multiline: bool) -> Record | None:
    """Return the record at the offset `start`, or None if `text` ends inside one of its quoted values."""
    cells = []
    for match in _compile_cell_pattern(delimiter, escape, is_multiline).finditer(text, start):
        quoted, plain, terminator = match.groups()
        if quoted is None:
            cells.append(plain)
        else:
            cells.append(quoted.replace('""', '"') if escape == '"' else re.sub(r'\\([\\"])|"(")', r"\1\2", quoted))
        if terminator == "\n":
            return Record(text[start : match.end() - 1], cells)
    return None


@cache
def _compile_cell_pattern(delimiter: str, escape: str, is_multiline: bool) -> re.Pattern[str]:
    """Return a pattern whose groups are a quoted value, or else a plain value, and the delimiter or line feed."""
    padding = "[{}]*".format(" \t".replace(delimiter, ""))
    excluded = "" if is_multiline else r"\n"
    character = rf'[^"{excluded}]++' if escape == '"' else rf'[^"\\{excluded}]++|\\[^\n]?'
    quoted = rf'{padding}"((?:{character}|"")*+)(?:"{padding}|\Z)'
    plain = rf'((?:{padding}"[^"\n]*")?[^\n]*?)'
    return re.compile(rf"(?:{quoted}|{plain})({re.escape(delimiter)}|\n|\Z)")
