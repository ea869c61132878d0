"""Resolve zone abbreviations against the session's time zone.

Java has one fixed zone for each abbreviation, such as Dhaka for BST, and ignores whether it denotes summer time.
"""

import re
from datetime import UTC, datetime, timedelta
from functools import cache, reduce
from operator import or_
from zoneinfo import ZoneInfo

from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F

# These short words are months, names of UTC, or IANA names that are not abbreviations.
OTHER_WORDS = (
    "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|march|april|june|july|"
    "utc|gmt|uct|zulu|cuba|egypt|eire|iran|japan|libya|prc|rok"
)
QUOTED_LITERAL = r"'([^']*)'"
SHORT_ZONE_FIELD = r"(?<!z)z{1,3}(?!z)|VV|(?<!v)v(?!v)"
SAMPLED_YEARS = range(1970, 2038)
ABBREVIATION_REASON = (
    "has a zone abbreviation that 'timezone' did not use at that time; "
    "set timezone to the zone of the logs, or write a numeric offset"
)


def replace_abbreviation(text: Column, time_format: str | None) -> Column:
    """Replace a zone abbreviation in `text` with its UTC offset. It yields null if the session's zone never uses it."""
    if not _has_zone_field(time_format):
        return text
    replaced = F.regexp_replace(text, _build_abbreviation_pattern(time_format), _look_up_offset(text, time_format))
    return F.when(_has_abbreviation(text, time_format), replaced).otherwise(text)


def is_abbreviation_invalid(text: Column, time: Column, time_format: str | None) -> Column:
    """Return whether `text`, parsed as `time`, has an abbreviation that the session's zone did not use then."""
    if not _has_zone_field(time_format):
        return F.lit(False)
    offset_text = _look_up_offset(text, time_format)
    is_invalid = offset_text.isNull() | (offset_text != F.date_format(time, "xxx"))
    return F.when(_has_abbreviation(text, time_format), is_invalid & text.rlike(r"\d:?\d\d")).otherwise(False)


def _has_zone_field(time_format: str | None) -> bool:
    return not time_format or bool(re.search(SHORT_ZONE_FIELD, re.sub(QUOTED_LITERAL, "", time_format)))


def _has_abbreviation(text: Column, time_format: str | None) -> Column:
    """Exclude the usual times with cheap comparisons, before the regular expression runs."""
    has_part = text.endswith if not time_format or time_format.endswith(("z", "v", "V")) else text.contains
    # Every abbreviation that Java could misread ends with T.
    last_letters = "".join({"T", *(name[-1] for name in _list_session_offsets() if name.isalpha() and name != "UTC")})
    is_candidate = reduce(or_, map(has_part, sorted(last_letters + last_letters.lower())))
    is_candidate &= ~has_part("GMT") & ~has_part("UTC")
    return is_candidate & text.rlike(_build_abbreviation_pattern(time_format))


def _build_abbreviation_pattern(time_format: str | None) -> str:
    """Match a word of three to five letters that is not part of an IANA name, such as Asia/Dubai or EST5EDT."""
    literal_words = re.findall("[A-Za-z]+", " ".join(re.findall(QUOTED_LITERAL, time_format or "")))
    excluded = "|".join([OTHER_WORDS, *literal_words])
    # Java scans fastest for a pattern that starts with a character class, so the lookbehinds come later.
    word = r"[A-Za-z](?i)(?<![a-z][/_-]?.|[cemp]st\d.)[a-z]{2,4}(?![/_-]?[a-z]|\d[cemp]dt)"
    return rf"{word}(?<!(?<![a-z])(?:{excluded}))"


def _look_up_offset(text: Column, time_format: str | None) -> Column:
    offset_map = F.create_map(*(F.lit(value) for entry in _list_session_offsets().items() for value in entry))
    return F.try_element_at(offset_map, F.upper(F.regexp_extract(text, _build_abbreviation_pattern(time_format), 0)))


def _list_session_offsets() -> dict[str, str]:
    return _list_offsets(str(SparkSession.active().conf.get("spark.sql.session.timeZone")))


@cache
def _list_offsets(zone_name: str) -> dict[str, str]:
    """Return the latest UTC offset, such as `+01:00`, of each uppercase abbreviation that the zone has used."""
    zone = UTC if zone_name == "UTC" else ZoneInfo(zone_name)
    times = (
        datetime(year, 1, 1, tzinfo=zone) + timedelta(days) for year in SAMPLED_YEARS for days in range(0, 365, 14)
    )
    return {str(time.tzname()).upper(): time.isoformat()[19:25] for time in times}
