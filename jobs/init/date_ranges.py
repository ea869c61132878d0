"""Choose a graph window, a training period and a validation period that suit a log's length and volume."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from hopline.config.settings import DailySettings
from hopline.schema import dates
from hopline.schema.splits import Partition, filter_calendar_days

PERIOD_LENGTHS = (7, 14, 28)  # in days, for the window and for training
VALID_PERIOD_LENGTHS = (1, 3, 7)
MIN_VALID_ROWS = 5_000
MIN_TRAIN_ROWS = 100_000
MIN_EVENTS_PER_NODE = 10


@dataclass(frozen=True)
class DateRanges:
    date: int  # the last validation day
    valid_days: int
    train_days: int
    test_day: int | None  # a later day, which training does not see


def list_complete_days(row_counts: Counter[Partition]) -> list[int]:
    """Return the days that have rows, without the incomplete ones at the start and the end."""
    days = sorted(filter_calendar_days(row_counts))
    min_row_count = DailySettings().min_share * median([row_counts[day] for day in days] or [0])
    complete_days = [day for day in days if row_counts[day] >= min_row_count]
    return [day for day in days if complete_days[0] <= day <= complete_days[-1]]


def choose_date_ranges(row_counts: Counter[Partition]) -> DateRanges | None:
    """Return the periods to train, validate and test on, or None for a log of one day."""
    days = list_complete_days(row_counts)
    if len(days) < 2:
        return None
    last_valid_day, test_day = (days[-2], days[-1]) if len(days) > 2 else (days[-1], None)
    valid_length = _choose_period_length(row_counts, last_valid_day, MIN_VALID_ROWS, VALID_PERIOD_LENGTHS)
    valid_length = min(valid_length, max(1, _count_days(days[0], last_valid_day) // 4))

    last_train_day = dates.add_days(last_valid_day, -valid_length)
    train_length = _choose_period_length(row_counts, last_train_day, MIN_TRAIN_ROWS, PERIOD_LENGTHS)
    train_length = min(train_length, _count_days(days[0], last_train_day))
    # After a gap in the log, the period must still reach a day that has rows.
    last_logged_day = max(day for day in days if day <= last_train_day)
    train_length = max(train_length, _count_days(last_logged_day, last_train_day))
    return DateRanges(last_valid_day, valid_length, train_length, test_day)


def choose_window(row_counts: Counter[Partition], node_count: int) -> int:
    """Return the shortest window, in days, that has `MIN_EVENTS_PER_NODE` events for each node on average."""
    days = list_complete_days(row_counts)
    length = _choose_period_length(row_counts, days[-1], MIN_EVENTS_PER_NODE * node_count, PERIOD_LENGTHS)
    return min(length, max(PERIOD_LENGTHS[0], _count_days(days[0], days[-1])))


def _choose_period_length(row_counts: Counter[Partition], last_day: int, min_rows: int, lengths: Sequence[int]) -> int:
    """Return the first of `lengths` whose period ending on `last_day` has `min_rows` rows, or else the last."""
    for length in lengths:
        if sum(row_counts[day] for day in dates.list_preceding_days([dates.add_days(last_day, 1)], length)) >= min_rows:
            return length
    return lengths[-1]


def _count_days(first_day: int, last_day: int) -> int:
    return len(dates.list_days_between(first_day, last_day))
