import numpy as np
import pandas as pd
import pytest

from hopline.etl.samples.clocks import DATE, MAX_SKEW, detect_resolutions, estimate_clock, find_burst_starts

SECOND = 1_000_000
DAY_START = 1_622_484_900 * SECOND  # a midnight in Kathmandu, which is not a whole hour in UTC
DAY_END = DAY_START + 86_400 * SECOND
ROW_COUNT = 8000


def truncate(step):
    return lambda times, rng: times // step * step


def round_to(step):
    return lambda times, rng: (times + step // 2) // step * step


def shift(share, min_seconds, max_seconds):
    def shift_times(times, rng):
        return times - (rng.random(len(times)) < share) * rng.integers(min_seconds, max_seconds + 1, len(times))

    return shift_times


def mix(*steps):
    def truncate_times(times, rng):
        row_steps = rng.choice(steps, len(times))
        return times // row_steps * row_steps

    return truncate_times


EXACT = truncate(1)


def simulate_day(event_clock=EXACT, impression_clock=EXACT, logged_share=1.0, viewed_rate=0.2, item_count=400, seed=0):
    """Return the estimated clock, and the events with whether each is in the history of the impression that it is for.

    A fifth of the candidates were viewed in the previous ten minutes, and get a click with the probability
    `viewed_rate`. `logged_share` of the clicks are events. The clocks convert true seconds to logged ones.
    """
    rng = np.random.default_rng(seed)
    users = rng.integers(0, 300, ROW_COUNT // 8).repeat(8)
    times = rng.integers(4000, 80_000, ROW_COUNT // 8).repeat(8)
    pairs = users * item_count + rng.integers(0, item_count, ROW_COUNT)
    is_viewed = rng.random(ROW_COUNT) < 0.2
    labels = rng.random(ROW_COUNT) < np.where(is_viewed, viewed_rate, 0.2)
    clicks, views = np.flatnonzero(labels & (rng.random(ROW_COUNT) < logged_share)), np.flatnonzero(is_viewed)
    rows = np.append(clicks, views)
    true_times = times[rows] + np.append(rng.integers(0, 20, len(clicks)), -rng.integers(1, 600, len(views)))
    events = pd.DataFrame(
        {"user_key": users[rows], "pair": pairs[rows], "time": DAY_START + event_clock(true_times, rng) * SECOND}
    )
    request_times = DAY_START + impression_clock(times, rng) * SECOND
    impressions = pd.DataFrame({"user_key": users, "pair": pairs, "time": request_times, "label": labels.astype(int)})

    clock = estimate_clock(events, impressions, DAY_START, DAY_END)
    is_visible = clock.compute_end_times(events["time"].to_numpy()) < clock.compute_cutoffs(request_times[rows], 0)
    return clock, events.assign(is_click=np.arange(len(rows)) < len(clicks), is_visible=is_visible)


FAULTY_CLOCKS = {
    **{f"truncated_{step}": {"event_clock": truncate(step)} for step in (10, 60, 300, 900, 3600, 86_400)},
    **{f"rounded_{step}": {"event_clock": round_to(step)} for step in (60, 900, 3600)},
    "mixed": {"event_clock": mix(1, 60, 3600, 86_400)},
    "rarely_hourly": {"event_clock": mix(*[1] * 49, 3600)},
    "rounded_impressions": {"impression_clock": round_to(3600)},
    "both_coarse": {"event_clock": truncate(900), "impression_clock": round_to(60)},
    "both_mixed": {"event_clock": mix(1, 86_400), "impression_clock": mix(1, 86_400)},
    "fifth_early": {"event_clock": shift(0.2, 1, 1)},
    "some_minutes_early": {"event_clock": shift(0.05, 60, 900)},
    "all_early": {"event_clock": shift(1, 300, 300)},
    "all_early_and_some_lost": {"event_clock": shift(1, 30, 30), "logged_share": 0.95},
    "all_early_with_repeats": {"event_clock": shift(1, 120, 120), "item_count": 10},
}


@pytest.mark.parametrize("name", FAULTY_CLOCKS)
def test_clock_hides_own_clicks(name):
    _, events = simulate_day(**FAULTY_CLOCKS[name])
    assert events["is_visible"][events["is_click"]].sum() == 0


@pytest.mark.parametrize("logged_share", [1, 0.7, 0])
@pytest.mark.parametrize("viewed_rate", [0.2, 0.8])
def test_clock_of_exact_log_keeps_every_earlier_event(logged_share, viewed_rate):
    _, events = simulate_day(logged_share=logged_share, viewed_rate=viewed_rate)
    assert (events["is_visible"] == ~events["is_click"]).all()


def test_clock_with_mixed_resolutions_keeps_exact_events():
    _, events = simulate_day(mix(1, 86_400))
    is_exact_view = ~events["is_click"] & (events["time"] > DAY_START)
    assert (events["is_visible"] == is_exact_view).all()


@pytest.mark.parametrize(("event_clock", "expected"), [(shift(1, 18_000, 18_000), 32_768), (truncate(7200), 8192)])
def test_clock_hours_behind_exceeds_max_skew(event_clock, expected):
    assert simulate_day(event_clock)[0].skew == expected > MAX_SKEW


@pytest.mark.parametrize(("lead", "expected"), [(1, 1), (100, 128), (3000, 0)])
def test_skew_from_single_click_must_be_short(lead, expected):
    time = DAY_START + 36_007 * SECOND
    events = pd.DataFrame({"user_key": [1], "pair": [1], "time": [time - lead * SECOND]})
    impressions = pd.DataFrame({"user_key": 1, "pair": [1, 2], "time": time, "label": [1, 0]})
    assert estimate_clock(events, impressions, DAY_START, DAY_END).skew == expected


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [
        ([0.001, 7.25], [1000]),
        (range(0, 80_000, 7), [SECOND]),
        ([36_000], [60 * SECOND]),
        ([3600, 36_000], [3600 * SECOND]),
        ([0], [DATE]),
        ([0] * 5 + list(range(420, 80_000, 420)), [60 * SECOND, DATE]),
    ],
)
def test_resolutions_are_detected(seconds, expected):
    assert detect_resolutions((np.array(seconds) * SECOND).astype(int)) == expected


def test_burst_ends_at_gap_user_or_request_id():
    users = np.array([1, 1, 1, 1, 2, 2, 2, 2])
    times = np.array([0, 2, 4, 7, 8, 9, 10, 11])
    has_id = np.array([0, 0, 0, 0, 0, 1, 1, 0], bool)
    assert find_burst_starts(users, times, has_id, 2).tolist() == [0, 0, 0, 7, 8, 9, 10, 11]
