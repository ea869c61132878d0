"""Arithmetic and formatting for days, which the lake stores as integers of the form yyyymmdd."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from hopline.errors import InputError
from hopline.schema.splits import Partition, Split

MAX_DAYS = 3660  # the maximum length of a date range or a window
DAY_UPPER_BOUND = 10**8  # greater than every yyyymmdd value
MICROS_PER_SECOND = 1_000_000
SECONDS_PER_DAY = 86_400
SECONDS_PER_WEEK = 604_800
YEAR_RANGE = (1900, 2199)  # inclusive; a time outside this range is treated as a parsing error


def parse_day(value: int | str | date) -> int:
    """Convert a date or its ISO 8601 form to yyyymmdd. Raise `InputError` if it is invalid or outside `YEAR_RANGE`."""
    with suppress(ValueError):
        parsed_date = value if isinstance(value, date) else date.fromisoformat(str(value))
        if YEAR_RANGE[0] <= parsed_date.year <= YEAR_RANGE[1]:
            return from_date(parsed_date)
    raise InputError(f"'{value}' is not a date; write it as 20210607 or 2021-06-07")


def from_date(value: date) -> int:
    return value.year * 10_000 + value.month * 100 + value.day


def to_date(day: int) -> date:
    return date(day // 10_000, day // 100 % 100, day % 100)


def add_days(day: int, day_count: int) -> int:
    return from_date(to_date(day) + timedelta(day_count))


def get_next_day(partition: Partition) -> Partition:
    """Return the day after a calendar day, or `Split.UNDATED` for a split, which has no next day."""
    return Split.UNDATED if isinstance(partition, Split) else add_days(partition, 1)


def get_yesterday(timezone: str) -> int:
    return add_days(from_date(datetime.now(ZoneInfo(timezone))), -1)


def list_days_between(first_day: int, last_day: int) -> list[int]:
    """Return every day from `first_day` to `last_day`, inclusive."""
    day_count = (to_date(last_day) - to_date(first_day)).days + 1
    return [add_days(first_day, offset) for offset in range(day_count)]


def list_preceding_days(days: Iterable[int], day_count: int) -> list[int]:
    """Return the `day_count` days before each of `days`, sorted and without duplicates."""
    ordinals: set[int] = set()
    for day in days:
        end_ordinal = to_date(day).toordinal()
        ordinals.update(range(end_ordinal - day_count, end_ordinal))
    return [from_date(date.fromordinal(ordinal)) for ordinal in sorted(ordinals)]


def get_day_start_micros(day: int, timezone: str) -> int:
    """Return the start of `day` in `timezone`, in microseconds since the Unix epoch."""
    return int(datetime.combine(to_date(day), time(), ZoneInfo(timezone)).timestamp()) * MICROS_PER_SECOND


def format_days(days: Collection[Partition]) -> str:
    """Return a short description of one or more partitions, such as `7 days, 20210601 to 20210607`."""
    last_day = max(days)
    if isinstance(last_day, Split):
        return last_day.description if len(days) == 1 else "all splits"
    return str(last_day) if len(days) == 1 else f"{len(days)} days, {min(days)} to {last_day}"


def format_day_ranges(days: Iterable[Partition]) -> list[str]:
    """Return a description of each range of consecutive days, in ascending order."""
    ranges: list[list[Partition]] = []
    for day in sorted(days):
        if ranges and not isinstance(day, Split) and add_days(day, -1) == ranges[-1][-1]:
            ranges[-1].append(day)
        else:
            ranges.append([day])
    return [
        f"{day_range[0]} to {day_range[-1]}" if len(day_range) > 1 else format_days(day_range) for day_range in ranges
    ]
