"""Find incomplete days: days whose logs are absent or far smaller than usual."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import dropwhile
from operator import not_
from statistics import fmean, median

from hopline.config.settings import DailySettings
from hopline.jobs.planning.plan import BuildPlan
from hopline.schema import dates

BASELINE_DAY_COUNT = 28
WEEK_DAY_COUNT = 7
MIN_BASELINE_DAY_COUNT = 3  # The median of fewer days can be one outlier, such as an initial bulk load.
MIN_EXPECTED_ROW_COUNT = 20  # A shortfall from fewer expected rows can be sampling noise.


def find_incomplete_days(plan: BuildPlan, days: Sequence[int], settings: DailySettings) -> dict[int, str]:
    """Return the reason for each of `days` that has no requests, or on which a log is far smaller than usual."""
    reasons: dict[int, str] = {}
    # The table of requests comes first, so that its reason takes precedence.
    for table, index in sorted(plan.log_indexes.items(), key=lambda item: item[0] != plan.request_table):
        shortfalls = find_shortfalls(index.row_counts, index.calendar_days, max(days, default=0), settings)
        setting = f"sources.{index.source_table.name}"
        unit = "clicks" if index.source_table.is_derived else "rows"
        for day in days:
            row_count = index.row_counts[day]
            if not row_count and (table == plan.request_table or day in shortfalls):
                reasons.setdefault(day, f"{setting} has no {unit} for {day}")
            elif day in shortfalls:
                reason = f"{setting} has only {row_count:,} {unit} for {day}, against a usual {shortfalls[day]:,.0f}"
                reasons.setdefault(day, reason)
    return dict(sorted(reasons.items()))


def find_shortfalls(
    row_counts: Mapping[int, int], logged_days: Collection[int], last_day: int, settings: DailySettings
) -> dict[int, float]:
    """Return the usual row count of each day up to `last_day` that has less than `settings.min_share` of it."""
    if not logged_days or last_day < min(logged_days):
        return {}
    days = dates.list_days_between(min(logged_days), last_day)
    earlier_days = [day for day in days if not settings.is_baseline_day(day)]
    shortfalls: dict[int, float] = {}
    for period in (earlier_days, days[len(earlier_days) :]):
        counts = [row_counts.get(day, 0) for day in period]
        shortfalls |= {period[index]: usual for index, usual in _iter_shortfalls(counts, settings.min_share)}
    return shortfalls


def _iter_shortfalls(counts: Sequence[int], min_share: float) -> Iterator[tuple[int, float]]:
    """Yield the index and the usual count of each of the daily `counts` that is below `min_share` of the usual count.

    The usual count is frozen during a run of low days, so a stopped log does not become usual. A gradual decline has
    no such run, so a week that is below `min_share` of the highest usual count is compared with that count.
    """
    baseline: list[int] = []
    usual_count = peak_count = 0.0
    low_day_count = 0
    for index, count in enumerate(counts):
        if not low_day_count or len(baseline) < MIN_BASELINE_DAY_COUNT:
            baseline = list(dropwhile(not_, counts[max(0, index - BASELINE_DAY_COUNT) : index]))  # from its first rows
            # A median of 0 is due to a long gap, or to a sparse log. That is expected to have one row per active day.
            usual_count = median(baseline or [0]) or peak_count or fmean(map(bool, baseline or [0]))
            if len(baseline) >= WEEK_DAY_COUNT and usual_count >= MIN_EXPECTED_ROW_COUNT:
                peak_count = max(peak_count, usual_count)
        week = counts[max(0, index + 1 - WEEK_DAY_COUNT) : index + 1]
        if median([*filter(None, week)] or [0]) < min_share * peak_count:  # without the days of a closure
            usual_count = peak_count
        low_day_count = low_day_count + 1 if count < min_share * usual_count else 0
        if low_day_count * usual_count >= MIN_EXPECTED_ROW_COUNT:
            yield index, usual_count
