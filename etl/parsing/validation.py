"""Convert the raw rows of a source to the schema of its lake table, and give each invalid row a reject reason.

The reject reasons are stored in the lake and hashed into fingerprints, so rewording one rebuilds `rejects`.
"""

import fnmatch

from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from hopline.config.source import normalize_column_name
from hopline.config.sources import (
    ClicksSource,
    EventsSource,
    FeatureSource,
    ImpressionsSource,
    LinksSource,
    TabularSource,
    TicketsSource,
)
from hopline.errors import InputError
from hopline.etl.parsing import timestamps, values
from hopline.etl.parsing.column_resolver import ColumnResolver
from hopline.etl.parsing.field_parser import FieldParser
from hopline.etl.parsing.row_expansion import TEXT_LIST_REASON, expand_rows
from hopline.etl.sources.fields import select_column
from hopline.etl.sources.readers import RawRows
from hopline.etl.sources.tables import EVENT_KEY, SKIPPED, SourceTable
from hopline.schema import tables
from hopline.schema.dates import YEAR_RANGE
from hopline.schema.event_types import EVENT_TYPE
from hopline.schema.splits import SPLITS_BY_NAME, Split
from hopline.spark import build_key_column

AUDIT_COLUMNS = {
    "part": "string",
    "row": "string",
    "line_count": "int",
    "reason": "string",
    "is_hour": "boolean",
    EVENT_KEY: "bigint",
}


def validate_rows(source_table: SourceTable, raw: RawRows, has_text_lists: bool) -> DataFrame:
    """Return every row of `raw`, with the columns of `source_table` followed by `AUDIT_COLUMNS`.

    The audit columns are:
        part: The source file or Delta partition of the row.
        row: The original text or JSON of a rejected row, and null for other rows. It has only the configured columns.
        line_count: The number of lines that the row covers. After an unclosed quote, a rejected row covers many.
        reason: The reject reason, `SKIPPED`, or null for a valid row.
        is_hour: Whether the time was interpreted as yyMMddHH.
        event_key: Equal for the deliveries of one event, and null for a row that has no event id.
    """
    try:
        return _RowValidator(source_table, raw, has_text_lists).build_frame()
    except PySparkException as error:
        cause = str(error).partition(" SQLSTATE")[0].strip()
        raise InputError(f"sources.{source_table.name} does not fit {raw.example_file}: {cause}") from None


def _block_predicate_pushdown(column: Column) -> Column:
    """Return `column` in an expression that Spark considers nondeterministic, so no filter is pushed below it.

    A pushed-down filter would contain a separate copy of the parsing expressions for every reject rule.
    """
    return F.when(F.spark_partition_id() >= 0, column)


def _build_event_defaults() -> dict[str, Column]:
    """Return the columns of `events` that a click does not have."""
    return {"session": F.lit(None).cast("string"), "weight": F.lit(1.0)}


