"""Estimate from one day's logs how far the timestamps of its events can be trusted.

An event can have happened later than its timestamp says, because the timestamp was truncated or rounded, or because its
clock runs behind that of the impressions. The estimate applies to every request of the day alike, so whether an event
enters a history reveals nothing about the label. All times are microseconds since the epoch.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import log

import numpy as np
import pandas as pd

from hopline.arrays import mark_run_starts
from hopline.schema.dates import MICROS_PER_SECOND, SECONDS_PER_DAY

MINUTE = 60 * MICROS_PER_SECOND
DATE = 25 * 60 * MINUTE  # the length of the longest day, so that a day's only multiple of it is its start
RESOLUTIONS = (1, 1000, MICROS_PER_SECOND, *(count * MINUTE for count in (1, 5, 10, 15, 30, 60)), DATE)
MIN_EXCESS_FACTOR = 1.2  # Traffic that peaks on the hour causes a smaller excess of whole hours.
MIN_LOG_LIKELIHOOD_RATIO = 9.2  # chance exceeds it with a probability below 1e-4

SKEW_STEPS = tuple(2**exponent for exponent in range(SECONDS_PER_DAY.bit_length() + 1))  # in seconds
MAX_SKEW = 4096  # in seconds; a greater skew puts a large share of a day's clicks into that day's graph
SHORT_SKEW = 256  # in seconds; up to this skew, a single early click can be enough evidence
MIN_EARLY_CLICK_COUNT = 10
MAX_CLICK_LATENCY = 10 * MINUTE  # the click of an impression this close to midnight may be logged on the next day


@dataclass(frozen=True)
class DayClock:
    """The precision of one day's event timestamps."""

    day_start: int
    # In ascending order. Every timestamp is a multiple of the first after `day_start`, and some are of the others.
    resolutions: Sequence[int] = (1,)
    skew: int = 0  # the seconds by which a click can be logged before its impression

    def compute_cutoffs(self, request_times: np.ndarray, delay_seconds: int) -> np.ndarray:
        """Return, for each request, the time that an event must precede to be certainly before it."""
        cutoffs = request_times - max(delay_seconds, self.skew) * MICROS_PER_SECOND
        return cutoffs - (cutoffs - self.day_start) % self.resolutions[0]

    def compute_end_times(self, event_times: np.ndarray) -> np.ndarray:
        """Return the times to compare with the cutoffs: a coarse timestamp moves to the end of its interval."""
        offsets, end_times = event_times - self.day_start, event_times.copy()
        for resolution in self.resolutions[1:]:
            is_coarse = (offsets >= 0) & (offsets % resolution == 0)
            end_times[is_coarse] = event_times[is_coarse] + resolution - self.resolutions[0]
        return end_times


def estimate_clock(events: pd.DataFrame, impressions: pd.DataFrame, day_start: int, day_end: int) -> DayClock:
    """Estimate the clock of the day [`day_start`, `day_end`) from all rows of a sample of its users.

    Args:
        events: The events of this day and the previous one: `user_key`, `time` and `pair`, a key of user and node.
        impressions: The impressions of this day, if any, with the same columns and `label`.
        day_start: The start of the day.
        day_end: The start of the next day.
    """
    event_offsets = _list_offsets(events, day_start)
    resolutions = detect_resolutions(event_offsets)
    if impressions.empty:
        return DayClock(day_start, resolutions)
    # Round times that are as common among the impressions come from the traffic, unless the clicks then appear early.
    impression_offsets = _list_offsets(impressions, day_start)
    event_only_resolutions = resolutions[:1] + [
        resolution
        for resolution in resolutions[1:]
        if _exceeds_rate(
            (event_offsets % resolution == 0).sum(), len(event_offsets), (impression_offsets % resolution == 0).mean()
        )
    ]
    rows = impressions.loc[impressions["time"] < day_end - MAX_CLICK_LATENCY, ["pair", "time", "label"]]

    def add_skew(clock: DayClock) -> DayClock:
        return replace(clock, skew=_estimate_skew(*_match_impressions(clock, events, rows.drop_duplicates())))

    clock = add_skew(DayClock(day_start, event_only_resolutions))
    return add_skew(DayClock(day_start, resolutions)) if clock.skew and resolutions != clock.resolutions else clock


def detect_resolutions(offsets: np.ndarray) -> list[int]:
    """Return the `resolutions` of a `DayClock`, given the time since the start of the day of each event."""
    if not len(offsets):
        return [1]
    # One or two whole minutes can be whole hours by chance.
    finest = max(
        resolution
        for resolution in RESOLUTIONS
        if not (offsets % resolution).any() and (resolution <= MINUTE or (MINUTE / resolution) ** len(offsets) < 1e-3)
    )
    resolutions = [finest]
    for resolution in RESOLUTIONS:
        if resolution > finest and _has_excess_multiples(offsets, resolution, resolutions):
            resolutions.append(resolution)
    # Timestamps with a coarse resolution also cause an excess of every finer one, so test again without them.
    for resolution in resolutions[:0:-1]:
        if _has_excess_multiples(offsets, resolution, resolutions):
            offsets = offsets[offsets % resolution != 0]
        else:
            resolutions.remove(resolution)
    return resolutions


