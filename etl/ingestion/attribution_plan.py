"""Plan the joins between `clicks` and `impressions`, so that a change to either makes the joined day stale.

The clicks label the impressions. If there is no `events` source, the impressions also give each click its user and
its query. This module does not use Spark.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from math import ceil

from hopline.etl.ingestion.day_content import DayContent, Part, compute_content_fingerprint
from hopline.etl.ingestion.retention import create_manifest_id
from hopline.etl.ingestion.source_index import SourceIndex
from hopline.fingerprint import compute_fingerprint
from hopline.schema import dates
from hopline.schema.splits import Partition
from hopline.schema.tables import CLICKS, EVENTS, IMPRESSIONS
from hopline.storage.snapshot import Snapshot

SETTINGS_KEY = "settings"


def plan_attribution(index: SourceIndex, indexes: Mapping[str, SourceIndex], snapshot: Snapshot) -> SourceIndex:
    """Return `index`, which is one of `indexes`, with fingerprints that also cover the rows that it is joined with."""
    days = {}
    for day, content in index.days.items():
        joined = _fingerprint_joined_rows(index, indexes, day) if index.source_table.clicks else {}
        stored = content.stored.joined
        # An earlier day is absent from `joined` once it has expired, and that is no reason to write this one again.
        is_current = joined.items() <= stored.items() and bool(joined) == bool(stored)
        days[day] = replace(content, joined=joined)
        if not is_current or (joined and content.fingerprint != content.stored.fingerprint):
            fingerprint = compute_fingerprint(content.fingerprint, joined)
            manifest_id = create_manifest_id(snapshot, day, fingerprint)
            days[day] = replace(days[day], fingerprint=fingerprint, manifest_id=manifest_id)
    joined_roles: frozenset[str] = frozenset()
    if index.source_table.clicks:
        joined_roles = frozenset({*index.source_table.joined_columns}) & {"label", *indexes[IMPRESSIONS].roles}
    return replace(index, days=days, joined_roles=joined_roles)


def select_joined_days(
    index: SourceIndex, other: SourceIndex, days: Iterable[Partition]
) -> dict[Partition, DayContent]:
    """Return the days of `other` that have rows close enough in time to be joined with `days` of `index`."""
    return {
        other_day: other.days[other_day]
        for day in days
        for other_day, parts in _iter_close_parts(index, other, day)
        if parts
    }


def has_click_log(clicks: SourceIndex, day: Partition) -> bool:
    """Return whether `day` is within the period of the clicks, so that an impression without one was not clicked."""
    return min(clicks.days, default=day + 1) <= day <= max(clicks.days, default=day)


def _fingerprint_joined_rows(index: SourceIndex, indexes: Mapping[str, SourceIndex], day: Partition) -> dict[str, str]:
    clicks = indexes[CLICKS]
    assert index.source_table.clicks
    settings = [index.source_table.clicks.attribution_seconds, has_click_log(clicks, day)]
    fingerprints = {SETTINGS_KEY: compute_fingerprint(settings)}
    # A later impression can take a click from an earlier one.
    for table in (IMPRESSIONS,) if index.source_table.table == EVENTS else (CLICKS, IMPRESSIONS):
        for other_day, parts in _iter_close_parts(index, indexes[table], day):
            if parts or other_day >= day:
                fingerprints[f"{table}/{other_day}"] = compute_content_fingerprint(parts)
    return fingerprints


def _iter_close_parts(index: SourceIndex, other: SourceIndex, day: Partition) -> Iterator[tuple[int, list[Part]]]:
    """Yield each day within `attribution_seconds` of `day`, with the parts of `other` that are as close to it."""
    assert index.source_table.clicks
    seconds = index.source_table.clicks.attribution_seconds
    parts = index.days[day].parts
    start = min(part.first_time for part in parts) - seconds * dates.MICROS_PER_SECOND
    end = max(part.last_time for part in parts) + seconds * dates.MICROS_PER_SECOND
    day_count = ceil(seconds / dates.SECONDS_PER_DAY)
    for offset in range(0 if other.source_table == index.source_table else -day_count, day_count + 1):
        other_day = dates.add_days(day, offset)
        other_parts = other.days[other_day].parts if other_day in other.days else []
        yield (
            other_day,
            [part for part in other_parts if not offset or (start <= part.last_time and part.first_time <= end)],
        )
