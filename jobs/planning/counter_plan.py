"""What each day's aggregates, counters and embeddings are built from."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise

from hopline.config.settings import Config
from hopline.etl.counters.spec import AggregationSettings
from hopline.etl.ingestion.source_index import SourceIndex
from hopline.features.counter_spec import CounterSpec, Subject
from hopline.fingerprint import Fingerprints, compute_fingerprint
from hopline.graph import rollups
from hopline.graph.rollups import EdgePartition
from hopline.jobs.planning.windowed_table import WindowedTable
from hopline.schema import dates
from hopline.schema.splits import Partition
from hopline.schema.tables import AGGREGATES, EVENTS, IMPRESSIONS, TICKETS

# Increment this when the same logs and settings give other aggregates, counters or embeddings.
COUNTER_RULES_VERSION = 1
# The ages in days at which a counter's window starts and a rollup would otherwise span that start.
SEGMENT_BOUNDS = (0, 28, 90)


class CounterPlan(WindowedTable):
    """A window is read as consecutive segments, each of which has its own totals."""

    def __init__(self, config: Config, source_indexes: Mapping[str, SourceIndex]) -> None:
        self.window_days = config.features.window_days
        self.daily_table = AGGREGATES
        self._indexes = {
            table: source_indexes[table] for table in (EVENTS, IMPRESSIONS, TICKETS) if table in source_indexes
        }
        impressions = config.sources.impressions
        counts_events_as_clicks = bool(
            impressions and ("click_time" in impressions.columns or config.sources.clicks or not config.sources.events)
        )
        settings = (config.samples.candidate, config.timezone, config.samples.history_delay, counts_events_as_clicks)
        event_types = config.sources.event_types
        self.settings = AggregationSettings(*settings, event_types)
        self.settings_fingerprint = compute_fingerprint(COUNTER_RULES_VERSION, settings, *filter(None, [event_types]))
        bounds = [*(bound for bound in SEGMENT_BOUNDS if bound < self.window_days), self.window_days]
        self._segments = list(pairwise(bounds))

    @property
    def source_tables(self) -> list[str]:
        return list(self._indexes)

    def list_source_days(self, days: Sequence[int]) -> list[int]:
        return dates.list_preceding_days(days, self.window_days)

    def compute_aggregate_fingerprints(self, days: Sequence[int]) -> Fingerprints:
        """Return the fingerprints of the daily aggregates that the counters of `days` are built from."""
        return {day: self._daily_fingerprints.get(day, "") for day in self.list_source_days(days)}

    def compute_window_fingerprint(self, day: int) -> str:
        first_day = dates.add_days(day, -self.window_days)
        return compute_fingerprint(
            {
                source_day: digest
                for source_day, digest in self._daily_fingerprints.items()
                if first_day <= source_day < day
            }
        )

    def compute_counter_fingerprints(self, days: Sequence[int], spec: CounterSpec) -> Fingerprints:
        """Return the fingerprints of `counters` and `pair_counters`."""
        names = list(map(spec.list_counters, Subject))
        return {day: compute_fingerprint(self.compute_window_fingerprint(day), names) for day in days}

    def compute_embedding_fingerprints(self, days: Sequence[int], spec: CounterSpec) -> Fingerprints:
        return {day: compute_fingerprint(self.compute_window_fingerprint(day), spec.embedding_size) for day in days}

    def list_partitions(self, day: int) -> list[EdgePartition]:
        """Return the partitions that together cover the window of `day`."""
        return [partition for window in self._iter_windows([day]) for partition in self.list_window_partitions(*window)]

    def list_first_days(self, day: int) -> dict[str, int]:
        """Return, by table, the earliest partition that the counters from `day` on can read."""
        first_days = dict.fromkeys([*self.source_tables, *self.tables], dates.add_days(day, -self.window_days))
        for start, end in self._segments:
            if end - start in self._long_windows:
                first_days[self._get_total_table(end - start)] = dates.add_days(
                    day, -SEGMENT_BOUNDS[-1] - rollups.TOTAL_DAYS
                )
        return first_days

    def _iter_windows(self, days: Iterable[int]) -> Iterator[tuple[int, int]]:
        return ((dates.add_days(day, -start), end - start) for day in days for start, end in self._segments)

    def _get_table_name(self, prefix: str) -> str:
        return f"{AGGREGATES}_{prefix}"

    @property
    def _long_windows(self) -> list[int]:
        return sorted({end - start for start, end in self._segments if end - start > rollups.MAX_SHORT_WINDOW_DAYS})

    @cached_property
    def _daily_fingerprints(self) -> Fingerprints:
        days: list[Partition] = sorted({day for index in self._indexes.values() for day in index.row_counts})
        sources = {table: index.compute_day_fingerprints(days) for table, index in self._indexes.items()}
        return {
            day: compute_fingerprint(
                self.settings_fingerprint, {table: digests[day] for table, digests in sources.items() if digests[day]}
            )
            for day in days
        }
