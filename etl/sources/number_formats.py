"""Recognize numbers in text, with a decimal point or a decimal comma and with optional thousands separators."""

import re
from collections.abc import Iterable

from hopline.config.source import DecimalMark

# Both decimal marks allow a space, a no-break space, a narrow no-break space or an apostrophe between thousands.
COMMON_THOUSANDS_SEPARATORS = " \u00a0\u202f'"
THOUSANDS_SEPARATORS: dict[DecimalMark, str] = {
    ".": f",{COMMON_THOUSANDS_SEPARATORS}",
    ",": f".{COMMON_THOUSANDS_SEPARATORS}",
}
# These regular expressions have the same meaning in Python and in Java, which evaluates them for Spark.
NUMBER_PATTERNS = {
    mark: rf"^[+-]?([0-9]*|[1-9][0-9]{{0,2}}([{separators}][0-9]{{3}})+)([{mark}][0-9]+)?([eE][+-]?[0-9]+)?$"
    for mark, separators in THOUSANDS_SEPARATORS.items()
}


def list_possible_decimal_marks(text: str) -> list[DecimalMark]:
    """Return the decimal marks with which `text` is a valid number. Both marks are possible for `12` and `1,234`."""
    return [mark for mark, pattern in NUMBER_PATTERNS.items() if re.match(pattern, text)]


def infer_decimal_marks(texts: Iterable[str]) -> set[DecimalMark]:
    """Return each decimal mark that is the only possible one for at least one of `texts`."""
    return {marks[0] for marks in map(list_possible_decimal_marks, texts) if len(marks) == 1}