class _RowValidator:
    """Assembles the columns that each type of source has, and combines the reject rules into one `reason`."""

    def __init__(self, source_table: SourceTable, raw: RawRows, has_text_lists: bool) -> None:
        raw, self._list_rules = expand_rows(source_table, raw, has_text_lists)
        self._source_table = source_table
        self._source = source_table.source
        self._raw = raw
        self._resolver = ColumnResolver(raw)
        self._parser = FieldParser(source_table, raw, self._resolver)

    def build_frame(self) -> DataFrame:
        source, raw, parser = self._source, self._raw, self._parser
        parser.add_reject_rule(raw.unparsed.isNotNull(), "the row does not fit the file's columns")
        text_list_rules = [rule for rule in self._list_rules if rule.reason == TEXT_LIST_REASON]
        parser.reject_rules += text_list_rules  # `where` may be true for an element, although it is not for its list.
        if source.where:
            parser.apply_row_filter(source.where)
        parser.reject_rules += self._list_rules[len(text_list_rules) :]
        time = parser.parse_time("time")
        time_name = parser.find_role_column("time")
        columns = {"time": time, **self._parse_source_columns(time)}
        columns["date"] = self._derive_day(columns["time"]) if time_name else F.lit(Split.UNDATED)

        columns[EVENT_KEY] = self._build_event_key(columns)

        reason = self._build_reason(columns)
        original_row = F.coalesce(raw.unparsed, F.to_json(F.struct(*map(select_column, raw.columns))))
        line_break_count = F.regexp_count(original_row, F.lit(r"\n(?=.)|\\n"))
        for vector_line_breaks in parser.vector_line_breaks:  # NumPy wraps the text of a long vector.
            line_break_count = F.greatest(line_break_count - F.coalesce(vector_line_breaks, F.lit(0)), F.lit(0))
        columns |= {
            "part": raw.source_file,
            "row": F.when(reason != SKIPPED, self._redact_row(original_row, time)),
            "line_count": F.coalesce(F.when(reason != SKIPPED, line_break_count), F.lit(0)) + 1,
            "reason": _block_predicate_pushdown(reason),
            "is_hour": timestamps.is_hour_format(*self._resolver.get_typed_value(time_name), source.time_format),
        }
        output_names = (*self._source_table.columns, *AUDIT_COLUMNS)
        return self._resolver.build_frame().select(*(columns[name].alias(name) for name in output_names))

    def _redact_row(self, original_row: Column, time: Column) -> Column:
        """Return the row without the columns that the configuration does not name, since they may be personal data."""
        raw = self._raw
        names = raw.columns
        if {*raw.file_columns} <= {*names}:
            return original_row
        # Any cell of a malformed row, or of one with an unclosed quote, may hold the text of another column.
        is_malformed = raw.unparsed.isNotNull()
        if raw.format == "csv":
            is_malformed |= F.concat_ws("", *map(select_column, names)).contains("\n")
        summary = F.struct(time.alias("time"), F.length(original_row).alias("characters"))
        return F.when(is_malformed, F.to_json(summary)).otherwise(F.to_json(F.struct(*map(select_column, names))))

    def _derive_day(self, time: Column) -> Column:
        date = self._resolver.add_temporary_column(F.to_date(time))
        day = self._resolver.add_temporary_column(timestamps.to_day_column(date))
        first_year, last_year = YEAR_RANGE
        self._parser.add_reject_rule(day.isNull(), f"the year is not from {first_year} to {last_year}")
        return day

    def _build_event_key(self, columns: dict[str, Column]) -> Column:
        """Hash the event id with the row's nodes, since one event may have several.

        A column that fills the role only by its name may mean something else, so all of the row must be equal too.
        """
        source = self._source
        is_mapped = "event_id" in source.columns
        if "event_id" not in source.roles or not (name := self._parser.find_role_column("event_id")):
            return F.lit(None).cast("bigint")
        if not is_mapped and normalize_column_name(name) in self._source_table.explicit_columns:
            return F.lit(None).cast("bigint")
        names = [name for name in self._source_table.columns if not is_mapped or name in ("query", "item", "passenger")]
        event_id = self._parser.parse_id("event_id")
        return F.when(event_id.isNotNull(), F.xxhash64(event_id, *map(columns.__getitem__, names)))

    def _build_reason(self, columns: dict[str, Column]) -> Column:
        first_rule, *other_rules = self._parser.reject_rules
        reason = F.when(*first_rule)
        for rule in other_rules:
            reason = reason.when(rule.condition, rule.reason)
        if self._source_table.is_derived:
            # Only valid clicks become events. Invalid rows are reported when their own table is ingested.
            is_skipped = reason.isNotNull() | ~columns.get("label", F.lit(1)).eqNullSafe(1)
            reason = F.when(reason == TEXT_LIST_REASON, reason).when(is_skipped, SKIPPED)
        return self._resolver.add_temporary_column(reason)

    def _parse_source_columns(self, time: Column) -> dict[str, Column]:
        match self._source:
            case EventsSource():
                return self._parse_events()
            case ImpressionsSource() as source:
                return self._parse_impressions(source, time)
            case ClicksSource():
                return self._parse_clicks()
            case TicketsSource():
                return self._parse_tickets()
            case LinksSource() as source:
                return self._parse_links(source)
            case TabularSource() as source:
                return self._parse_tabular_rows(source)
            case source:
                assert isinstance(source, FeatureSource)
                return self._parse_attributes(source)

    def _parse_events(self) -> dict[str, Column]:
        return {
            "user": self._parser.parse_id("user"),
            "session": self._parser.parse_id("session"),
            **self._parse_query_and_item(),
            "weight": self._parser.parse_weight(),
            **({EVENT_TYPE: F.lower(self._parser.parse_id(EVENT_TYPE))} if EVENT_TYPE in self._source.columns else {}),
        }

    def _parse_impressions(self, source: ImpressionsSource, time: Column) -> dict[str, Column]:
        columns = {
            "user": self._parser.parse_required_id("user"),
            "request": self._parser.parse_id("request"),
            "label": self._parser.parse_label(),
            **self._parse_query_and_item(),
            **self._parser.parse_features(source),
        }
        has_labels = "clicked_items" not in source.columns and self._parser.find_role_column("label")
        if not has_labels and (name := self._parser.find_role_column("clicked_items")):
            candidate = "item" if self._parser.find_role_column("item") else "query"
            columns["label"] = self._parser.match_clicked_items(name, columns[candidate], candidate == "query")
        click_time = self._parser.parse_time("click_time")
        if self._source_table.is_derived:
            # If clock skew put a click before its impression, the click would leak into the history of its request.
            columns |= {"time": F.greatest(click_time, time), **_build_event_defaults()}
        return columns

    def _parse_clicks(self) -> dict[str, Column]:
        parser = self._parser
        if not (parser.find_role_column("request") or parser.find_role_column("user")):
            raise parser.build_missing_column_error("request", "columns.request or columns.user")
        user, request = parser.parse_id("user"), parser.parse_id("request")
        parser.add_reject_rule(user.isNull() & request.isNull(), "there is neither a request nor a user")
        return {"user": user, "request": request, **self._parse_query_and_item(), **_build_event_defaults()}

    def _parse_tickets(self) -> dict[str, Column]:
        return {
            "order": self._parser.parse_required_id("order"),
            "passenger": self._parser.parse_required_id("passenger"),
            # A ticket without a buyer, such as a counter sale, still links the passengers of its order.
            "buyer": self._parser.parse_id("buyer"),
        }

    def _parse_links(self, source: LinksSource) -> dict[str, Column]:
        return {
            "src": self._parser.parse_required_id("src", source.src_type),
            "dst": self._parser.parse_required_id("dst", source.dst_type),
            "weight": self._parser.parse_weight(),
        }

    def _parse_tabular_rows(self, source: TabularSource) -> dict[str, Column]:
        return {
            "id": self._parser.parse_id("id"),
            "label": self._parser.parse_label(),
            **self._parser.parse_features(source),
            "split": self._parse_split(source),
        }

    def _parse_attributes(self, source: FeatureSource) -> dict[str, Column]:
        node_type = tables.ATTRIBUTE_TABLES[self._source_table.name]
        ids = self._parser.parse_required_id(node_type)
        return {"id": ids, "key": build_key_column(node_type, ids), **self._parser.parse_features(source)}

    def _parse_query_and_item(self) -> dict[str, Column]:
        parser = self._parser
        if not (parser.find_role_column("query") or parser.find_role_column("item")):
            raise parser.build_missing_column_error("item", "columns.item or columns.query")
        query = parser.parse_id("query")
        item = parser.parse_id("item")
        parser.add_reject_rule(query.isNull() & item.isNull(), "there is neither a query nor an item")
        return {"query": query, "item": item}

    def _parse_split(self, source: TabularSource) -> Column:
        """Return the `Split` value from `split_files` or from the split column, or null if the source has neither."""
        parser = self._parser
        split = F.lit(None).cast("int")
        if source.split_files:
            for split_name, pattern in source.split_files.items():
                is_match = self._raw.source_file.rlike("/" + fnmatch.translate(pattern))
                parser.add_reject_rule(is_match & split.isNotNull(), "the file matches more than one of split_files")
                split = F.when(is_match, SPLITS_BY_NAME[split_name]).otherwise(split)
            parser.add_reject_rule(split.isNull(), "the file matches none of split_files")
        elif name := parser.find_role_column("split"):
            split = self._resolver.add_temporary_column(values.parse_split(parser.parse_text(name)))
            parser.add_reject_rule(split.isNull(), f"'{name}' is not train, valid or test")
        return split
