"""Fingerprints: digests of the inputs that a partition, a model or a gate decision was built from.

Lakes and registries store them, so the text that is hashed is a storage format. A change to it makes every user's
partitions stale. `tests/hopline/test_fingerprint.py` pins the digests.
"""

import hashlib
import json
from collections.abc import Mapping
from enum import IntEnum
from typing import Protocol, runtime_checkable

Fingerprints = dict[int, str]  # keyed by partition: a yyyymmdd day or a `Split`
EXPIRED = "expired"  # replaces the fingerprint of a day that `hopline clean` has emptied
UNKNOWN = "unknown"  # replaces the fingerprint of a day whose files another tool has changed


@runtime_checkable
class Serializable(Protocol):
    """A type that can be fingerprinted."""

    def serialize(self) -> str:
        """Return text that does not depend on the Python names of the class or its fields."""


def compute_fingerprint(*inputs: object) -> str:
    """Return a 16-character digest of `inputs`. Any of hopline's own types among them must be `Serializable`."""
    return hashlib.blake2b(json.dumps(inputs, default=_serialize, sort_keys=True).encode(), digest_size=8).hexdigest()


def serialize_record(stored_name: str, fields: Mapping[str, object]) -> str:
    """Return `StoredName(field=value, ...)`, the text form of every `Serializable` type."""
    return f"{stored_name}({', '.join(f'{name}={_serialize(value)}' for name, value in fields.items())})"


def _serialize(value: object) -> str:
    match value:
        case IntEnum():
            return str(value.value)
        case list():
            return f"[{', '.join(map(_serialize, value))}]"
        case tuple():
            return f"({', '.join(map(_serialize, value))})"
        case dict():
            return "{" + ", ".join(f"{key!r}: {_serialize(item)}" for key, item in value.items()) + "}"
        case Serializable():
            return value.serialize()
    # Renaming one of hopline's classes would change its `repr`. That of any other type does not depend on hopline.
    if type(value).__module__.startswith("hopline."):
        raise TypeError(f"cannot fingerprint a {type(value).__name__}; give it a serialize() method")
    return repr(value)
