"""A reference implementation of docs/event-types.md that imports nothing from hopline."""

from fractions import Fraction


def apply_event_weights(events, weights, selected_types=None):
    """Return `events` with each one's normalized `event_type`, its `type_code` and its `type_weight`.

    With `selected_types`, every other type has the weight 0.
    """
    names = [name for _, name in sorted((weight, name) for name, weight in weights.items())]
    typed_events = []
    for event in events:
        name = (event["event_type"] or "").strip().lower()
        weight = Fraction(str(weights.get(name, 1))) if selected_types is None or name in selected_types else 0
        code = names.index(name) + 1 if name in names else 0
        typed_events.append(event | {"event_type": name, "type_code": code, "type_weight": weight})
    return typed_events


def get_type_weight(event):
    return event.get("type_weight", 1)


def get_type_code(event):
    return event.get("type_code", 0)
