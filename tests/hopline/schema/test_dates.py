import pytest

from hopline.errors import InputError
from hopline.schema.dates import format_day_ranges, format_days, parse_day
from hopline.schema.splits import Split


@pytest.mark.parametrize("text", ["20210607", "2021-06-07"])
def test_parse_day_accepts_iso_formats(text):
    assert parse_day(text) == 20210607


@pytest.mark.parametrize("text", ["20210231", "07/06/2021", "00010101"])
def test_parse_day_rejects_invalid_dates(text):
    with pytest.raises(InputError, match="not a date"):
        parse_day(text)


@pytest.mark.parametrize(
    ("partitions", "expected"),
    [
        ([20210607], "20210607"),
        ([20210607, 20210601, 20210603], "3 days, 20210601 to 20210607"),
        ([Split.UNDATED], "undated"),
        ([Split.TEST], "the test rows"),
        ([Split.TRAIN, Split.VALID, Split.TEST], "all splits"),
    ],
)
def test_format_days_describes_days_and_splits(partitions, expected):
    assert format_days(partitions) == expected


@pytest.mark.parametrize(
    ("partitions", "expected"),
    [
        ([], []),
        ([20210603, 20210601, 20210531], ["20210531 to 20210601", "20210603"]),
        ([Split.TEST, Split.TRAIN, Split.VALID], ["the train rows", "the valid rows", "the test rows"]),
        ([20210602, 20210601, Split.UNDATED], ["undated", "20210601 to 20210602"]),
    ],
)
def test_format_day_ranges_merges_days_but_not_splits(partitions, expected):
    assert format_day_ranges(partitions) == expected
