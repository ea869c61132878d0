"""Convert the history fields of a request to the history that the ETL would write to `samples` for it."""

import math
import reprlib
from contextlib import suppress
from datetime import datetime
from operator import itemgetter
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import pandas as pd

from hopline.config.settings import SampleSettings
from hopline.errors import InputError
from hopline.schema.columns import get_age_column, get_event_type_column
from hopline.schema.dates import (
    MICROS_PER_SECOND,
    SECONDS_PER_DAY,
    YEAR_RANGE,
    add_days,
    from_date,
    get_day_start_micros,
)
from hopline.schema.event_types import UNLISTED_CODE, EventTypes
from hopline.schema.keys import PADDING, NodeType, hash_tiebreak
from hopline.train.serving.values import DURATION_TYPES, is_null, parse_list, parse_node_key, parse_number, parse_text

REQUEST_TIME_FIELD = "request_time"
MAX_LIVE_DAYS = 7
# The epoch time of 1990, which as an age is twice the longest possible `samples.history_days`.
MIN_EPOCH_SECONDS = 631_152_000


class History(NamedTuple):
    """The events that the ETL would keep, newest first."""

    keys: list[int]
    ages: list[int]  # in seconds
    type_codes: list[int]


Event = tuple[float, Any, int]  # the age, the raw id and the type code


def get_history_fields(node_type: NodeType) -> tuple[str, str]:
    """Return the names of the fields that hold the ids and the ages of a history."""
    return f"{node_type}_history", get_age_column(node_type)


def get_default_request_time(serving_day: int | None, timezone: str | None) -> datetime | None:
    """Return the current time if a model with the features of `serving_day` is live, and None in a replay."""
    if not (serving_day and timezone):
        return None
    now = datetime.now(ZoneInfo(timezone))
    return now if from_date(now) <= add_days(serving_day, MAX_LIVE_DAYS) else None


def parse_request_time(value: Any, timezone: str) -> datetime | None:
    """Convert a timestamp or its ISO 8601 text to `timezone`, which is also assumed if it has no zone."""
    if is_null(value):
        return None
    with suppress(ValueError):
        time = datetime.fromisoformat(str(value))
        if YEAR_RANGE[0] <= time.year <= YEAR_RANGE[1]:
            return time.astimezone(ZoneInfo(timezone)) if time.tzinfo else time.replace(tzinfo=ZoneInfo(timezone))
    raise InputError(f"{REQUEST_TIME_FIELD}: {reprlib.repr(value)} is not a time such as 2021-06-07T10:00:00Z")


def parse_history(
    node_type: NodeType,
    raw_ids: Any,
    raw_ages: Any,
    raw_types: Any,
    request_time: datetime | None,
    settings: SampleSettings,
    event_types: EventTypes | None,
) -> History:
    """Return the history of one request. `raw_types` is ignored without `event_types`.

    Blank ids, consecutive repeats and events that are more recent than `samples.history_delay` are dropped. If both
    `raw_ids` and `raw_ages` are null, the history is empty.
    """
    if is_null(raw_ids) and is_null(raw_ages):
        return History([], [], [])
    id_field, age_field = get_history_fields(node_type)
    ids, ages = parse_list(id_field, raw_ids), _parse_ages(age_field, raw_ages)
    if len(ids) != len(ages):
        raise InputError(f"{id_field} has {len(ids)} ids, but {age_field} has {len(ages)} ages")
    codes = (
        _parse_type_codes(node_type, raw_types, len(ids), event_types) if event_types else [UNLISTED_CODE] * len(ids)
    )
    events = list(zip(ages, ids, codes, strict=True))
    if request_time:
        events = _select_events_by_time(node_type, events, request_time, settings)
    else:
        # The ETL's history window starts at a midnight, which relative ages cannot locate. This is its greatest
        # possible length, including one hour for a daylight saving change.
        min_age, max_age = settings.history_delay, (settings.history_days + 1) * SECONDS_PER_DAY + 3600
        events = [event for event in events if min_age <= event[0] <= max_age]

    history = History([], [], [])
    for age, node_id, code in sorted(events, key=itemgetter(0)):
        if len(history.keys) == settings.history:
            break
        key = parse_node_key(id_field, node_type, node_id)
        is_repeat = history.keys and key == history.keys[-1] and code == history.type_codes[-1]
        if key != PADDING and not is_repeat:
            history.keys.append(key)
            history.ages.append(int(age))
            history.type_codes.append(code)
    return history


def _parse_type_codes(node_type: NodeType, raw_types: Any, id_count: int, event_types: EventTypes) -> list[int]:
    field = get_event_type_column(node_type)
    names = [] if is_null(raw_types) else parse_list(field, raw_types)
    if len(names) != id_count:
        raise InputError(
            f"{get_history_fields(node_type)[0]} has {id_count} ids, but {field} has {len(names)} types; "
            f"give each event's type, such as {event_types.names[-1]}"
        )
    return [event_types.get_code(parse_text(field, name)) for name in names]


def _parse_ages(field: str, raw_ages: Any) -> list[float]:
    """Return the ages in seconds, from numbers or durations."""
    ages = [
        pd.Timedelta(age).total_seconds() if isinstance(age, DURATION_TYPES) else parse_number(field, age)
        for age in parse_list(field, raw_ages)
    ]
    if not all(0 <= age < math.inf for age in ages):
        raise InputError(f"{field}: an age is negative or missing; give the seconds before the request")
    if (max_age := max(ages, default=0)) >= MIN_EPOCH_SECONDS:
        raise InputError(
            f"{field}: {max_age:.0f} seconds are over 20 years; give the seconds before the request, not an epoch time"
        )
    return ages


def _select_events_by_time(
    node_type: NodeType, events: list[Event], request_time: datetime, settings: SampleSettings
) -> list[Event]:
    """Return the events in the ETL's history window, in the order of the ETL's tiebreak."""
    zone = request_time.tzinfo
    id_field, _ = get_history_fields(node_type)
    request_micros = round(request_time.timestamp() * MICROS_PER_SECOND)
    start_micros = get_day_start_micros(add_days(from_date(request_time), -settings.history_days), str(zone))
    ranked_events = []
    for age, node_id, code in events:
        event_micros = request_micros - round(age * MICROS_PER_SECOND)
        is_delayed = settings.history_delay and age <= settings.history_delay  # An age of 0 may be rounded down.
        if not is_delayed and event_micros >= start_micros:
            day = from_date(datetime.fromtimestamp(event_micros // MICROS_PER_SECOND, zone))
            tiebreak = hash_tiebreak(day, node_type, parse_text(id_field, node_id))
            ranked_events.append(((tiebreak, -code), (age, node_id, code)))
    return [event for _, event in sorted(ranked_events, key=itemgetter(0))]
