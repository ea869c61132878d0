"""Parse the individual fields of a source's rows, and collect the rules that reject a row.

The reject reasons are stored in the lake and hashed into fingerprints, so rewording one rebuilds `rejects`.
"""

import re
from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from hopline.config.encodings import AMBIGUOUS_CHARACTERS
from hopline.config.source import normalize_column_name
from hopline.config.sources import FeatureSource, TabularSource
from hopline.errors import InputError, format_suggestion
from hopline.etl.parsing import time_zones, timestamps, values, vectors
from hopline.etl.parsing.column_resolver import ColumnResolver
from hopline.etl.sources.readers import RawRows
from hopline.etl.sources.tables import SKIPPED, SourceTable
from hopline.schema.cells import SIGNIFICAND_BITS
from hopline.schema.keys import MAX_ID_BYTES, MISSING_VALUES, PADDING
from hopline.spark import build_key_column

REPLACEMENT_CHARACTER = "\ufffd"  # what a decoder substitutes for invalid bytes
UNPARSABLE_TIME_REASON = "is not an ISO time or an epoch number; set time_format, such as ddMMyyyy or MMM d, yyyy"
AMBIGUOUS_DATE_REASON = "could be day-first or month-first; set time_format, such as d/M/yyyy H:mm or M/d/yyyy H:mm"
LONG_ID_REASON = f"is longer than {MAX_ID_BYTES:,} bytes, which is the limit for an id"
DECIMAL_ADVICE = "set decimal if it has another decimal mark"
ABBREVIATED_VECTOR_REASON = "has '...' instead of some values; convert each array with tolist() before saving it"


class RejectRule(NamedTuple):
    condition: Column
    reason: str


