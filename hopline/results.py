"""The base of the commands' typed results, and their conversion to the JSON objects that docs/results.md lists."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from enum import Enum
from typing import Any

# Field metadata that controls `to_json`.
OMIT_DEFAULT = {"json": "omit_default"}  # the key is absent while the field has its default value
FLATTEN = {"json": "flatten"}  # the value's keys become keys of the enclosing object; None adds no key


@dataclass(frozen=True, kw_only=True)
class CommandResult:
    generated_data: bool = field(default=False, metadata=OMIT_DEFAULT)


@dataclass(frozen=True)
class Caveats:
    """Properties of the data that limit what a model's metrics show."""

    sampled_negatives: bool
    undated_links: Sequence[str]  # the relations whose links have no time
    keep_unclicked: float = field(default=1.0, metadata=OMIT_DEFAULT)  # Below 1, the ranked requests are incomplete.


def to_json(value: object) -> Any:
    """Convert nested dataclasses and containers to dictionaries, lists and plain scalars."""
    if is_dataclass(value):
        result: dict[str, Any] = {}
        for result_field in fields(value):
            item = getattr(value, result_field.name)
            if result_field.metadata == FLATTEN:
                result |= to_json(item) or {}
            elif result_field.metadata != OMIT_DEFAULT or item != result_field.default:
                result[result_field.name] = to_json(item)
        return result
    if isinstance(value, Mapping):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(to_json, value))
    return value.value if isinstance(value, Enum) else value
