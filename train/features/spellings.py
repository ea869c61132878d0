"""The equivalent spellings of a category.

The lake stores the hash of a category's text as it was logged, such as `1.0` or `False`. A model recognizes another
spelling of that value by hashing the alternatives and looking them up in its vocabulary.
"""

import re
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from hopline.schema.cells import format_cell, format_java_float
from hopline.schema.keys import TRIMMED_CHARACTERS, hash_id

ALIASED_INTEGERS = range(-999, 10_000)
BOOLEAN_SPELLINGS = {
    word: ["".join(letters) for letters in product(*zip(word, word.upper(), strict=True))] for word in ("true", "false")
}
MAX_DIGIT_COUNT = 38  # the precision of Spark's widest decimal
# Text with padding zeros, such as the code 007 or the version 1.10, is not a spelling of a number.
NUMBER_PATTERN = re.compile(r"-?((0|[1-9]\d{0,37})(\.(0+|\d{0,37}[1-9]))?|\d(\.\d{1,37})?[eE][+-]?\d{1,3})", re.ASCII)
TIME_PATTERN = re.compile(r"\d{4}-\d\d-\d\d([ T].+)?")


def list_spellings(value: Any, timezone: str | None) -> list[str]:
    """Return the texts that a log can have for the scalar `value`, or no texts if it has only one spelling."""
    text = format_cell(value, timezone).strip(TRIMMED_CHARACTERS)
    if spellings := BOOLEAN_SPELLINGS.get(text.lower()):
        return spellings
    is_typed_number = isinstance(value, int | float | Decimal | np.integer | np.floating)
    if NUMBER_PATTERN.fullmatch(text) or (isinstance(value, Decimal) and value.is_finite()):
        spellings = [spelling for number in _list_equal_numbers(Decimal(text)) for spelling in _spell_number(number)]
        # A reader that infers types drops the leading zeros of a code.
        is_code = is_typed_number and text.isdigit()
        return spellings + [text.zfill(width) for width in range(len(text) + 1, MAX_DIGIT_COUNT) if is_code]
    if TIME_PATTERN.fullmatch(text):
        with suppress(ValueError):
            time = value if isinstance(value, datetime) else datetime.fromisoformat(text)
            return _spell_time(time, timezone)
    return []


def find_aliases(namespace: str, counts: pd.Series) -> pd.Series:
    """Map the key of each spelling of a boolean or a small integer to the key of its most frequent spelling.

    `counts` has the frequency of each key of the feature `namespace`. Values that it does not contain are omitted.
    pandas, for example, writes `1` to one file, and `1.0` to another in which the column has a null.
    """
    groups = [*BOOLEAN_SPELLINGS.values(), *([str(number), f"{number}.0"] for number in ALIASED_INTEGERS)]
    keys = [hash_id(namespace, spelling) for group in groups for spelling in group]
    group_indices = pd.Series(np.repeat(np.arange(len(groups)), list(map(len, groups))), keys)
    logged_counts = counts[counts.index.isin(keys)].sort_index()
    target_keys = logged_counts.groupby(group_indices).idxmax()
    aliases = group_indices[group_indices.isin(target_keys.index)].map(target_keys).astype(np.int64)
    return aliases[aliases.index != aliases]


def _list_equal_numbers(number: Decimal) -> list[Decimal]:
    """Return both signs of zero, and the float32 and float64 digits of a fraction that a float32 can hold."""
    if not number:
        return [Decimal("0"), Decimal("-0")]
    if number == number.to_integral_value():
        return [number]
    narrow = np.float32(number)
    widths = [Decimal(str(narrow)), Decimal(str(float(narrow)))]
    return [number, *widths] if number in widths else [number]


def _spell_number(number: Decimal) -> list[str]:
    """Return the plain, fixed-point and scientific notations of Python, R, Java and SQL."""
    whole, _, fraction = f"{number:f}".partition(".")
    fraction = fraction.rstrip("0")
    fixed_points = [f"{whole}.{fraction:0<{scale}}".rstrip(".") for scale in range(len(fraction), MAX_DIGIT_COUNT)]
    normalized = number.normalize()
    digits, _, exponent = f"{normalized:e}".partition("e")
    scientific = [f"{digits}{marker}{int(exponent):{form}}" for marker in "eE" for form in ("+03", "+", "")]
    if abs(number) < 1e-6:  # A decimal this small is written with an exponent that keeps its scale, as in 0E-9.
        scientific += [str(Decimal(text)) for text in fixed_points]
    return [*fixed_points, format_java_float(number), *scientific]


def _spell_time(time: datetime, timezone: str | None) -> list[str]:
    """Return the notations of Spark, pandas and ISO 8601, and the date if the local time is midnight."""
    text = format_cell(time, timezone)
    precisions = ["auto", "microseconds"] if time.microsecond % 1000 else ["auto", "microseconds", "milliseconds"]
    iso_texts = [time.isoformat(separator, precision) for separator in " T" for precision in precisions]
    return [text, text.removesuffix(" 00:00:00"), *iso_texts, *(iso.replace("+00:00", "Z") for iso in iso_texts)]
