from collections import Counter

import pytest

from hopline.jobs.init.date_ranges import DateRanges, choose_date_ranges, choose_window
from hopline.schema import dates


@pytest.mark.parametrize(
    ("rows_per_day", "node_count", "expected_ranges", "expected_window_days"),
    [
        (10**6, 10**5, DateRanges(date=20211230, valid_days=1, train_days=7, test_day=20211231), 7),
        (900, 1000, DateRanges(date=20211230, valid_days=7, train_days=28, test_day=20211231), 14),
    ],
    ids=["dense", "sparse"],
)
def test_ranges_follow_density_and_ignore_outlier_days(rows_per_day, node_count, expected_ranges, expected_window_days):
    row_counts = Counter(dict.fromkeys(dates.list_days_between(20210101, 20211231), rows_per_day))
    row_counts.update({19990101: 1, 20300101: 1})
    assert choose_date_ranges(row_counts) == expected_ranges
    assert choose_window(row_counts, node_count) == expected_window_days


def test_two_logged_days_leave_no_test_day():
    ranges = choose_date_ranges(Counter({20210101: 5, 20210601: 5}))
    assert ranges == DateRanges(date=20210601, valid_days=7, train_days=145, test_day=None)
