"""Which days of a log count as far smaller than usual."""

import numpy as np
import pytest
from pydantic import ValidationError

from hopline.config.settings import DailySettings
from hopline.jobs.planning.volume_checks import find_shortfalls
from hopline.schema import dates

FIRST_DAY = 20210101
RNG = np.random.default_rng(0)


def find_low_indices(counts, **settings):
    """Return the usual count for each index of the daily `counts` that is a shortfall."""
    days = [dates.add_days(FIRST_DAY, index) for index in range(len(counts))]
    shortfalls = find_shortfalls(dict(zip(days, counts, strict=True)), days, days[-1], DailySettings(**settings))
    return {days.index(day): usual_count for day, usual_count in shortfalls.items()}


@pytest.mark.parametrize("remaining_count", [0, 30])
@pytest.mark.parametrize("good_day_count", [3, 40])
def test_shortfalls_stopped_log_never_becomes_usual(good_day_count, remaining_count):
    counts = [1000] * good_day_count + [remaining_count] * 400
    assert find_low_indices(counts) == dict.fromkeys(range(good_day_count, len(counts)), 1000)


def test_shortfalls_one_good_day_does_not_end_an_outage():
    counts = [1000] * 30 + [0] * 20 + [1000] + [0] * 60
    assert find_low_indices(counts).keys() == {*range(30, 50), *range(51, 111)}


def test_shortfalls_gradual_decline_is_compared_with_the_peak():
    """The log is first below a fifth at index 82, and the median of its week is three days later."""
    counts = [1000] * 30 + [round(1000 * 0.97**day) for day in range(1, 300)]
    assert find_low_indices(counts) == dict.fromkeys(range(85, len(counts)), 1000)


def test_shortfalls_stopped_sparse_log_is_found():
    counts = [4, 0, 0, 0] * 20 + [0] * 100
    low_indices = find_low_indices(counts)
    assert min(low_indices) > 80
    assert low_indices.keys() >= set(range(165, 180))


def test_shortfalls_closures_affect_only_their_own_days():
    counts = [1000, 1000, 1000, 1000, 700, 0, 300] * 8 + [0] * 21 + [500, 900, 1000, 1000, 700, 0, 300] * 4
    assert list(find_low_indices(counts)) == [index for index, count in enumerate(counts) if not count]


@pytest.mark.parametrize(
    "counts",
    [
        pytest.param([round(100 * 1.05**day) for day in range(200)], id="growth"),
        pytest.param(RNG.poisson(2, 100).tolist(), id="small"),
        pytest.param((3 * (RNG.random(365) < 0.2)).tolist(), id="sparse"),
    ],
)
def test_shortfalls_legitimate_log_has_none(counts):
    assert find_low_indices(counts) == {}


def test_shortfalls_initial_bulk_load_is_not_usual():
    assert list(find_low_indices([100_000] + [1000] * 60)) == [1, 2]


def test_shortfalls_baseline_from_accepts_a_change_and_checks_later_days():
    counts = [1000] * 31 + [100] * 10 + [0] * 2
    assert find_low_indices(counts, baseline_from="2021-02-03") == {31: 1000, 32: 1000, 41: 100, 42: 100}


def test_baseline_from_invalid_date_raises():
    with pytest.raises(ValidationError, match="'20211301' is not a date"):
        DailySettings(baseline_from=20211301)
