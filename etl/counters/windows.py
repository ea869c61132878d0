"""Merge the aggregates of a day's window into that day's counters."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession

from hopline.arrays import to_lists
from hopline.etl.counters import aggregates
from hopline.etl.counters.aggregates import AggregateReader, KeyRange, Kind, add_type_column
from hopline.etl.counters.row_groups import RowGroups
from hopline.etl.counters.spec import CounterWindow
from hopline.features.counter_spec import TYPE_SEPARATOR, CounterSpec, Subject
from hopline.features.user_profiles import PRIOR_EVENT_COUNT
from hopline.schema.dates import SECONDS_PER_DAY
from hopline.schema.event_types import EVENT_TYPE
from hopline.spark import ArrowFrame, compute_task_count

DDL = "date int, kind int, key bigint, partner bigint, values array<float>"
PRIOR_CLICK_COUNT = 2  # added to both the clicks and the expected clicks
MIN_CONTEXT_PAIR_IMPRESSIONS = 3  # A pair with fewer, and no event or click, is not stored.
TIMES = ("first_time", "last_time")
COUNTS = (*TIMES, "events", "impressions", "clicks")
PAIR_COLUMNS = ("partner", "last_time", "active_days")
# For each subject: the kinds of its own rows, their columns, and the kind of its pairs with partners.
INPUTS: dict[Subject, tuple[list[Kind], Sequence[str], Kind | None]] = {
    Subject.NODE: ([Kind.NODE], COUNTS, Kind.NODE_USER),
    Subject.USER: ([Kind.USER, Kind.TICKETS], (*TIMES, *aggregates.MEASURES), Kind.USER_NODE),
    Subject.CONTEXT_PAIR: ([Kind.CONTEXT_PAIR], COUNTS, None),
    Subject.USER_PAIR: ([Kind.USER_NODE], (*TIMES, "partner", "events", "active_days"), None),
}


class CounterFormulas:
    """Computes a counter for each of `groups`, as docs/counters.md defines it. `totals` counts the whole log."""

    def __init__(self, window: CounterWindow, groups: RowGroups, totals: pa.Table, pair_rows: pa.Table) -> None:
        self._window, self._groups, self._totals, self._pair_rows = window, groups, totals, pair_rows

    def compute_counter(self, counter: str) -> np.ndarray:
        counter, _, type_name = counter.partition(TYPE_SEPARATOR)
        name, _, period = counter.rpartition("_")
        groups, event_types = self._groups, self._window.settings.event_types
        # For a counter of one type, this selects the rows of that type's events.
        type_mask = None
        if event_types and type_name:
            type_mask = groups.get_column(EVENT_TYPE) == event_types.get_code(type_name)
        match name, period:
            case "weighted_events", _ if event_types:
                weights = np.take(event_types.get_weights_by_code(), groups.get_column(EVENT_TYPE))
                return self.sum_measure("events", period, weights)
            case "type_share", _:
                total_counts = self.sum_measure("events", period)
                return self.sum_measure("events", period, type_mask) / (total_counts + PRIOR_EVENT_COUNT)
            case "click_lift", _:
                click_rate = self._sum_totals("clicks", period) / max(self._sum_totals("impressions", period), 1)
                expected_clicks = self.sum_measure("impressions", period) * click_rate
                clicks = self.sum_measure("clicks", period)
                return np.log((clicks + PRIOR_CLICK_COUNT) / (expected_clicks + PRIOR_CLICK_COUNT))
            case "event_share", _:
                total = self._sum_totals("events", period)
                return (self.sum_measure("events", period) + PRIOR_EVENT_COUNT) / (total + PRIOR_EVENT_COUNT)
            case "trend", _:
                longer_count = self.sum_measure("events", {"1d": "7d", "7d": "all"}[period])
                return (self.sum_measure("events", period) + 1) / (longer_count + PRIOR_EVENT_COUNT)
            case "days_since", _:
                is_selected = (groups.get_column("kind") == Kind.TICKETS) == (period == "ticket")
                if type_mask is not None:
                    is_selected &= type_mask
                times = groups.get_column("first_time" if period == "first" else "last_time")
                ages = (self._window.get_start_seconds("0d") - times) / SECONDS_PER_DAY
                select_age = np.fmax if period == "first" else np.fmin
                return np.nan_to_num(groups.reduce_groups(select_age, np.where(is_selected, ages, np.nan)))
            case "partners", _:
                last_times = self._pairs.reduce_groups(np.maximum, self._pairs.get_column("last_time"))
                return self._sum_pairs(last_times >= self._window.get_start_seconds(period))
            case "repeat", "rate":
                pair_days = self._pairs.reduce_groups(np.add, self._pairs.get_column("active_days"))
                return (self._sum_pairs(pair_days) + 1) / (self.compute_counter("partners_all") + 1)
            case "active", "days":
                return self.sum_measure(counter, "all")
        return self.sum_measure(name, period, type_mask)

    def sum_measure(self, measure: str, period: str, row_weights: np.ndarray | None = None) -> np.ndarray:
        values = self._groups.get_column(measure)
        if row_weights is not None:
            values = values * row_weights
        if period != "all":
            values = values * (self._groups.get_column("first_time") >= self._window.get_start_seconds(period))
        return self._groups.reduce_groups(np.add, values)

    def _sum_totals(self, measure: str, period: str) -> int:
        rows = self._totals.filter(pc.field("first_time") >= self._window.get_start_seconds(period))
        return pc.sum(rows[measure], min_count=0).as_py()

    def _sum_pairs(self, values: np.ndarray) -> np.ndarray:
        sums = pd.Series(values, dtype=float).groupby(self._pairs.owners).sum()
        return sums.reindex(self._groups.owners, fill_value=0).to_numpy()

    @cached_property
    def _pairs(self) -> RowGroups:
        return RowGroups(self._pair_rows)


class CounterCalculator:
    """Computes the counters of one subject and one range of keys, for one window after another."""

    def __init__(self, spec: CounterSpec, subject: Subject, key_range: KeyRange) -> None:
        self._subject, self._counters = subject, spec.list_counters(subject)
        kinds, columns, pair_kind = INPUTS[subject]
        columns = add_type_column(columns, bool(spec.event_types))
        has_totals = subject != Subject.USER_PAIR
        self._reader = AggregateReader([*kinds, Kind.TOTAL] if has_totals else kinds, key_range, columns)
        self._pair_reader = AggregateReader([pair_kind] if pair_kind else [], key_range, PAIR_COLUMNS)

    def compute_counters(self, window: CounterWindow, keys: np.ndarray | None = None) -> pa.Table:
        """Return `key`, `partner` and `values`, sorted by the first two, for `keys` or else for every key."""
        rows, pair_rows = self._reader.read_window(window.files), self._pair_reader.read_window(window.files)
        if delay_seconds := window.settings.delay_seconds:
            is_visible = pc.field("last_time") < window.get_start_seconds("0d") - delay_seconds
            rows, pair_rows = rows.filter(is_visible), pair_rows.filter(is_visible)
        is_total = rows["kind"].to_numpy() == Kind.TOTAL
        mask = ~is_total if keys is None else ~is_total & pc.is_in(rows["owner"], pa.array(keys)).to_numpy()
        groups, totals = RowGroups(rows, mask), rows.filter(is_total)
        if self._subject == Subject.CONTEXT_PAIR:
            sum_measure = CounterFormulas(window, groups, totals, pair_rows).sum_measure
            has_response = sum_measure("events", "all") + sum_measure("clicks", "all") > 0
            groups = groups.select_groups(
                has_response | (sum_measure("impressions", "all") >= MIN_CONTEXT_PAIR_IMPRESSIONS)
            )
        formulas = CounterFormulas(window, groups, totals, pair_rows)
        values = np.stack([formulas.compute_counter(counter) for counter in self._counters], 1, dtype=np.float32)
        return pa.table({"key": groups.owners, "partner": groups.partners, "values": to_lists(values)})


def build_counters(
    spark: SparkSession, spec: CounterSpec, subjects: Sequence[Subject], windows: Mapping[int, CounterWindow]
) -> ArrowFrame:
    """Return the counters of `subjects` on each day of `windows`."""

    def compute_range(key_range: KeyRange) -> Iterator[pa.Table]:
        for subject in subjects:
            calculator = CounterCalculator(spec, subject, key_range)
            for day, window in sorted(windows.items()):
                counters = calculator.compute_counters(window)
                counters = counters.append_column("kind", pa.repeat(subject.value, len(counters)))
                yield counters.append_column("date", pa.repeat(day, len(counters)))

    row_count = max(aggregates.count_rows(window.files) for window in windows.values())
    key_ranges = aggregates.split_key_ranges(compute_task_count(spark, row_count / aggregates.ROWS_PER_TASK))
    return aggregates.map_tasks(spark, key_ranges, compute_range, DDL)
