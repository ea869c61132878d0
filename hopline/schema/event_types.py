"""Event types, such as views and purchases: their names, their weights and the integer codes that stand for them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from hopline.fingerprint import serialize_record
from hopline.schema.keys import TRIMMED_CHARACTERS

EVENT_TYPE = "event_type"  # the role, and the column of `events`
MAX_EVENT_TYPE_COUNT = 16
UNLISTED_CODE = 0  # of an empty type, of one that `event_weights` does not list, and of padding
UNLISTED_WEIGHT = 1.0


def normalize_event_type(text: str) -> str:
    return text.strip(TRIMMED_CHARACTERS).lower()


@dataclass(frozen=True)
class EventTypes:
    """The types of `event_weights`, by ascending weight and then name. A model stores these fields.

    The code of a type is its index in `names` plus 1.
    """

    names: tuple[str, ...]
    weights: tuple[float, ...]

    @classmethod
    def from_weights(cls, weights: Mapping[str, float]) -> "EventTypes":
        names = tuple(sorted(weights, key=lambda name: (weights[name], name)))
        return cls(names, tuple(float(weights[name]) for name in names))

    @property
    def code_count(self) -> int:
        return len(self.names) + 1

    @property
    def weights_by_name(self) -> dict[str, float]:
        return dict(zip(self.names, self.weights, strict=True))

    def serialize(self) -> str:
        return serialize_record("EventTypes", {"names": self.names, "weights": self.weights})

    def get_code(self, text: str) -> int:
        """Return the code of a type in any spelling, as `build_event_type_column` does in Spark."""
        name = normalize_event_type(text)
        return self.names.index(name) + 1 if name in self.names else UNLISTED_CODE

    def get_weights_by_code(self, selected_names: Collection[str] | None = None) -> tuple[float, ...]:
        """Return the weight of each code. If `selected_names` is given, every other type has the weight 0."""
        if selected_names is None:
            return (UNLISTED_WEIGHT, *self.weights)
        return (0.0, *(weight * (name in selected_names) for name, weight in self.weights_by_name.items()))

    def list_positive_codes(self, positive_types: Collection[str] | None) -> list[int]:
        """Return the codes of `samples.positive_types`, which by default are the types with a weight above 0."""
        return [code for code, weight in enumerate(self.get_weights_by_code(positive_types)) if weight]
