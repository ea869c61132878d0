"""Turn each source row that holds lists into one row per element, before its fields are parsed."""

from dataclasses import replace
from functools import reduce
from operator import or_

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from hopline.config.sources import FeatureSource, ImpressionsSource
from hopline.etl.parsing import lists, timestamps
from hopline.etl.parsing.column_resolver import ColumnResolver
from hopline.etl.parsing.field_parser import RejectRule
from hopline.etl.sources.fields import select_column
from hopline.etl.sources.readers import RawRows
from hopline.etl.sources.tables import SKIPPED, SourceTable
from hopline.schema.tables import ATTRIBUTE_TABLES, TABLE

# It is never stored: the indexer reads the files again with `has_text_lists`.
TEXT_LIST_REASON = "a cell may hold a list"
LENGTH_REASON = "the row's lists have different lengths"
ELEMENT_ROLES = ("item", "passenger", "dst")  # the roles of which a row most often lists several


def expand_rows(source_table: SourceTable, raw: RawRows, has_text_lists: bool) -> tuple[RawRows, list[RejectRule]]:
    """Return the rows with one element of each list, and the rules that reject or skip some.

    Looking for lists in text is slow, so without `has_text_lists` a row that may have one gets `TEXT_LIST_REASON`.
    """
    if source_table.table in (*ATTRIBUTE_TABLES, TABLE):
        return raw, []
    return _RowExpander(source_table, raw).expand(has_text_lists or bool(source_table.source.list_separator))


