"""The lake tables that are ingested from sources, and their schemas."""

from dataclasses import dataclass, replace
from functools import cached_property

from hopline.config.source import Source, normalize_column_name
from hopline.config.sources import ClicksSource, FeatureSource, LinksSource, Sources
from hopline.schema import tables
from hopline.schema.event_types import EVENT_TYPE

FEATURE_DDL = "categories array<bigint>, numbers array<double>"
TABLE_SCHEMAS = {
    tables.EVENTS: "date int, time timestamp, user string, query string, item string, session string, weight double",
    tables.IMPRESSIONS: (
        f"date int, time timestamp, user string, query string, item string, request string, label int, {FEATURE_DDL}"
    ),
    tables.CLICKS: "date int, time timestamp, user string, query string, item string, request string",
    tables.TICKETS: "date int, time timestamp, order string, buyer string, passenger string",
    tables.TABLE: f"date int, time timestamp, id string, split int, label int, {FEATURE_DDL}",
    **dict.fromkeys(tables.ATTRIBUTE_TABLES, f"date int, time timestamp, id string, key bigint, {FEATURE_DDL}"),
}
# Only a source with vector features has this column, because every column is hashed into the fingerprints.
VECTORS_TYPE = "array<array<float>>"
TYPED_EVENT_SCHEMA = f"{TABLE_SCHEMAS[tables.EVENTS]}, {EVENT_TYPE} string"  # likewise, only with that role
# The hash of a row's event id. Only the partitions that have event ids store this column.
EVENT_KEY = "event_key"
LINK_SCHEMA = "date int, time timestamp, src string, dst string, weight double"

SKIPPED = "skipped"  # the `reason` of a row that is excluded without being invalid, as by `where`


@dataclass(frozen=True)
class SourceTable:
    """A lake table, and the source that it is ingested from."""

    table: str
    name: str  # the source's key under `sources`, such as `events` or `links.friends`
    source: Source
    clicks: ClicksSource | None = None  # set if the rows are completed by a join of clicks and impressions

    @property
    def is_derived(self) -> bool:
        """Whether this is an `events` table that is derived from the clicks, or from the clicked impressions."""
        return self.table == tables.EVENTS and self.name != tables.EVENTS

    @property
    def schema(self) -> str:
        if EVENT_TYPE in self.source.columns:
            return TYPED_EVENT_SCHEMA
        schema = LINK_SCHEMA if isinstance(self.source, LinksSource) else TABLE_SCHEMAS[self.table]
        if self.clicks and self.is_derived:
            return f"{schema}, request string"
        return f"{schema}, vectors {VECTORS_TYPE}" if self.vector_features else schema

    @property
    def joined_columns(self) -> tuple[str, ...]:
        """The columns that the join of clicks and impressions fills."""
        return () if not self.clicks else ("user", "query") if self.is_derived else ("label",)

    @property
    def vector_features(self) -> list[str]:
        return self.source.list_vector_features() if isinstance(self.source, FeatureSource) else []

    @property
    def columns(self) -> list[str]:
        return [definition.split()[0] for definition in self.schema.split(", ")]

    @property
    def subject_column(self) -> str:
        """The column that, together with the time, says which real event a row records. It follows `time`."""
        return self.columns[self.columns.index("time") + 1]

    @cached_property
    def named_columns(self) -> set[str]:
        """The normalized names of the source columns that the configuration uses."""
        names = (name for role in self.source.active_roles for name in self.source.list_columns(role))
        return self.explicit_columns | set(map(normalize_column_name, names))

    @cached_property
    def direct_columns(self) -> set[str]:
        """Those of `named_columns` that are used on their own, and not only as one of a role's several columns."""
        return self.explicit_columns | set(
            map(normalize_column_name, map(self.source.get_column, self.source.active_roles))
        )

    @cached_property
    def explicit_columns(self) -> set[str]:
        """Those of `named_columns` that must exist, unlike the default column of an optional role."""
        source = self.source
        roles = [role for role in (*source.required_roles, *source.columns) if len(source.list_columns(role)) == 1]
        names = list(map(source.get_column, roles))
        names += source.features if isinstance(source, FeatureSource) else ()
        if source.where:
            from hopline.etl.sources.row_filter import find_columns  # sqlglot is slow to import.

            names += find_columns(self.name, source.where)
        return set(map(normalize_column_name, names))

    @cached_property
    def numeric_filter_columns(self) -> set[str]:
        """The normalized names of the source columns that `where` uses as numbers."""
        if not self.source.where:
            return set()
        from hopline.etl.sources.row_filter import find_numeric_columns  # sqlglot is slow to import.

        return find_numeric_columns(self.name, self.source.where)

    @property
    def numeric_columns(self) -> set[str]:
        """The normalized names of all source columns that are parsed as numbers."""
        source = self.source
        names = [name for role in {"weight", "label"} & {*source.roles} for name in source.list_columns(role)]
        if isinstance(source, FeatureSource):
            names.extend(source.list_numeric_features())
        return set(map(normalize_column_name, names)) | self.numeric_filter_columns


def list_source_tables(sources: Sources) -> dict[str, SourceTable]:
    """Return the tables to ingest, by table name. Without an `events` source, events are derived from the clicks."""
    source_tables = {name: SourceTable(name, name, source) for name, source in sources if isinstance(source, Source)}
    for name, links_source in sources.links.items():
        table = tables.get_links_table(name)
        source_tables[table] = SourceTable(table, f"links.{name}", links_source)
    if sources.impressions:
        source_tables[tables.IMPRESSIONS] = replace(source_tables[tables.IMPRESSIONS], clicks=sources.clicks)
        click_table = source_tables[tables.CLICKS if sources.clicks else tables.IMPRESSIONS]
        source_tables.setdefault(tables.EVENTS, replace(click_table, table=tables.EVENTS, clicks=sources.clicks))
    return source_tables
