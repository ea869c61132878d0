import random

import pytest

from hopline.graph.rollups import get_total_range, select_rollup_blocks
from hopline.schema.dates import list_days_between
from tests.reference.naive import add_days

ALL_DAYS = list_days_between(20190101, 20211231)


@pytest.mark.parametrize("seed", range(30))
def test_rollup_blocks_cover_each_logged_day_once(seed):
    rng = random.Random(seed)
    graph_day = rng.choice(ALL_DAYS)
    window_days = rng.choice([33, 90, 257, 365, 1000])
    logged_days = sorted(rng.sample(ALL_DAYS, rng.choice([5, 200, len(ALL_DAYS)])))

    first_day, end_day = get_total_range(graph_day, window_days)
    assert add_days(graph_day, -window_days) <= first_day < end_day <= graph_day
    assert add_days(first_day, window_days - 7) == end_day

    blocks = select_rollup_blocks(first_day, end_day, logged_days)
    covered_days = [add_days(start_day, offset) for day_count, start_day in blocks for offset in range(day_count)]
    assert all(first_day <= day < end_day for day in covered_days)
    assert len(covered_days) == len(set(covered_days))
    assert set(covered_days) >= {day for day in logged_days if first_day <= day < end_day}


def test_yearly_window_reuses_totals_and_blocks():
    total_ranges = sorted({get_total_range(day, 365) for day in list_days_between(20210101, 20211231)})
    assert len(total_ranges) == 47  # Each total serves eight consecutive days.

    blocks_by_total = [select_rollup_blocks(first_day, end_day, ALL_DAYS) for first_day, end_day in total_ranges]
    assert max(map(len, blocks_by_total)) <= 26
    new_blocks = set().union(*blocks_by_total) - set(blocks_by_total[0])
    assert sum(day_count for day_count, _ in new_blocks if day_count > 1) <= 3 * 365
