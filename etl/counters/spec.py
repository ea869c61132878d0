"""The settings of the aggregates, and the files of one day's window. This module does not import Spark."""

from collections.abc import Sequence
from dataclasses import dataclass

from hopline.schema.dates import MICROS_PER_SECOND, add_days, get_day_start_micros
from hopline.schema.event_types import EventTypes
from hopline.schema.keys import NodeType
from hopline.storage.data_files import DataFile

SUBDAY_WINDOW_SECONDS = {"1h": 3600, "6h": 6 * 3600}
ALL_TIME_START = -(2**62)  # A window's files have no rows from before it.


@dataclass(frozen=True)
class AggregationSettings:
    candidate: NodeType
    timezone: str
    delay_seconds: int  # the setting `samples.history_delay`
    # A label does not say when its click happened. If that can be on a later day, the events count as the clicks.
    counts_events_as_clicks: bool
    event_types: EventTypes | None = None


@dataclass(frozen=True)
class CounterWindow:
    """The aggregates of the days before `day`."""

    day: int
    files: Sequence[DataFile]
    settings: AggregationSettings

    def get_start_seconds(self, window: str) -> int:
        """Return the epoch time at which a window such as `6h` or `7d` starts. `0d` gives the start of `day`."""
        if window == "all":
            return ALL_TIME_START
        if window in SUBDAY_WINDOW_SECONDS:
            return self.get_start_seconds("0d") - SUBDAY_WINDOW_SECONDS[window]
        first_day = add_days(self.day, -int(window.removesuffix("d")))
        return get_day_start_micros(first_day, self.settings.timezone) // MICROS_PER_SECOND
