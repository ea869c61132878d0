"""Detect a source whose ids match nothing in the logs, as when one file spells `u41` and another `41`."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from hopline.config.sources import LinksSource
from hopline.errors import InputError
from hopline.etl.ingestion.source_index import SourceIndex
from hopline.schema.tables import ATTRIBUTE_TABLES, CLICKS, EVENTS, IMPRESSIONS, TICKETS

NODE_TYPES = ("user", "item", "query")
MAX_COMPARED_LOG_ROWS = 10_000_000

IdReader = Callable[[str, str], Iterable[pa.Array]]  # yields the values of a table's column, in batches


class _Comparison(NamedTuple):
    column: str
    log_table: str
    log_column: str


def validate_id_overlap(indexes: Mapping[str, SourceIndex], read_ids: IdReader) -> None:
    """Raise `InputError` for a source that has ids, none of which is among the logs' ids of the same type."""
    for table, index in indexes.items():
        for comparisons in _list_requirements(table, indexes):
            examples = []
            for comparison in comparisons:
                if (example := _find_mismatch(table, comparison, read_ids)) is None:
                    break
                examples += [example] if example else []
            else:
                if examples:
                    raise InputError(
                        f"sources.{index.source_table.name}: none of its ids is in the logs: {examples[0]}. Check "
                        "'columns' and the spelling of the ids, or remove the source"
                    )


def _list_requirements(table: str, indexes: Mapping[str, SourceIndex]) -> list[list[_Comparison]]:
    """Return groups of comparisons. One comparison of each group must find a shared id."""
    index = indexes[table]
    source = index.source_table.source

    def compare(column: str, log_column: str, log_tables: Iterable[str] = (IMPRESSIONS, EVENTS)) -> list[_Comparison]:
        logs = (log for log in log_tables if log in indexes and log_column in indexes[log].roles)
        return [_Comparison(column, log, log_column) for log in logs]

    if table in ATTRIBUTE_TABLES:
        return [compare("id", ATTRIBUTE_TABLES[table])]
    if isinstance(source, LinksSource):
        return [compare("src", source.src_type) + compare("dst", source.dst_type)]
    if table == TICKETS:
        return [compare("buyer", "user") + compare("passenger", "user")]
    if table == CLICKS:
        return [compare(role, role, [IMPRESSIONS]) for role in ("item", "request", "user") if role in index.roles]
    if table == EVENTS and not index.source_table.is_derived:  # Users may browse products and be shown ads.
        return [[pair for role in NODE_TYPES if role in index.roles for pair in compare(role, role, [IMPRESSIONS])]]
    return []


def _find_mismatch(table: str, comparison: _Comparison, read_ids: IdReader) -> str | None:
    """Return None at the first shared id. Otherwise return an example of each side, or "" if either has no ids."""
    example = ""
    for log_ids in _iter_distinct(read_ids(comparison.log_table, comparison.log_column)):
        for ids in _iter_distinct(read_ids(table, comparison.column)):
            if pc.any(pc.is_in(ids, log_ids)).as_py():
                return None
            example = (
                f"it has the {comparison.log_column} {ids[0].as_py()!r}, and {comparison.log_table} has "
                f"{log_ids[0].as_py()!r}"
            )
    return example


def _iter_distinct(batches: Iterable[pa.Array]) -> Iterator[pa.Array]:
    return filter(len, (batch.unique().drop_null() for batch in batches))
