"""Field types and checks for the settings that name event types. docs/event-types.md explains them."""

from collections.abc import Mapping, Sequence
from typing import Annotated

from pydantic import AfterValidator, Field

from hopline.config.base import validate_names
from hopline.schema.event_types import MAX_EVENT_TYPE_COUNT, normalize_event_type

MAX_EVENT_WEIGHT = 1_000_000


def _normalize_weights(weights: dict[str, float]) -> dict[str, float]:
    normalized = {}
    for text, weight in weights.items():
        if not (name := normalize_event_type(text)):
            raise ValueError("a type cannot be blank; an event with no type has the weight 1")
        if name in normalized:
            raise ValueError(f"'{name}' is given twice, because letter case and surrounding spaces are ignored")
        normalized[name] = weight
    if weights and not any(weights.values()):
        raise ValueError("at least one type needs a weight above 0")
    return dict(sorted(normalized.items()))


def _normalize_names(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(set(map(normalize_event_type, names))))


EventWeights = Annotated[
    dict[str, Annotated[float, Field(ge=0, le=MAX_EVENT_WEIGHT)]],
    Field(max_length=MAX_EVENT_TYPE_COUNT),
    AfterValidator(_normalize_weights),
]
EventTypeNames = Annotated[tuple[str, ...], Field(min_length=1), AfterValidator(_normalize_names)]


def validate_selected_types(setting: str, names: Sequence[str] | None, weights: Mapping[str, float]) -> None:
    """Raise `ValueError` unless each of `names`, the value of `setting`, has a weight above 0 in `weights`."""
    if names and not weights:
        raise ValueError(f"{setting} needs event types; set sources.events.event_weights and columns.event_type")
    for name in names or ():
        validate_names([name], weights, "event type", f"{setting} must be among sources.events.event_weights: ")
        if not weights[name]:
            raise ValueError(f"{setting}: '{name}' has the weight 0 in sources.events.event_weights; raise its weight")
