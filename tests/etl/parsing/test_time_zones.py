from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from hopline.errors import InputError
from hopline.etl.parsing.time_zones import is_abbreviation_invalid
from hopline.etl.parsing.timestamps import parse_timestamp
from tests.support.sources import read_events, replace_times

INVALID = "invalid abbreviation"
PYTHON_FORMATS = {None: "%Y-%m-%d %H:%M:%S {}", "MMM d H:mm:ss z 'year' yyyy": "%b %d %H:%M:%S {} year %Y"}


def parse_times(spark, timezone, texts, time_format):
    """Return the epoch seconds of each text, or `INVALID`."""
    spark.conf.set("spark.sql.session.timeZone", timezone)
    time = parse_timestamp(F.col("text"), StringType(), time_format)
    frame = spark.range(0, 1, 1, 1).select(F.explode(F.split(F.lit(";".join(texts)), ";")).alias("text"))
    rows = frame.select(F.unix_seconds(time), is_abbreviation_invalid(F.col("text"), time, time_format)).collect()
    return [INVALID if is_invalid else seconds for seconds, is_invalid in rows]


@pytest.mark.parametrize("time_format", PYTHON_FORMATS)
@pytest.mark.parametrize("timezone", ["Europe/London", "Europe/Dublin", "America/Los_Angeles", "Asia/Shanghai"])
def test_parse_timestamp_resolves_abbreviations_across_clock_changes(spark, timezone, time_format):
    # These hours include the ones that repeat at the end of summer time in Europe and in America.
    times = [datetime(2021, 10, 30, tzinfo=UTC) + timedelta(hours=index) for index in range(240)]
    local_times = [time.astimezone(ZoneInfo(timezone)) for time in times]
    texts = [time.strftime(PYTHON_FORMATS[time_format].format("%Z")) for time in local_times]
    assert parse_times(spark, timezone, texts, time_format) == [time.timestamp() for time in times]


@pytest.mark.parametrize("time_format", PYTHON_FORMATS)
def test_parse_timestamp_keeps_explicit_zones_and_flags_other_abbreviations(spark, time_format):
    time = datetime(2021, 6, 7, 10, tzinfo=UTC)
    offset_hours = {"UTC": 0, "GMT": 0, "Z": 0, "+02:00": 2, "GMT+02:00": 2, "CDT": -5, "cdt": -5, "EST5EDT": -4}
    offset_hours |= {"Asia/Dubai": 4, "America/Port-au-Prince": -4, "Etc/UTC": 0, "US/Eastern": -4, "Japan": 9}
    expected = {zone: time.timestamp() - 3600 * hours for zone, hours in offset_hours.items()}
    expected |= dict.fromkeys(["BST", "IST", "PST", "CET", "CEST", "CST"], INVALID)  # Chicago has no CST in June.
    texts = [time.strftime(PYTHON_FORMATS[time_format].format(zone)) for zone in expected]
    assert dict(zip(expected, parse_times(spark, "America/Chicago", texts, time_format), strict=True)) == expected


def test_source_with_foreign_abbreviation_is_rejected_by_name(project):
    project.write_file("log.csv", replace_times("2021-06-07 11:00:00 BST", "2021-06-08 01:00:00 BST"))
    with pytest.raises(InputError, match="has a zone abbreviation that 'timezone' did not use"):
        read_events(project, path="log.csv")
