"""Read JSON Lines as Arrow tables in which every scalar is a string.

A structure describes values as DuckDB does: a dict for objects, a list of one element for arrays, `SCALAR` for any
other value or for a mix of kinds, and None for values that are always null.
"""

import json
from collections.abc import Collection, Iterable, Iterator
from functools import partial, reduce
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hopline.config.source import Source, normalize_column_name
from hopline.duckdb_session import open_task_database
from hopline.etl.sources.field_names import split_field_name
from hopline.etl.sources.file_layout import UNPARSED_COLUMN, FileLayout, FileSplit, report_read_errors
from hopline.etl.sources.text_files import BYTE_ORDER_MARK, read_blocks

Structure = Any

SCALAR = "VARCHAR"
IS_OBJECT = "starts_with(line, '{') AND json_valid(line)"
OBJECT_SEPARATORS = f", \t\n\x1e{BYTE_ORDER_MARK}"


class StructureMerger:
    """Merges the structures of rows, down to the fields that the normalized `names` select. None selects all fields."""

    def __init__(self, names: Collection[str] | None) -> None:
        paths = list(map(split_field_name, names or ()))
        self._keeps_all = names is None
        self._parent_keys = {step for path in paths for step in path[:-1]}
        self._leaf_keys = {*(names or ()), *([step for step in path if isinstance(step, str)][-1] for path in paths)}

    def merge(self, structures: Iterable[Structure]) -> Structure:
        return reduce(partial(self._merge_pair, key="", keeps_all=self._keeps_all), structures, {})

    def _merge_pair(self, merged: Structure, other: Structure, key: str, keeps_all: bool) -> Structure:
        if other in (None, "NULL", "JSON"):  # DuckDB describes an empty object as JSON.
            return merged
        if not isinstance(other, dict | list):
            other = SCALAR
        if merged is not None and type(merged) is not type(other):
            if key not in self._parent_keys:
                return SCALAR
            # A scalar has none of the fields that are selected, so the container's structure is kept.
            if isinstance(merged, dict) or other == SCALAR:
                return merged
            merged = None
        if isinstance(other, list):
            return [self._merge_pair(merged[0] if merged else None, other[0], key, keeps_all)]
        if isinstance(other, dict):
            merged = dict(merged or {})
            for name, value in other.items():
                child_key = normalize_column_name(name)
                keeps_child = keeps_all or child_key in self._leaf_keys
                if name and (keeps_child or child_key in self._parent_keys):
                    merged[name] = self._merge_pair(merged.get(name), value, child_key, keeps_child)
                elif name and not key:  # An error message lists the top-level keys.
                    merged[name] = None
            return merged
        return other


def detect_structure(split: FileSplit, encoding: str, merger: StructureMerger) -> Structure:
    """Return the merged structure of all the objects in `split`, or None if it has no text."""
    structure = None
    with report_read_errors(split.file), open_task_database() as database:
        for objects, other_texts in _read_objects(database, split, encoding):
            if rows := objects.project("json_structure(line)").distinct().fetchall():
                structure = merger.merge([structure, *(json.loads(row[0]) for row in rows)])
            elif other_texts:
                structure = structure or {}
    return structure


def build_json_layout(structure: Structure, source: Source, excluded_keys: Collection[str]) -> FileLayout:
    schema = pa.schema((key, _to_arrow_type(value)) for key, value in structure.items() if key not in excluded_keys)
    return FileLayout(schema, partial(_read_split, source.encoding), source.decimal)


def _to_arrow_type(structure: Structure) -> pa.DataType:
    if isinstance(structure, list):
        return pa.list_(_to_arrow_type(structure[0]))
    if isinstance(structure, dict) and structure:
        return pa.struct((key, _to_arrow_type(value)) for key, value in structure.items())
    return pa.string()


def _to_structure(data_type: pa.DataType) -> Structure:
    if isinstance(data_type, pa.ListType):
        return [_to_structure(data_type.value_type)]
    if isinstance(data_type, pa.StructType):
        if len({field.name.lower() for field in data_type}) < data_type.num_fields:
            raise ValueError(f"a key of {data_type} is spelled in two letter cases; choose one")
        return {field.name: _to_structure(field.type) for field in data_type}
    return SCALAR


def _read_split(encoding: str, split: FileSplit, schema: pa.Schema) -> Iterator[pa.Table]:
    structure = duckdb.ConstantExpression(json.dumps(_to_structure(pa.struct(schema))))
    fields = duckdb.FunctionExpression("from_json", duckdb.ColumnExpression("line"), structure)
    with open_task_database() as database:
        for objects, other_texts in _read_objects(database, split, encoding):
            yield pa.table(objects.select(fields).to_arrow_table()[0].flatten(), schema.names).cast(schema)
            if other_texts:
                nulls = {field.name: pa.nulls(len(other_texts), field.type) for field in schema}
                yield pa.table(nulls | {UNPARSED_COLUMN: other_texts})


def _read_objects(
    database: duckdb.DuckDBPyConnection, split: FileSplit, encoding: str
) -> Iterator[tuple[duckdb.DuckDBPyRelation, list[str]]]:
    """Yield for each block a relation with one JSON object in each `line`, and the texts that are not objects."""

    def partition_lines(lines: pa.Array) -> tuple[pa.Array, list[str]]:
        is_object = database.from_arrow(pa.table({"line": lines})).project(IS_OBJECT).to_arrow_table()[0]
        other_lines = pc.filter(lines, pc.invert(is_object)).to_pylist()
        return lines.filter(is_object.combine_chunks()) if other_lines else lines, other_lines

    for block in read_blocks(split, encoding):
        content = block.encode()
        offsets = np.append(0, np.flatnonzero(np.frombuffer(content, np.uint8) == ord("\n")) + 1).astype(np.int32)
        lines = pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(content))
        objects, other_texts = partition_lines(lines)
        if other_texts:
            pieces = [piece for line in other_texts for piece in _split_objects(line.rstrip())]
            more_objects, other_texts = partition_lines(pa.array(pieces, pa.string()))
            objects = pa.concat_arrays([objects, more_objects])
        yield database.from_arrow(pa.table({"line": objects})), other_texts


def _split_objects(line: str) -> Iterator[str]:
    """Yield each object of a line that has several, alone or in an array, and then any text that is not an object."""
    decoder, start = json.JSONDecoder(), 0
    while True:
        while start < len(line) and line[start] in OBJECT_SEPARATORS:
            start += 1
        try:
            value, end = decoder.raw_decode(line, start)
        except (ValueError, RecursionError):
            break
        if not isinstance(value, dict | list):
            break
        for element in value if isinstance(value, list) else [value]:
            # DuckDB refuses half of a surrogate pair, which JavaScript writes when it truncates text.
            yield json.dumps(element, ensure_ascii=False).encode(errors="replace").decode()
        start = end
    if start < len(line):
        yield line[start:]