class FieldParser:
    """Builds the expression of each field, and appends the rules for its invalid values to `reject_rules`.

    The first matching rule gives a row's reject reason, so the order of the calls matters.
    """

    def __init__(self, source_table: SourceTable, raw: RawRows, resolver: ColumnResolver) -> None:
        self._source_table = source_table
        self._source = source_table.source
        self._raw = raw
        self._resolver = resolver
        self.reject_rules: list[RejectRule] = []
        self.vector_line_breaks: list[Column] = []  # the number of line breaks in each cell that is a list of numbers

    def add_reject_rule(self, condition: Column, reason: str) -> None:
        self.reject_rules.append(RejectRule(condition, reason))

    def find_role_column(self, role: str) -> str | None:
        """Return the name of the source column for `role`, or None if the role is optional and has no column."""
        source = self._source
        column = source.get_column(role)
        if isinstance(source, TabularSource):
            if role not in source.columns and column in map(normalize_column_name, source.features):
                return None
            # A predefined split takes precedence over a split by time.
            if role == "time" and (source.split_files or self.find_role_column("split")):
                return None
        # The label column is always optional, because a day can be scored before its labels exist.
        if role != "label" and (role in source.columns or role in source.required_roles):
            return self._require_column(column, f"columns.{role}")
        return self._resolver.find_column(column)

    def apply_row_filter(self, where: str) -> None:
        """Skip the rows for which the SQL condition `where` is not true."""
        numbers = {}
        for column in sorted(self._source_table.numeric_filter_columns):
            name = self._resolver.find_column(column)
            if name and isinstance(self._resolver.get_type(name), T.StringType):
                text = self._resolver.get_text(name)
                number = values.parse_decimal_text(text, self._raw.decimal_mark, "decimal(38, 12)")
                reason = f"is not the number that 'where' needs; cast it there, or {DECIMAL_ADVICE}"
                numbers[name] = self._add_parsed_column(name, number, reason)
        self.add_reject_rule(~self._resolver.evaluate_expression(where, numbers).eqNullSafe(True), SKIPPED)

    def parse_text(self, name: str | None) -> Column:
        text = self._resolver.get_text(name)
        if name and self._raw.is_text:
            reason = f"'{name}' is not {self._source.encoding} text; set encoding"
            self.add_reject_rule(text.contains(REPLACEMENT_CHARACTER), reason)
            if pattern := AMBIGUOUS_CHARACTERS.get(self._source.encoding):
                reason = f"'{name}' has a character that is ambiguous in {self._source.encoding}; convert it to utf-8"
                self.add_reject_rule(text.rlike(pattern), reason)
        if name and self._raw.format == "csv" and self._source.escape == '"':
            self.add_reject_rule(text.contains('\\"'), f"'{name}' has a backslash before a quote; set escape: '\\'")
        return text

    def parse_id(self, role: str, node_type: str | None = None) -> Column:
        """Parse the id for `role`. It is normalized if `node_type`, which defaults to `role`, is `query`."""
        name = self.find_role_column(role)
        cell_type = self._resolver.get_type(name)
        if isinstance(cell_type, T.ArrayType | T.MapType | T.StructType):
            raise InputError(
                f"{self._raw.example_file}: '{name}' holds lists or objects, but a row must have one {role}"
            )
        ids = self.parse_text(name)
        if name:
            self.add_reject_rule(F.octet_length(ids) > MAX_ID_BYTES, f"'{name}' {LONG_ID_REASON}")
        if name and self._raw.is_text:
            self.add_reject_rule(ids.contains("\n"), f"'{name}' spans lines, as it does after an unclosed quote")
        if bit_count := SIGNIFICAND_BITS.get(cell_type.typeName()):
            is_inexact = F.abs(values.parse_number(*self._resolver.get_typed_value(name))) >= 2.0**bit_count
            self.add_reject_rule(is_inexact, f"'{name}' is a float too large to hold an id exactly; store it as text")
        if (node_type or role) == "query":
            return self._resolver.add_temporary_column(values.normalize_query(ids))
        return ids

    def parse_required_id(self, role: str, node_type: str | None = None) -> Column:
        ids = self.parse_id(role, node_type)
        self.add_reject_rule(ids.isNull(), f"there is no {role}")
        return ids

    def parse_time(self, role: str) -> Column:
        """Parse the timestamp for `role`. A blank cell is invalid only for the role `time`."""
        name = self.find_role_column(role)
        if not name:
            return F.lit(None).cast("timestamp")
        time_format = self._source.time_format
        cell, cell_type = self._resolver.get_typed_value(name)
        if role == "time":
            self.add_reject_rule(self._resolver.is_blank(name), "there is no time")
        time = self._resolver.add_temporary_column(timestamps.parse_timestamp(cell, cell_type, time_format))
        if not time_format and isinstance(cell_type, T.StringType):
            self.add_reject_rule(
                time.isNull() & cell.rlike(timestamps.YEAR_LAST_PATTERN), f"'{name}' {AMBIGUOUS_DATE_REASON}"
            )
        if isinstance(cell_type, T.StringType):
            is_invalid = time_zones.is_abbreviation_invalid(cell, time, time_format)
            self.add_reject_rule(is_invalid, f"'{name}' {time_zones.ABBREVIATION_REASON}")
        reason = f"does not match time_format {time_format}" if time_format else UNPARSABLE_TIME_REASON
        self._reject_unparsable(name, time, reason)
        return time

    def parse_label(self) -> Column:
        name = self.find_role_column("label")
        label = values.parse_label(*self._resolver.get_typed_value(name), self._raw.decimal_mark)
        return self._add_parsed_column(name, label, "is not 0, 1, true or false")

    def parse_weight(self) -> Column:
        """Parse the weight, which defaults to 1."""
        weight = self._parse_number(self.find_role_column("weight"))
        self.add_reject_rule(weight < 0, "the weight is negative")
        return F.coalesce(weight, F.lit(1.0))

    def parse_features(self, source: FeatureSource) -> dict[str, Column]:
        """Return the columns `categories`, an array of hashed keys, and `numbers`, in which NaN is a missing value.

        A source with vector features also gets `vectors`, which has an array or a null for each.
        """
        names = {feature: self._require_column(feature, "features") for feature in source.features}
        key_arrays = [
            self._parse_category_keys(source, feature, names[feature], slot_count)
            for feature, slot_count in source.get_category_slots().items()
        ]
        numbers = [
            F.coalesce(self._parse_number(names[feature], MISSING_VALUES), F.lit(float("nan")))
            for feature in source.list_numeric_features()
        ]
        columns = {
            "categories": (F.concat(*key_arrays) if key_arrays else F.lit(None)).cast("array<bigint>"),
            "numbers": (F.array(*numbers) if numbers else F.lit(None)).cast("array<double>"),
        }
        if vector_features := source.list_vector_features():
            columns["vectors"] = F.array(*(self._parse_vector(source, names[feature]) for feature in vector_features))
        return columns

    def build_missing_column_error(self, column: str, setting: str) -> InputError:
        """Return the error for a missing `column`, with a hint at the likely cause."""
        source = self._source
        hint = format_suggestion(column, self._raw.columns)[:500]
        if REPLACEMENT_CHARACTER in hint:
            hint = f"it is not {source.encoding} text, so set 'encoding'"
        elif source.header is None and self._raw.is_text and not self._has_any_role_column():
            hint += ". If the file has no header row, name its columns under 'header'"
        return InputError(
            f"{self._raw.example_file} has no column '{column}' (sources.{self._source_table.name}.{setting}); {hint}"
        )

    def _parse_number(self, name: str | None, missing_values: Sequence[str] = ()) -> Column:
        decimal_mark = self._raw.decimal_mark
        number = values.parse_number(*self._resolver.get_typed_value(name), decimal_mark)
        reason = f"is not a finite number such as 1234{decimal_mark or '.'}5; {DECIMAL_ADVICE}"
        return self._add_parsed_column(name, number, reason, missing_values)

    def _parse_category_keys(self, source: FeatureSource, feature: str, name: str, slot_count: int) -> Column:
        """Return the distinct keys of a categorical feature, truncated or padded to `slot_count` elements."""
        namespace = f"{self._source_table.name}.{feature}"
        if source.features[feature] == "category":
            return F.array(build_key_column(namespace, self.parse_text(name)))
        cell, cell_type = self._resolver.get_typed_value(name)
        if isinstance(cell_type, T.ArrayType):
            elements = cell
            element_type = cell_type.elementType
        else:
            elements = F.split(self.parse_text(name), re.escape(source.category_separator))
            element_type = T.StringType()
        keys = F.transform(
            elements, lambda element: build_key_column(namespace, values.parse_text(element, element_type))
        )
        padding = F.array_repeat(F.lit(PADDING).cast("long"), slot_count)
        padded_keys = F.concat(F.array_distinct(F.array_remove(keys, PADDING)), padding)
        return F.slice(F.coalesce(padded_keys, padding), 1, slot_count)

    def _parse_vector(self, source: FeatureSource, name: str) -> Column:
        """Return the column `name` as arrays of floats, and reject the invalid ones."""
        elements, cell_type = self._resolver.get_typed_value(name)
        if not vectors.is_vector_type(cell_type):
            raise InputError(
                f"{self._raw.example_file}: '{name}' has the type {cell_type.simpleString()}, but a vector must be a "
                "flat list of numbers, or text such as [0.1, 0.2]"
            )
        text = None if isinstance(cell_type, T.ArrayType) else self._resolver.get_text(name)
        if text is not None:
            elements = vectors.split_vector_text(text, source.category_separator)
            self.add_reject_rule(text.contains("..."), f"'{name}' {ABBREVIATED_VECTOR_REASON}")
        vector = self._resolver.add_temporary_column(vectors.parse_elements(elements))
        if text is not None:
            self.vector_line_breaks.append(F.when(~F.exists(vector, F.isnull), F.regexp_count(text, F.lit("\n"))))
        self.add_reject_rule(~vectors.is_finite(vector), f"'{name}' is not a list of finite numbers such as [0.1, 0.2]")
        self._reject_other_sizes(name, vector)
        return vector

    def _reject_other_sizes(self, name: str, vector: Column) -> None:
        """Reject each `vector` whose size is not the usual one among the rows of its file that are valid so far."""
        file = self._resolver.add_temporary_column(self._raw.source_file)
        is_rejected = reduce(or_, (rule.condition for rule in self.reject_rules)).eqNullSafe(True)
        sizes = vectors.find_usual_sizes(self._resolver.build_frame(), file, F.when(~is_rejected, vector))
        for size in sorted(set(sizes.values())):
            if size > vectors.MAX_VECTOR_SIZE:
                raise InputError(
                    f"sources.{self._source_table.name}: the vectors in '{name}' have {size:,} values, and the limit "
                    f"is {vectors.MAX_VECTOR_SIZE:,}; reduce their dimension, for example with PCA"
                )
            is_in_files = file.isin([file_uri for file_uri, file_size in sizes.items() if file_size == size])
            reason = f"'{name}' does not have {size:,} values, as most vectors in its file do"
            self.add_reject_rule(is_in_files & (F.size(vector) != size), reason)

    def _add_parsed_column(
        self, name: str | None, expression: Column, reason: str, missing_values: Sequence[str] = ()
    ) -> Column:
        """Store `expression`, which parses the column `name`, and reject the rows in which it fails."""
        if not name:
            return expression
        parsed = self._resolver.add_temporary_column(expression)
        self._reject_unparsable(name, parsed, reason, missing_values)
        return parsed

    def _reject_unparsable(self, name: str, parsed: Column, reason: str, missing_values: Sequence[str] = ()) -> None:
        """Reject the rows in which `parsed` is null, unless the cell is blank or is one of `missing_values`."""
        is_unparsable = parsed.isNull() & ~self._resolver.is_blank(name)
        if missing_values:
            is_unparsable &= ~F.lower(self._resolver.get_text(name)).isin(*missing_values)
        self.add_reject_rule(is_unparsable, f"'{name}' {reason}")

    def _require_column(self, column: str, setting: str) -> str:
        if name := self._resolver.find_column(column):
            return name
        raise self.build_missing_column_error(column, setting)

    def _has_any_role_column(self) -> bool:
        return any(self._resolver.find_column(self._source.get_column(role)) for role in self._source.roles)