def find_burst_starts(user_keys: np.ndarray, times: np.ndarray, has_id: np.ndarray, max_gap: int) -> np.ndarray:
    """Return the time of the first request of each request's burst. The requests are sorted by user and time.

    A burst is a user's consecutive requests without an id that are at most `max_gap` apart. They may be one request
    whose rows were logged one at a time.
    """
    is_start = mark_run_starts(user_keys, has_id) | has_id | (np.diff(times, prepend=times[:1]) > max_gap)
    return times[is_start][np.cumsum(is_start) - 1]


def _list_offsets(rows: pd.DataFrame, day_start: int) -> np.ndarray:
    """Return the times since `day_start` of the rows from then on. A user's rows with one timestamp count once."""
    offsets = rows.drop_duplicates(["user_key", "time"])["time"].to_numpy() - day_start
    return offsets[offsets >= 0]


def _has_excess_multiples(offsets: np.ndarray, resolution: int, other_resolutions: Sequence[int]) -> bool:
    """Return whether more `offsets` are multiples of `resolution` than each finer one of the others explains."""
    count = (offsets % resolution == 0).sum()
    return all(
        _exceeds_rate(count, (offsets % finer == 0).sum(), MIN_EXCESS_FACTOR * finer / resolution)
        for finer in other_resolutions
        if finer < resolution and resolution % finer == 0
    )


def _match_impressions(clock: DayClock, events: pd.DataFrame, impressions: pd.DataFrame) -> tuple[np.ndarray, ...]:
    """Match each impression with the events of its user and node, and return the leads of three groups of impressions.

    A lead is the age in seconds of the newest such event that a history would contain, or infinity. The groups are the
    unmatched clicks, the matched clicks and the unclicked impressions. A click is matched if at least as many events
    as clicks remain from its time on, so that its own event can be a later one.
    """
    # An event precedes an impression in this order exactly if it would be in its history.
    rows = pd.concat(
        [
            impressions.assign(order=clock.compute_cutoffs(impressions["time"].to_numpy(), 0), is_event=False),
            events[["pair", "time"]].assign(order=clock.compute_end_times(events["time"].to_numpy()), is_event=True),
        ],
        ignore_index=True,
    ).sort_values(["order", "is_event", "time"])
    is_event, is_click = rows["is_event"], rows["label"] == 1
    leads = (rows["time"] - rows["time"].where(is_event).groupby(rows["pair"]).ffill()) / MICROS_PER_SECOND
    surplus = (is_event.astype(int) - is_click)[::-1].groupby(rows["pair"]).cumsum()[::-1]
    groups = (is_click & (surplus < 0), is_click & (surplus >= 0), rows["label"] == 0)
    return tuple(leads[group].fillna(np.inf).to_numpy() for group in groups)


def _estimate_skew(unmatched: np.ndarray, matched: np.ndarray, unclicked: np.ndarray) -> int:
    """Return the greatest of `SKEW_STEPS` at which unmatched clicks are preceded by their own events, or 0.

    The arguments are the results of `_match_impressions`. A user can also click a node because of an earlier event, so
    it is not enough that clicks have such events more often than unclicked impressions do.
    """
    skew = 0
    for lower, upper in zip((0, *SKEW_STEPS), SKEW_STEPS, strict=False):
        count, total = _count_leads(unmatched, lower, upper)
        unclicked_count, unclicked_total = _count_leads(unclicked, lower, upper)
        if not _exceeds_rate(count, total, unclicked_count / max(unclicked_total, 1)):
            continue
        matched_count, matched_total = _count_leads(matched, lower, upper)
        explains_unmatched = (unmatched <= upper).mean() >= 0.9
        determines_label = count >= 0.95 * (count + unclicked_count)
        # Matched clicks show how often a click has a true earlier event, provided that the events include most clicks.
        exceeds_matched = len(matched) >= len(unmatched) and _exceeds_rate(
            count, total, 2 * matched_count / max(matched_total, 1)
        )
        if upper > MAX_SKEW:
            is_common = _count_leads(unmatched, MAX_SKEW, upper)[0] >= 0.05 * (len(matched) + len(unmatched))
            is_early = (
                is_common and (unmatched <= upper).mean() >= 0.98 and (unclicked <= upper).sum() < len(unclicked) / 2
            )
        else:
            is_early = explains_unmatched or determines_label or exceeds_matched
        if is_early and (count >= MIN_EARLY_CLICK_COUNT or (explains_unmatched and upper <= SHORT_SKEW)):
            skew = upper
    return skew


def _count_leads(leads: np.ndarray, lower: int, upper: int) -> tuple[int, int]:
    """Return the number of leads in (`lower`, `upper`], and the number above `lower`."""
    is_above = leads > lower
    return int((is_above & (leads <= upper)).sum()), int(is_above.sum())


def _exceeds_rate(count: int, total: int, rate: float) -> bool:
    """Return whether `count` successes in `total` trials are significantly more than the probability `rate` gives."""
    if count <= rate * total:
        return False
    if not rate:
        return True
    outcomes = ((count, rate), (total - count, 1 - rate))
    log_ratio = sum(observed * log(observed / total / probability) for observed, probability in outcomes if observed)
    return log_ratio > MIN_LOG_LIKELIHOOD_RATIO
