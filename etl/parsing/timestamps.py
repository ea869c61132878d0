"""Spark expressions that parse timestamps. Without a `time_format`, only unambiguous formats are accepted."""

import time

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from hopline.etl.parsing import values
from hopline.etl.parsing.time_zones import replace_abbreviation
from hopline.schema.dates import SECONDS_PER_DAY, YEAR_RANGE, to_date

# The unit of an epoch number is inferred from its magnitude, on the assumption that it lies within these bounds.
MIN_EPOCH_SECONDS = 631_152_000  # 1990-01-01
MAX_EPOCH_SECONDS = 4_102_444_800  # 2100-01-01
YEAR_FIRST_PATTERN = r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?=$|[ T])"
YEAR_LAST_PATTERN = r"^\d\d?([-/.])\d\d?\1(\d{4}|\d\d)(?=$|[ T,])"
# This matches yyyyMMdd[HH[mm[ss]]] from 2013 on. For earlier years, the first eight digits could be yyMMddHH.
COMPACT_TIMESTAMP = r"^20(1[3-9]|[2-9]\d)\d{4}(T?(\d\d){1,3})?$"
EIGHT_DIGITS_PATTERN = r"^\d{8}$"
MONTH_NAME_FORMAT = "d MMM yyyy[ H:mm[:ss]]"


def parse_timestamp(cell: Column, cell_type: T.DataType, time_format: str | None) -> Column:
    """Convert `cell` to a timestamp, or to null if it cannot be parsed. A string must already be trimmed."""
    if isinstance(cell_type, values.TIME_TYPES):
        return cell.cast("timestamp")
    text = _to_text(cell, cell_type)
    if time_format:
        return F.try_to_timestamp(replace_abbreviation(text, time_format), F.lit(time_format))
    if isinstance(cell_type, T.NumericType):
        return F.coalesce(_parse_epoch(cell), _parse_compact_timestamp(text))
    offset_text = replace_abbreviation(text, None)
    has_iso_date = (F.substring(text, 5, 1) == "-") & (F.substring(text, 8, 1) == "-")  # cheaper than a pattern
    iso_time = F.regexp_replace(offset_text, YEAR_FIRST_PATTERN, "$1-$2-$3").try_cast("timestamp")
    month_name_time = F.try_to_timestamp(F.translate(text, "-", " "), F.lit(MONTH_NAME_FORMAT))
    fallback_time = F.coalesce(_parse_epoch(text), _parse_compact_timestamp(text), month_name_time)
    usual_time = F.when(has_iso_date, offset_text.try_cast("timestamp"))
    return usual_time.when(text.rlike(YEAR_FIRST_PATTERN), iso_time).otherwise(fallback_time)


def is_hour_format(cell: Column, cell_type: T.DataType, time_format: str | None) -> Column:
    """Return whether `parse_timestamp` interprets `cell` as yyMMddHH."""
    if time_format or isinstance(cell_type, values.TIME_TYPES):
        return F.lit(False)
    text = _to_text(cell, cell_type)
    return (F.octet_length(text) == 8) & text.rlike(EIGHT_DIGITS_PATTERN) & ~text.rlike(COMPACT_TIMESTAMP)


def is_hour_format_ambiguous(day: int) -> bool:
    """Return whether a yyMMddHH value on `day` could also be ddMMyyyy, MMddyyyy or yyyyMMdd."""
    date = to_date(day)
    return date.day == 20 or (date.year == 2020 and date.day <= 12)


def is_plausible_time(timestamp: Column) -> Column:
    """Return whether `timestamp` is between 1990 and one year from now."""
    return F.unix_seconds(timestamp).between(MIN_EPOCH_SECONDS, _get_max_plausible_seconds())


def to_day_column(date: Column) -> Column:
    """Convert `date` to a yyyymmdd integer. A year outside `YEAR_RANGE` indicates a misparsed time, and yields null."""
    return F.when(F.year(date).between(*YEAR_RANGE), F.year(date) * 10_000 + F.month(date) * 100 + F.dayofmonth(date))


def _to_text(cell: Column, cell_type: T.DataType) -> Column:
    return cell if isinstance(cell_type, T.StringType) else values.parse_text(cell, cell_type)


def _parse_compact_timestamp(text: Column) -> Column:
    """Parse `text` as yyyyMMdd[HH[mm[ss]]], or else as yyMMddHH."""

    def parse_digits(digits: Column) -> Column:
        return F.try_to_timestamp(F.rpad(digits, 14, "0"), F.lit("yyyyMMddHHmmss"))

    compact_time = parse_digits(F.translate(text, "T", ""))
    hour_time = parse_digits(F.concat(F.lit("20"), text))
    is_hour = text.rlike(EIGHT_DIGITS_PATTERN) & is_plausible_time(hour_time)
    return F.when(text.rlike(COMPACT_TIMESTAMP), compact_time).when(is_hour, hour_time)


def _parse_epoch(cell: Column) -> Column:
    """Parse `cell` as seconds, milliseconds, microseconds or nanoseconds since the epoch."""
    number = cell.try_cast("decimal(26, 6)")
    # Seconds have a tighter upper bound, because a yyyyMMddHH value that is read as seconds falls in the 2030s.
    is_seconds = number.between(MIN_EPOCH_SECONDS, _get_max_plausible_seconds())
    micros = F.when(is_seconds, (number * 10**6).cast("long"))
    for units_per_second, number_in_micros in ((10**3, number * 1000), (10**6, number), (10**9, number / 1000)):
        is_in_range = number.between(MIN_EPOCH_SECONDS * units_per_second, MAX_EPOCH_SECONDS * units_per_second)
        micros = micros.when(is_in_range, number_in_micros.cast("long"))
    return F.timestamp_micros(micros)


def _get_max_plausible_seconds() -> int:
    """Return the epoch seconds of the UTC midnight that is 366 days from today."""
    return (int(time.time()) // SECONDS_PER_DAY + 366) * SECONDS_PER_DAY
