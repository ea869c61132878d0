"""Restore the integer ids that were written as floats, as pandas writes any column that has a missing value."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cache, partial

import pyarrow as pa
import pyarrow.compute as pc

from hopline.config.source import Source, normalize_column_name
from hopline.etl.sources.file_layout import FileLayout, FileSplit

FLOAT_SUFFIX = ".0"
# A double is exact to 15 digits. Longer ids, and those with an exponent, keep their text so that they are rejected.
EXACT_FLOAT_PATTERN = r"^(\s*-?\d{1,15})\.0\s*$"
FLOAT_OR_BLANK_PATTERN = r"^\s*(-?\d+\.0|-?\d(\.\d+)?e\+\d+)?\s*$"


def restore_integer_ids(layout: FileLayout, source: Source) -> FileLayout:
    """Return a layout that reads `7.0` as `7` in each id column whose values are all spelled so in the file."""
    return replace(layout, read=partial(_read_split, layout, source.id_columns, source.null_values))


def _read_split(
    layout: FileLayout, id_columns: Collection[str], null_values: list[str], split: FileSplit, schema: pa.Schema
) -> Iterator[pa.Table]:
    @cache
    def has_only_floats(field: pa.Field) -> bool:
        tables = layout.read(FileSplit(split.file, split.byte_count), pa.schema([field]))
        return all(_are_floats(table[field.name], null_values) for table in tables)

    fields = [
        field for field in schema if field.type == pa.string() and normalize_column_name(field.name) in id_columns
    ]
    for table in layout.read(split, schema):
        for field in fields:
            ids = table[field.name]
            if pc.any(pc.match_substring(ids, FLOAT_SUFFIX)).as_py() and has_only_floats(field):
                integers = pc.replace_substring_regex(ids, EXACT_FLOAT_PATTERN, r"\1")
                table = table.set_column(table.schema.get_field_index(field.name), field, integers)
        yield table


def _are_floats(ids: pa.ChunkedArray, null_values: list[str]) -> bool:
    is_null = pc.is_in(ids, pa.array(null_values, pa.string()))
    return pc.all(pc.or_(pc.match_substring_regex(ids, FLOAT_OR_BLANK_PATTERN), is_null), min_count=0).as_py()
