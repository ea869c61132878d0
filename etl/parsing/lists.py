"""Spark expressions that parse a list from text: JSON, Python's or NumPy's printed form, or delimited values.

The repetitions in the patterns are possessive, because Java would otherwise recurse once for each element.
"""

import re

from pyspark.sql import Column
from pyspark.sql import functions as F

QUOTED = r""""(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'"""
# NumPy separates numbers by spaces alone.
NUMBER = r"(?:[-+]?+[\d.]++(?:[eE][-+]?+\d++)?+|None|null|nan|NaT|True|False)(?=[\s,\]])"
UNQUOTED = r"""[^\s,'"\[\]{}][^,'"\[\]]*+"""
CONSTRUCTOR_CALL = r"(?<=[\[\s,])(?:np\.\w++|Timestamp)\(('[^']*+'|[^,()']++)(?:, tz='[^']*+')?\)"
NULL_ELEMENTS = ("None", "null", "nan", "NaT")
DAMAGED_LIST_REASON = "is a list that is abbreviated, truncated or nested; write it as a flat JSON list"


def parse_bracketed_list(text: Column, is_free_text: bool = False) -> Column:
    """Return the elements of `text` as strings, or null if it is not a list such as `['a', 'b']` or `[1 2]`.

    In free text, such as a query, unquoted words between brackets are not a list.
    """
    element = "|".join([QUOTED, NUMBER] if is_free_text else [QUOTED, NUMBER, UNQUOTED])
    plain_text = F.regexp_replace(text, CONSTRUCTOR_CALL, "$1")
    is_list = text.startswith("[") & plain_text.rlike(rf"^\[\s*+(?:(?:{element})[\s,]*+)*+\]$")
    return F.when(is_list, F.transform(F.regexp_extract_all(plain_text, F.lit(element), 0), _parse_element))


def is_damaged_list(text: Column, elements: Column) -> Column:
    """Return whether `text`, from which `elements` were parsed, is a list that is abbreviated, truncated or nested."""
    is_unparsable = elements.isNull() & text.rlike(r"""^\[\s*(['"\[{]|[\d.]+,)""")
    return text.startswith("[") & (is_unparsable | text.rlike(r"[\s,]\.\.\.[\s,]"))


def split_list(text: Column, separator: str) -> Column:
    """Split `text` at `separator`. Repeated spaces are one separator, and a separator at the end adds no element."""
    pattern = " +" if separator == " " else re.escape(separator)
    return F.split(F.regexp_replace(text, f"{pattern}$", ""), pattern)


def _parse_element(token: Column) -> Column:
    unescaped = F.when(token.contains("\\"), F.get_json_object(token, "$"))
    unquoted = F.coalesce(unescaped, F.substring(token, 2, F.length(token) - 2))
    integer = F.regexp_replace(token, r"^(-?\d{1,15})\.0?$", "$1")  # A list with a missing value has floats.
    return F.when(F.substring(token, 1, 1).isin('"', "'"), unquoted).when(~token.isin(*NULL_ELEMENTS), integer)
