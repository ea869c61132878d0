"""The text of a typed cell, which is what an id or a category is hashed from.

`format_cell` defines it for serving, and `parse_text` in `etl/parsing/values.py` is its Spark equivalent. Lakes and
models store hashes of this text, so it must not change. `tests/train/serving/test_parity.py` compares the two.
"""

from datetime import datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

# From 2 to this power on, a float of each Spark type cannot represent every integer.
SIGNIFICAND_BITS = {"float": 24, "double": 53}


def format_cell(cell: Any, timezone: str | None = None) -> str:
    """Return the text of the scalar `cell`, which is empty for a null. An integral number is formatted as an integer.

    A timestamp that has a zone is converted to `timezone`, unless that is None.
    """
    if isinstance(cell, bytes | bytearray):
        return cell.decode(errors="surrogateescape")  # Spark keeps the bytes that are not UTF-8.
    if pd.isna(cell):
        return ""
    if isinstance(cell, bool | np.bool_):
        return str(cell).lower()
    if isinstance(cell, float | np.floating | Decimal):
        number = Decimal(str(cell))
        if number.is_infinite():
            return str(number)
        if number == number.to_integral_value():
            return str(int(cell))
        return f"{number:f}" if isinstance(cell, Decimal) else format_java_float(number)
    if isinstance(cell, datetime | np.datetime64):
        time = pd.Timestamp(cell)
        if time.tz and timezone:
            time = time.tz_convert(timezone)
        return time.strftime("%Y-%m-%d %H:%M:%S.%f").rstrip("0").removesuffix(".")
    return str(cell)


def format_java_float(number: Decimal) -> str:
    """Format the shortest digits of a float as Java does: 0.001 and 1.0, but 5.0E-4 and 1.25E7."""
    is_plain = not number or -3 <= number.adjusted() < 7
    digits, marker, exponent = format(number.normalize(), "f" if is_plain else "E").partition("E")
    return (digits if "." in digits else f"{digits}.0") + marker + exponent.removeprefix("+")