class _RowExpander:
    """A row's size is that of its leading list. The lists in its other configured columns are read in parallel."""

    def __init__(self, source_table: SourceTable, raw: RawRows) -> None:
        self._source, self._raw = source_table.source, raw
        self._resolver = resolver = ColumnResolver(raw)
        roles = [role for role in self._source.active_roles if role != "clicked_items"]
        if "'[" in (self._source.time_format or ""):  # The brackets belong to the time, as in a web server's log.
            roles = [role for role in roles if role not in ("time", "click_time")]
        self._names = {role: name for role in roles if (name := resolver.find_column(self._source.get_column(role)))}
        self._features = self._source.features if isinstance(self._source, FeatureSource) else {}
        element_roles = [*ELEMENT_ROLES, *(["query"] if isinstance(self._source, ImpressionsSource) else [])]
        self._element_name = next((self._names[role] for role in element_roles if role in self._names), None)
        self._rules: list[RejectRule] = []

    def expand(self, has_text_lists: bool) -> tuple[RawRows, list[RejectRule]]:
        typed_names = [name for name in self._names.values() if self._is_typed_list(name)]
        text_names = [name for name in (self._element_name, self._names.get("time")) if name and self._is_text(name)]
        if text_names and not has_text_lists:
            starts_list = (F.ltrim(select_column(name)).startswith("[") for name in text_names)
            self._add_rule(reduce(or_, starts_list), TEXT_LIST_REASON)
        if leading_names := [*typed_names, *(text_names if has_text_lists else [])]:
            return self._expand_lists(leading_names), self._rules
        return replace(self._raw, frame=self._resolver.build_frame()), self._rules

    def _expand_lists(self, leading_names: list[str]) -> RawRows:
        resolver, names = self._resolver, self._list_parallel_columns()
        cells = {name: resolver.add_temporary_column(self._parse_list(name)) for name in names}
        sizes = [F.array_size(cells[name]) for name in leading_names]
        if self._element_name in leading_names:
            sizes.append(F.when(self._is_empty_list(self._element_name), 0))
        size = resolver.add_temporary_column(F.coalesce(*sizes))
        self._add_list_rules(cells, size)

        elements = [self._align_list(name, cells[name], size).alias(f"_{index}") for index, name in enumerate(names)]
        element_names = [f"_hopline_element_{index}" for index in range(len(names))]
        frame = resolver.build_frame().select("*", F.inline_outer(F.arrays_zip(*elements)).alias(*element_names))
        frame = frame.withColumns(dict(zip(names, map(F.col, element_names), strict=True)))
        return replace(self._raw, frame=frame)

    def _list_parallel_columns(self) -> list[str]:
        """Return the configured columns that can hold a list. A list of `categories` describes the whole row."""
        names = list(self._names.values())
        for feature, kind in self._features.items():
            if name := self._resolver.find_column(feature):
                is_nested = isinstance(getattr(self._resolver.get_type(name), "elementType", None), T.ArrayType)
                names += [name] if kind != "categories" or is_nested else []
        return [name for name in dict.fromkeys(names) if self._is_typed_list(name) or self._is_text(name)]

    def _parse_list(self, name: str) -> Column:
        """Return the column's lists, and null for other cells. Only the element column is split at `list_separator`."""
        if self._is_typed_list(name):
            return select_column(name)
        text, separator = self._resolver.get_text(name), self._source.list_separator
        elements = lists.parse_bracketed_list(text, self._is_free_text(name))
        if separator and name == self._element_name:
            return F.coalesce(
                elements, F.when(~lists.is_damaged_list(text, elements), lists.split_list(text, separator))
            )
        return elements

    def _add_list_rules(self, cells: dict[str, Column], size: Column) -> None:
        # A row with an empty list still records its query.
        query_name = self._names.get("query")
        has_query = query_name and query_name != self._element_name and not self._is_typed_list(query_name)
        self._add_rule((size == 0) & self._resolver.get_text(query_name if has_query else None).isNull(), SKIPPED)
        for name, elements in cells.items():
            if self._is_text(name) and (name == self._element_name or not self._is_free_text(name)):
                is_damaged = lists.is_damaged_list(self._resolver.get_text(name), elements)
                is_relevant = size.isNotNull() | F.lit(name in (self._element_name, self._names.get("time")))
                self._add_rule(is_damaged & is_relevant, f"'{name}' {lists.DAMAGED_LIST_REASON}")
        self._add_rule(
            F.exists(F.array(*map(F.array_size, cells.values())), lambda other: other != size), LENGTH_REASON
        )

    def _align_list(self, name: str, elements: Column, size: Column) -> Column:
        """Return an array that is never null. A text cell that is not a list is repeated for each element."""
        if self._is_typed_list(name):
            return F.coalesce(elements, F.array())
        text, alternatives = self._resolver.get_text(name), [F.when(size.isNotNull(), elements)]
        separator = self._source.list_separator
        if separator and name != self._names.get("user") and not (separator.isspace() and self._is_free_text(name)):
            pieces = lists.split_list(text, separator)
            is_list = F.array_size(pieces) == size
            if name in (self._names.get("time"), self._names.get("click_time")):
                is_list &= timestamps.parse_timestamp(text, T.StringType(), self._source.time_format).isNull()
            alternatives.append(F.when(is_list, pieces))
        return F.coalesce(*alternatives, F.array_repeat(select_column(name), F.greatest(size, F.lit(1))))

    def _is_empty_list(self, name: str) -> Column:
        """Return whether a blank cell stands for an empty list, as it does in a column that holds only lists."""
        return self._resolver.is_blank(name) & F.lit(self._is_typed_list(name) or bool(self._source.list_separator))

    def _add_rule(self, condition: Column, reason: str) -> None:
        self._rules.append(RejectRule(self._resolver.add_temporary_column(condition), reason))

    def _is_typed_list(self, name: str) -> bool:
        return isinstance(self._resolver.get_type(name), T.ArrayType)

    def _is_text(self, name: str) -> bool:
        return isinstance(self._resolver.get_type(name), T.StringType)

    def _is_free_text(self, name: str) -> bool:
        categories = (feature for feature, kind in self._features.items() if kind == "category")
        return name in (self._names.get("query"), *map(self._resolver.find_column, categories))
