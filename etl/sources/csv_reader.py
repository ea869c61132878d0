"""Read a CSV file as Arrow tables of trimmed strings, without its title rows, header rows and empty rows."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hopline.config.source import Source
from hopline.etl.sources.csv_dialect import CsvDialect, detect_csv_dialect
from hopline.etl.sources.csv_records import split_records
from hopline.etl.sources.file_layout import UNPARSED_COLUMN, FileLayout, FileSplit
from hopline.etl.sources.text_files import BYTE_ORDER_MARK, read_blocks, read_file_head

FILLER_PADDING = f' \t"{BYTE_ORDER_MARK}'  # ignored when a row is compared with the header and the title rows


def detect_csv_layout(file: str, source: Source, numeric_columns: Collection[str]) -> FileLayout | None:
    """Return the layout of `file`, or None if it has no text."""
    head = read_file_head(file, source.encoding)
    if not head.strip():
        return None
    dialect = detect_csv_dialect(file, head, source, numeric_columns)
    names = [name or f"_c{index}" for index, name in enumerate(dialect.header)]
    schema = pa.schema((name, pa.string()) for name in names)
    return FileLayout(schema, partial(_read_split, dialect, source.encoding, names), dialect.decimal_mark)


def _read_split(
    dialect: CsvDialect, encoding: str, names: list[str], split: FileSplit, schema: pa.Schema
) -> Iterator[pa.Table]:
    indices = [names.index(name) for name in schema.names]
    remainder = ""
    for block in chain(read_blocks(split, encoding, b'"'), [""]):
        text, remainder = remainder + block, ""
        if (table := _parse_regular_rows(text, dialect)) is None:
            table, remainder = _parse_irregular_rows(text, dialect, indices, is_complete=not block)
        trimmed_columns = (pc.ascii_trim_whitespace(table[str(index)]) for index in indices)
        columns = [pc.if_else(pc.equal(column, ""), None, column) for column in trimmed_columns]
        unparsed = {UNPARSED_COLUMN: table[UNPARSED_COLUMN]} if UNPARSED_COLUMN in table.column_names else {}
        yield pa.table(dict(zip(schema.names, columns, strict=True)) | unparsed)


def _parse_regular_rows(text: str, dialect: CsvDialect) -> pa.Table | None:
    """Parse `text` with Arrow, which is ten times faster than Python. Return None unless each line is a data row."""
    delimiter, content = dialect.delimiter, text.encode()
    if len(delimiter.encode()) > 1 or not text or (dialect.escape != '"' and dialect.escape in text):
        return None
    delimiter_pattern = rf"\x{ord(delimiter):02x}"
    regular_pattern = rf'\A(?:(?:"(?:[^"\n]|"")*"|[^"\n{delimiter_pattern}]*)[\n{delimiter_pattern}])*\z'
    if '"' in text and not pc.match_substring_regex(pa.array([content]), regular_pattern)[0].as_py():
        return None
    names = list(map(str, range(len(dialect.header))))
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content), column_names=names),
            pyarrow.csv.ParseOptions(delimiter=delimiter),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:  # A row has another number of cells.
        return None
    filler_cells = pa.array({"", *(cell.strip(FILLER_PADDING) for cell in chain(dialect.header, *dialect.title_rows))})
    possible_fillers = table
    for name in names:
        possible_fillers = possible_fillers.filter(
            pc.is_in(pc.utf8_trim(possible_fillers[name], FILLER_PADDING), filler_cells)
        )
        if not possible_fillers.num_rows:
            return table
    return None


def _parse_irregular_rows(
    text: str, dialect: CsvDialect, indices: Sequence[int], is_complete: bool
) -> tuple[pa.Table, str]:
    """Return the rows of `text`, and the text of a last row that the next block continues."""
    column_count = len(dialect.header)
    records, remainder = split_records(text, dialect.delimiter, dialect.escape, column_count, is_complete)
    deleted_characters = str.maketrans("", "", FILLER_PADDING)
    filler_texts = {"".join(row).translate(deleted_characters) for row in ((), dialect.header, *dialect.title_rows)}
    records = [record for record in records if "".join(record.cells).translate(deleted_characters) not in filler_texts]
    columns = {
        str(index): [cells[index] if index < len(cells) else None for _, cells in records] for index in indices
    } | {UNPARSED_COLUMN: [None if len(cells) == column_count else row_text for row_text, cells in records]}
    return pa.table({name: pa.array(cells, pa.string()) for name, cells in columns.items()}), remainder
