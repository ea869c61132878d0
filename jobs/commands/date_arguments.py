"""The `--from` and `--date` arguments that the commands share."""

import datetime
import logging
from collections.abc import Sequence

from hopline.config.loader import override_settings
from hopline.config.settings import Config
from hopline.errors import InputError
from hopline.jobs.pipeline.context import PipelineContext
from hopline.schema import dates
from hopline.schema.splits import Partition, filter_calendar_days

log = logging.getLogger(__name__)

Day = int | str | datetime.date  # 20210607, "2021-06-07" or a date


def parse_day_range(first: Day | None, last: Day | None) -> list[int]:
    """Return the days from `first` to `last`; only `last` without `first`; and no days without either."""
    if not last:  # MLproject passes an empty string
        if first:
            raise InputError("--from needs --date, the last day of the range")
        return []
    days = dates.list_days_between(dates.parse_day(first or last), dates.parse_day(last))
    if not days:
        raise InputError(f"--from {first} is after --date {last}")
    if len(days) > dates.MAX_DAYS:
        raise InputError(f"--from {first} makes a range of {len(days):,} days, and the limit is {dates.MAX_DAYS:,}")
    return days


def apply_training_range(config: Config, first: Day | None, last: Day | None) -> tuple[Config, int | None]:
    """Return the configuration whose training period starts with `first`, and the last validation day."""
    days, valid_day_count = parse_day_range(first, last), config.train.valid_days
    if first:
        if len(days) <= valid_day_count:
            raise InputError(f"--from leaves no day to train on before the {valid_day_count} of train.valid_days")
        config = override_settings(config, {"train.days": len(days) - valid_day_count})
    return config, max(days, default=None)


def warn_if_no_logs(context: PipelineContext, table: str, days: Sequence[Partition]) -> None:
    """Log a warning if the source of `table` has rows on none of `days`, which usually means a wrong `--date`."""
    if table not in context.source_indexes:
        return
    logged_partitions, calendar_days = context.source_indexes[table].partitions, filter_calendar_days(days)
    if calendar_days and set(days).isdisjoint(logged_partitions):
        available = dates.format_days(logged_partitions) if logged_partitions else "none"
        log.warning("there are no %s for %s; the source has %s", table, dates.format_days(calendar_days), available)
