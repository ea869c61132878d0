"""What each partition of each table is built from, derived from the settings and the source indexes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from operator import attrgetter

from hopline.config.settings import Config, SampleSettings
from hopline.errors import InputError
from hopline.etl.ingestion.source_index import SourceIndex
from hopline.features.counter_spec import CounterSpec
from hopline.features.sample_spec import SampleSpec
from hopline.fingerprint import Fingerprints, compute_fingerprint
from hopline.jobs.planning.counter_plan import CounterPlan
from hopline.jobs.planning.graph_plan import GraphPlan
from hopline.schema import dates
from hopline.schema.keys import HISTORY_TYPES
from hopline.schema.splits import Partition
from hopline.schema.tables import (
    ATTRIBUTE_TABLE_BY_TYPE,
    ATTRIBUTE_TABLES,
    COUNTER_TABLES,
    EVENTS,
    HABITS,
    IMPRESSIONS,
    LOG_TABLES,
    NEIGHBORS,
    NODES,
    SAMPLES,
    TABLE,
    TICKETS,
    TITLE_TABLES,
)
from hopline.train.training_spec import DataSplit

MAX_VALUES_PER_ROW = 10_000_000
# Increment this when the same logs and settings give other samples, to make the stored samples and pools stale.
SAMPLE_RULES_VERSION = 2


class BuildPlan:
    """The plan for behavior logs, tickets and links. `TabularPlan` overrides it for a `table` source."""

    has_graph = True
    model_tables: tuple[str, ...] = (
        SAMPLES,
        NEIGHBORS,
        NODES,
        HABITS,
        *COUNTER_TABLES,
        *ATTRIBUTE_TABLES,
        *TITLE_TABLES.values(),
    )  # the tables that a model reads

    def __init__(self, config: Config, source_indexes: Mapping[str, SourceIndex]) -> None:
        self._config = config
        self._indexes = source_indexes
        self.request_table = next((table for table in (TABLE, IMPRESSIONS) if table in source_indexes), EVENTS)
        for table, index in source_indexes.items():
            if table not in ATTRIBUTE_TABLES and not index.source_table.is_derived:
                _require_valid_rows(index)
        if config.sources.impressions:
            self._require_role(IMPRESSIONS, "label", " or columns.clicked_items, or add a 'clicks' source")

    @property
    def is_dated(self) -> bool:
        """Whether samples are partitioned by calendar day, and not by `Split`."""
        return True

    @property
    def has_samples(self) -> bool:
        """Whether there are requests. Tickets and links alone define only a graph."""
        return self.request_table in self._indexes

    @property
    def log_indexes(self) -> dict[str, SourceIndex]:
        """The indexes of the sources that are expected to have new rows every day."""
        return {table: self._indexes[table] for table in LOG_TABLES if table in self._indexes}

    @cached_property
    def logged_days(self) -> list[int]:
        """The calendar days on which any source, other than attributes, has rows."""
        indexes = (index for table, index in self._indexes.items() if table not in ATTRIBUTE_TABLES)
        return sorted({day for index in indexes for day in index.calendar_days})

    @cached_property
    def graph(self) -> GraphPlan:
        return GraphPlan(self._config, self._indexes)

    @cached_property
    def counters(self) -> CounterPlan:
        return CounterPlan(self._config, self._indexes)

    @property
    def undated_links(self) -> list[str]:
        return self.graph.undated_links if self.has_graph else []

    def resolve_partitions(self, days: Sequence[Partition]) -> Sequence[Partition]:
        """Return the partitions that a command works on, given the days that the user requested."""
        if not days:
            raise InputError("give --date, such as --date 20210607; only a 'table' with no time needs none")
        return days

    def create_split(self, last_day: int | None, test_day_count: int = 0) -> DataSplit:
        """Return the split whose validation period ends with `last_day`."""
        (day,) = self.resolve_partitions([last_day] if last_day else [])
        return DataSplit.from_last_day(day, self._config, test_day_count)

    def filter_days_with_requests(self, days: Sequence[Partition]) -> list[Partition]:
        self._require_table(self.request_table)
        return sorted(set(days) & set(self._indexes[self.request_table].partitions))

    def list_training_partitions(self, split: DataSplit, written_days: Collection[Partition]) -> list[Partition]:
        """Return the partitions of `samples` that must be up to date before `split` is read.

        A day with no requests needs no graph, unless it is among `written_days` and must now be emptied.
        """
        return sorted(
            {*self.filter_days_with_requests(split.days), *(day for day in split.days if day in written_days)}
        )

    def list_sample_source_days(
        self, days: Sequence[Partition], serving_days: Sequence[int], settings: SampleSettings
    ) -> dict[str, Sequence[Partition]]:
        """Return, by log table, the partitions behind the samples of `days` and the features of `serving_days`."""
        history_days = dates.list_preceding_days([*days, *serving_days], settings.history_days)
        return {self.request_table: days, EVENTS: [*history_days, *days]}

    def build_sample_spec(self, settings: SampleSettings) -> SampleSpec:
        self._require_role(self.request_table, "user")
        self._require_role(self.request_table, settings.candidate, ", or change samples.candidate")
        model, relations = self._config.model.apply_preset(), self.graph.relations
        history_types = [node_type for node_type in HISTORY_TYPES if node_type in self._indexes[EVENTS].roles]
        # All computed statistics are stored, so that models that read different ones share one table.
        stores_statistics = model.statistics or any(relation.has_users for relation in relations)
        statistics = self.graph.statistics if stores_statistics else []
        spec = SampleSpec(
            settings, relations, history_types, sampled_negatives=True, depth=model.depth, statistics=statistics
        )
        spec = replace(spec, event_types=self._config.sources.event_types)
        if impressions := self._config.sources.impressions:
            context_roles = self._indexes[IMPRESSIONS].roles - {settings.candidate}
            spec = replace(
                spec,
                sampled_negatives=False,
                context=next((node_type for node_type in HISTORY_TYPES if node_type in context_roles), None),
                category_slots=impressions.get_category_slots(),
                numbers=impressions.list_numeric_features(),
            )
        spec = replace(spec, counters=self._build_counter_spec(spec))
        if spec.values_per_row > MAX_VALUES_PER_ROW:
            raise InputError(
                f"a row of samples would hold {spec.values_per_row:,} numbers, and the limit is "
                f"{MAX_VALUES_PER_ROW:,}; lower samples.history, graph.top_n or samples.second_hop"
            )
        return spec

    def compute_sample_fingerprints(self, days: Sequence[Partition], spec: SampleSpec) -> Fingerprints:
        requests = self._indexes[self.request_table].compute_day_fingerprints(days)
        graphs = self.graph.compute_fingerprints(days)
        events = self._indexes[EVENTS].compute_day_fingerprints(list_history_days(days, spec.settings))
        fingerprints = {}
        for day in days:
            history = [events[history_day] for history_day in list_history_days([day], spec.settings)]
            inputs = [requests[day], graphs[day], history, *self.list_counter_fingerprints(day, spec)]
            fingerprints[day] = compute_fingerprint(SAMPLE_RULES_VERSION, spec, self._config.timezone, *inputs)
        return fingerprints

    def list_counter_fingerprints(self, day: int, spec: SampleSpec) -> list[str]:
        """Return the fingerprints of what the counter features of `day` are computed from, if `spec` has any."""
        if not spec.counters:
            return []
        fingerprints = [self.counters.compute_window_fingerprint(day)]
        if spec.counters.attribute_slots:
            fingerprints.append(
                self.compute_attribute_fingerprint(day, [ATTRIBUTE_TABLE_BY_TYPE[spec.settings.candidate]])
            )
        return fingerprints

    def compute_negative_pool_fingerprints(self, days: Sequence[int], spec: SampleSpec) -> Fingerprints:
        events = self._indexes[EVENTS].compute_day_fingerprints(days)
        settings = [spec.settings.candidate, *filter(None, [spec.event_types, spec.positive_codes])]
        return {day: compute_fingerprint(SAMPLE_RULES_VERSION, events[day], *settings) for day in days}

    def compute_affinity_fingerprint(self, day: int, spec: SampleSpec) -> str:
        history_days = dates.list_preceding_days([day], spec.settings.history_days)
        events = self._indexes[EVENTS].compute_day_fingerprints(history_days)
        return compute_fingerprint(events, spec.history_types, spec.settings.history_delay, self._config.timezone)

    def compute_attribute_fingerprint(self, day: Partition, tables: Collection[str] = ATTRIBUTE_TABLES) -> str:
        """Return the fingerprint of the rows of `tables` that are dated before `day`."""
        indexes = (self._indexes[table] for table in tables if table in self._indexes)
        return compute_fingerprint(
            [
                index.compute_day_fingerprints(partition for partition in index.partitions if partition < day)
                for index in indexes
            ]
        )

    def _build_counter_spec(self, spec: SampleSpec) -> CounterSpec | None:
        features, has_users = self._config.features, spec.settings.habits
        if not features.window_days:
            return None
        return CounterSpec(
            features.window_days,
            has_users,
            has_impressions=not spec.sampled_negatives,
            has_context=bool(spec.context),
            has_tickets=has_users and features.tickets and TICKETS in self._indexes,
            # A sampled request consists of what the user went on to choose, so its ranks would depend on its future.
            has_ranks=features.request_ranks and not spec.sampled_negatives,
            embedding_size=features.embedding_size if has_users else 0,
            attribute_slots=self._config.get_counted_attributes() if has_users else {},
            event_types=spec.event_types.names if spec.event_types else (),
        )

    def _require_table(self, table: str) -> None:
        if table not in self._indexes:
            raise InputError(
                "sources: samples and models need 'events' or 'impressions'; without either, only a graph is built"
            )

    def _require_role(self, table: str, role: str, advice: str = "") -> None:
        self._require_table(table)
        index = self._indexes[table]
        if role not in index.roles:
            column = index.source_table.source.get_column(role)
            raise InputError(f"sources.{table}: no row has a value in a column '{column}'; set columns.{role}{advice}")


def list_history_days(days: Sequence[int], settings: SampleSettings) -> list[int]:
    """Return the days whose events can be in the history of a request on one of `days`."""
    return sorted({*dates.list_preceding_days(days, settings.history_days), *days})


def _require_valid_rows(index: SourceIndex) -> None:
    if not index.valid_statistics:
        largest = max(index.statistics, key=attrgetter("row_count"), default=None)
        cause = largest.reason if largest else "it is empty, or 'where' leaves nothing"
        raise InputError(f"sources.{index.source_table.name} has no usable row: {cause}")
