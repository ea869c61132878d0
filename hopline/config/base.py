"""Base classes, field types and validation helpers for the configuration sections."""

from collections.abc import Collection
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from hopline.errors import format_suggestion
from hopline.fingerprint import serialize_record

ListSize = Annotated[int, Field(gt=0, le=1000)]
LayerSize = Annotated[int, Field(gt=0, le=10_000)]
Depth = Annotated[int, Field(gt=0, le=32)]


def validate_names(names: Any, valid_names: Collection[str], noun: str, prefix: str = "") -> Any:
    """Return `names`, or raise `ValueError` if it is a list or dict with an entry outside `valid_names`.

    The message is `<prefix>unknown <noun> '<name>'` with a suggestion. Other types are left for pydantic to check.
    """
    if isinstance(names, dict | list):
        for name in map(str, names):
            if name not in valid_names:
                raise ValueError(f"{prefix}unknown {noun} '{name}'; {format_suggestion(name, valid_names)}")
    return names


def format_validation_error(error: ValidationError) -> str:
    """Return one line per invalid value, each prefixed with its dotted key."""
    lines = []
    for details in error.errors():
        message = details["msg"].removeprefix("Value error, ")
        if details["type"] not in ("value_error", "missing"):
            message += f", not {details['input']!r}"
        dotted_key = ".".join(map(str, details["loc"]))
        lines.append(f"{dotted_key}: {message}".removeprefix(": "))
    return "\n  ".join(lines)


class Section(BaseModel):
    """An immutable group of settings, and the base class of a custom head's `Options`.

    Declare each setting as a pydantic field. An empty section (null in YAML) takes every default.

    Args:
        **data: The value of each setting, by field name.

    Raises:
        pydantic.ValidationError: If a key is unknown, a value is invalid, or a number is NaN or infinite.
    """

    model_config = ConfigDict(
        frozen=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        json_schema_extra={"type": ["object", "null"], "additionalProperties": False},
    )

    @model_validator(mode="before")
    @classmethod
    def _validate_keys(cls, values: Any) -> Any:
        return {} if values is None else validate_names(values, cls.model_fields, "key")


class FingerprintedSection(Section):
    """A section whose values are hashed into fingerprints."""

    stored_name: ClassVar[str]  # It is hashed too, so it must not change when the class is renamed.
    optional_keys: ClassVar[tuple[str, ...]] = ()  # The fingerprints in a lake may have been made without them.

    def serialize(self) -> str:
        """Omit each of `optional_keys` that has its default. The names are configuration keys, which are stable."""
        fields = type(self).model_fields
        values = {key: value for key, value in self if key not in self.optional_keys or value != fields[key].default}
        return serialize_record(self.stored_name, values)
