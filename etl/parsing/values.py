"""Spark expressions that parse source cells of any type. A blank or unparsable cell yields null.

Every function except `parse_text` expects strings that are already trimmed.
"""

from functools import reduce
from operator import or_

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from hopline.config.source import DecimalMark
from hopline.etl.sources.number_formats import NUMBER_PATTERNS, THOUSANDS_SEPARATORS
from hopline.schema.keys import NO_BREAK_SPACE, SPACES_PATTERN, TRIMMED_CHARACTERS
from hopline.schema.splits import SPLITS_BY_NAME

TIME_TYPES = (T.TimestampType, T.TimestampNTZType, T.DateType)
SPLIT_NAME_PATTERNS = {"train": "train(ing)?", "valid": "val(id(ation)?)?|dev", "test": "test(ing)?"}


def parse_text(cell: Column, cell_type: T.DataType) -> Column:
    """Convert `cell` to a trimmed string, with the same result as `hopline.schema.cells.format_cell`."""
    # pandas converts integer ids to floats in any column that has a missing value.
    if isinstance(cell_type, T.FractionalType):
        integer = cell.try_cast("decimal(38, 0)")
        # Spark would round a decimal to the scale of `integer` before it compares the two.
        is_integral = cell % 1 == 0 if isinstance(cell_type, T.DecimalType) else cell == integer
        return F.when(is_integral, integer.cast("string")).when(~F.isnan(cell), cell.cast("string"))
    text = cell.cast("string")
    if not isinstance(cell_type, T.StringType | T.BinaryType):
        return text
    # These comparisons are several times faster than `btrim`, which few cells need. Whitespace sorts before "!".
    may_be_padded = reduce(or_, map(text.endswith, TRIMMED_CHARACTERS), text < "!")
    return F.when(may_be_padded, F.nullif(F.btrim(text, F.lit(TRIMMED_CHARACTERS)), F.lit(""))).otherwise(text)


def normalize_query(query: Column) -> Column:
    """Convert `query` to lowercase, and collapse its spaces and no-break spaces."""
    collapsed = F.nullif(F.trim(F.regexp_replace(query, SPACES_PATTERN, " ")), F.lit(""))
    return F.lower(F.when(query.contains("  ") | query.contains(NO_BREAK_SPACE), collapsed).otherwise(query))


def parse_number(cell: Column, cell_type: T.DataType, decimal_mark: DecimalMark | None = None) -> Column:
    """Convert `cell` to a double. Infinity and NaN yield null."""
    if isinstance(cell_type, (T.StringType, *TIME_TYPES)):
        number = parse_decimal_text(cell.cast("string"), decimal_mark, "double")
    else:
        number = cell.try_cast("double")
    return F.when(F.abs(number) < float("inf"), number)  # Spark orders NaN above infinity.


def parse_label(cell: Column, cell_type: T.DataType, decimal_mark: DecimalMark | None) -> Column:
    """Convert a numeric or boolean `cell` to the integer 0 or 1."""
    label = parse_number(cell, cell_type, decimal_mark)
    if isinstance(cell_type, T.StringType):
        label = F.coalesce(label, cell.try_cast("boolean").cast("double"))
    return F.when(label.isin(0.0, 1.0), label.cast("int"))


def parse_split(text: Column) -> Column:
    """Convert a split name such as `Train`, `val` or `testing` to the value of its `Split`."""
    splits = [
        F.when(F.lower(text).rlike(f"^({SPLIT_NAME_PATTERNS[name]})$"), split) for name, split in SPLITS_BY_NAME.items()
    ]
    return F.coalesce(*splits)


def parse_decimal_text(text: Column, decimal_mark: DecimalMark | None, sql_type: str) -> Column:
    """Convert `text` to the numeric type `sql_type`.

    If `decimal_mark` is None, only numbers that Spark can cast directly are accepted.
    """
    direct_cast = text.try_cast(sql_type)
    if not decimal_mark:
        return direct_cast
    # `translate` replaces the decimal mark with a point, and deletes the thousands separators.
    canonical_text = F.translate(text, decimal_mark + THOUSANDS_SEPARATORS[decimal_mark], ".")
    number = F.when(text.rlike(NUMBER_PATTERNS[decimal_mark]), canonical_text).try_cast(sql_type)
    return F.coalesce(direct_cast, number) if decimal_mark == "." else number
