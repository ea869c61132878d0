"""Parse the values in a request as the ETL parses source cells. Every error message starts with the field's name."""

import re
import reprlib
import sys
from datetime import timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from hopline.errors import InputError
from hopline.schema.cells import SIGNIFICAND_BITS, format_cell
from hopline.schema.keys import MAX_ID_BYTES, MISSING_VALUES, TRIMMED_CHARACTERS, hash_id

MAX_LIST_LENGTH = 100_000
LIST_TYPES = (list, tuple, np.ndarray)
DURATION_TYPES = (timedelta, np.timedelta64)
NUMBER_PATTERN = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?", re.ASCII)
NUMBERS_BY_WORD = dict.fromkeys(("", *MISSING_VALUES), np.nan) | {"true": 1.0, "false": 0.0}


def is_null(value: Any) -> bool:
    return pd.api.types.is_scalar(value) and pd.isna(value)


def parse_list(field: str, value: Any) -> list[Any]:
    if not isinstance(value, LIST_TYPES):
        raise InputError(f"{field}: give a list, which may be empty, and not {reprlib.repr(value)}")
    if len(value) > MAX_LIST_LENGTH:
        raise InputError(f"{field}: a request has {len(value):,} values, and the limit is {MAX_LIST_LENGTH:,}")
    return list(value)


def parse_number(field: str, value: Any) -> float:
    """Return a number, a boolean or the text of either as a float. The result is NaN for a missing value."""
    if isinstance(value, float):
        return value
    if isinstance(value, int):
        return float(value) if abs(value) <= sys.float_info.max else np.inf
    if isinstance(value, str | bytes):
        text = format_cell(value).strip(TRIMMED_CHARACTERS).lower()
        if NUMBER_PATTERN.fullmatch(text):
            return float(text)
        if text in NUMBERS_BY_WORD:
            return NUMBERS_BY_WORD[text]
    elif is_null(value):
        return np.nan
    elif isinstance(value, np.integer | np.floating | np.bool_ | Decimal) and not isinstance(value, DURATION_TYPES):
        return float(value)
    raise InputError(f"{field}: {reprlib.repr(value)} is not a number such as 1234.5")


def parse_node_key(field: str, node_type: str, value: Any) -> int:
    """Return the key of the id `value`, or `PADDING` if the id is blank."""
    text = parse_text(field, value)
    # A character takes at most four bytes in UTF-8, so the first test avoids encoding nearly every id.
    if len(text) > MAX_ID_BYTES // 4 and len(text.encode(errors="replace")) > MAX_ID_BYTES:
        raise InputError(f"{field}: an id is longer than {MAX_ID_BYTES:,} bytes, which is the limit")
    return hash_id(node_type, text)


def parse_text(field: str, value: Any, timezone: str | None = None) -> str:
    """Return the text that the ETL produces for a typed cell, which is empty for a missing value."""
    if isinstance(value, str):
        return value
    if type(value) is int:  # the most common other type, which needs no checks
        return str(value)
    if not (pd.api.types.is_scalar(value) or isinstance(value, bytearray)):
        raise InputError(f"{field}: {reprlib.repr(value)} is not a single value")
    if isinstance(value, float | np.floating):
        bit_count = SIGNIFICAND_BITS["float" if isinstance(value, np.float32) else "double"]
        if 2**bit_count <= abs(float(value)) < np.inf:
            raise InputError(f"{field}: {value} has lost digits as a float; send it as text")
    return format_cell(value, timezone)
