"""Id normalization and hashing to 64-bit keys. Spark and the served model must agree, so both use these rules."""

import re
from typing import Literal, TypeVar

import xxhash

NodeType = Literal["query", "item", "user"]
Keys = TypeVar("Keys")  # an array or a tensor of 64-bit integers

HISTORY_TYPES: tuple[NodeType, ...] = ("query", "item")
PADDING = 0  # the key of an empty slot or a blank id
MAX_ID_BYTES = 10_000
TABLE_ROW_KEY = 1  # the placeholder candidate in every row of a `table` source
TRIMMED_CHARACTERS = " \t\r\n"
NO_BREAK_SPACE = "\u00a0"
SPACES_PATTERN = f"[ {NO_BREAK_SPACE}]+"
MISSING_VALUES = ("na", "n/a", "nan", "null", "none", "\\n")  # how R, pandas and databases write a missing number
SPARK_HASH_SEED = 42
KEY_MULTIPLIER = 0x5851F42D4C957F2F


def normalize_id(namespace: str, text: str) -> str:
    """Trim whitespace from an id. For a query, also collapse spaces and no-break spaces, and use lowercase."""
    text = text.strip(TRIMMED_CHARACTERS)
    return re.sub(SPACES_PATTERN, " ", text).strip(" ").lower() if namespace == "query" else text


def get_key_prefix(namespace: str) -> str:
    """Return the text that is hashed before an id. `namespace` is a node type or a feature's `<source>.<column>`."""
    return f"{namespace}:"


def hash_id(namespace: str, text: str) -> int:
    """Return Spark's `xxhash64("<namespace>:<id>")` for the normalized id, or `PADDING` if the id is blank."""
    normalized_id = normalize_id(namespace, text)
    if not normalized_id:
        return PADDING
    return hash_text(get_key_prefix(namespace) + normalized_id)


def hash_text(text: str) -> int:
    """Return Spark's `xxhash64(text)`."""
    return int.from_bytes(xxhash.xxh64_digest(text.encode(errors="surrogateescape"), SPARK_HASH_SEED), signed=True)


def hash_tiebreak(day: int, node_type: NodeType, text: str) -> int:
    """Return the hash that orders the events of one instant on `day`, as `build_tiebreak_column` does in Spark."""
    return hash_id(str(day), normalize_id(node_type, text))


def combine_keys(first: Keys, second: Keys) -> Keys:
    """Return the key of each ordered pair. The inputs are already hashes, so a wrapping multiply-add suffices."""
    return first * KEY_MULTIPLIER + second  # type: ignore[operator, return-value]
