"""Recognize the column of an event log that holds event types, and choose a weight for each type."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
from pyspark.sql import functions as F

from hopline.etl.ingestion.rows import read_valid_rows
from hopline.jobs.init.column_inference import find_matching_pattern
from hopline.jobs.pipeline.context import PipelineContext
from hopline.schema.event_types import EVENT_TYPE, MAX_EVENT_TYPE_COUNT, normalize_event_type
from hopline.schema.tables import EVENTS

# A column with the first kind of name may hold any few values, such as codes. With another, it needs known types.
COLUMN_NAME_PATTERNS = [
    "(event|behaviou?r|action|interaction|activity)type",
    "(event|behaviou?r|action|interaction|activity)(name|kind)?|btag",
    "type|kind",
]
# The first pattern that matches the letters and digits of a type gives its weight.
WEIGHTS_BY_PATTERN = {
    ".*(remov|delet|refund|return|cancel|dislike|unlike|unfav|impression|exposure).*": 0,
    "(view|show)(cart|basket)|(cart|basket)viewed": 1,
    ".*(checkout|payment|shipping).*": 4,
    ".*(purchas|buy|bought|transaction|order|conversion).*|(ali)?pay|paid|sale": 5,
    ".*(cart|basket).*|productadded|addtobag": 3,
    ".*(fav|wish|like|collect|bookmark).*": 2,
    ".*(view|click|detail|browse|visit|search|select).*|i?pv": 1,
}
DEFAULT_WEIGHT = 1
MAX_EXAMINED_TYPE_COUNT = 1000
MIN_KNOWN_SHARE = 0.5  # of the rows, for a column whose name alone is not conclusive


def infer_event_type_settings(rows: pd.DataFrame, columns: dict[str, str], user_column: str | None) -> dict[str, Any]:
    """Return `columns` and any `event_weights` of an events source, given a sample of its rows and its other roles.

    `user_column` is the column that the user has named for the role.
    """
    columns = {role: name for role, name in columns.items() if role != EVENT_TYPE}
    name = user_column or _find_event_type_column(rows.drop(columns=list(columns.values())))
    if name is None:
        return {"columns": columns}
    type_names = rows[name].dropna().map(normalize_event_type).value_counts().index
    return {"columns": columns | {EVENT_TYPE: name}, "event_weights": _choose_weights(type_names)}


def suggest_event_weights(context: PipelineContext) -> dict[str, Any]:
    """Return the weights of the types in the whole log, by dotted key. Its first rows can lack a rare type."""
    if not context.config.sources.event_types:
        return {}
    index = context.source_indexes[EVENTS]
    events = read_valid_rows(context.lake.spark, index, index.valid_statistics)
    counts = events.dropna(subset=EVENT_TYPE).groupBy(EVENT_TYPE).count().orderBy(F.desc("count"), EVENT_TYPE)
    weights = _choose_weights(row[EVENT_TYPE] for row in counts.take(MAX_EXAMINED_TYPE_COUNT))
    return {"sources.events.event_weights": weights} if weights else {}


def _find_event_type_column(rows: pd.DataFrame) -> str | None:
    ranks = {name: rank for name in rows if (rank := find_matching_pattern(name, COLUMN_NAME_PATTERNS)) is not None}
    for name in sorted(ranks, key=ranks.__getitem__):
        shares = rows[name].value_counts(normalize=True)
        known_share = sum(share for text, share in shares.items() if _find_known_weight(text) is not None)
        if known_share >= MIN_KNOWN_SHARE or (ranks[name] == 0 and 1 < len(shares) <= MAX_EVENT_TYPE_COUNT):
            return name
    return None


def _find_known_weight(type_name: str) -> int | None:
    index = find_matching_pattern(type_name, list(WEIGHTS_BY_PATTERN))
    return None if index is None else list(WEIGHTS_BY_PATTERN.values())[index]


def _choose_weights(type_names: Iterable[str]) -> dict[str, int]:
    """Return the weights of `type_names`, which are ordered by descending frequency.

    If there are too many, those with the default weight are omitted first, because an unlisted type has that too.
    """
    weights = {name: DEFAULT_WEIGHT if (weight := _find_known_weight(name)) is None else weight for name in type_names}
    if not any(weights.values()):
        weights = dict.fromkeys(weights, DEFAULT_WEIGHT)
    kept_names = sorted(weights, key=lambda name: weights[name] == DEFAULT_WEIGHT)[:MAX_EVENT_TYPE_COUNT]
    return {name: weights[name] for name in sorted(kept_names, key=weights.__getitem__)}
