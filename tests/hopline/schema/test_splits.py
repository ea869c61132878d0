import pytest

from hopline.schema.splits import Split, filter_calendar_days, to_partition


@pytest.mark.parametrize(
    ("stored_date", "expected"), [(0, Split.UNDATED), (1, Split.TRAIN), (2, Split.VALID), (3, Split.TEST)]
)
def test_to_partition_converts_reserved_dates_to_splits(stored_date, expected):
    assert to_partition(stored_date) is expected


@pytest.mark.parametrize("day", [19000101, 20210607])
def test_to_partition_keeps_calendar_days(day):
    partition = to_partition(day)
    assert partition == day
    assert not isinstance(partition, Split)


def test_filter_calendar_days_drops_splits_and_keeps_order():
    assert filter_calendar_days([20210608, *Split, 20210607]) == [20210608, 20210607]
