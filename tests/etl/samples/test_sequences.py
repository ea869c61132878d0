from itertools import groupby

import numpy as np
import pytest

from hopline.etl.samples.sequences import UserSequenceIndex

MICROS_PER_SECOND = 1_000_000


@pytest.mark.parametrize("seed", range(40))
def test_sequences_match_a_linear_scan(seed):
    rng = np.random.default_rng(seed)
    event_count = rng.choice([0, 1, 10, 200])
    length = rng.integers(1, 9)
    earliest_time = rng.integers(0, 2) * 4 * MICROS_PER_SECOND
    users = rng.integers(-2, 2, event_count)
    times = rng.integers(0, 40, event_count) * MICROS_PER_SECOND // 2
    keys = rng.integers(-2, 3, event_count)
    tiebreaks = keys * 7919 % 13 - 6
    request_users = rng.integers(-3, 3, 50)
    request_times = rng.integers(0, 44, 50) * MICROS_PER_SECOND // 2

    cutoffs = request_times - rng.integers(0, 3, 50) * MICROS_PER_SECOND
    end_times = np.where(times % (4 * MICROS_PER_SECOND), times, times + 4 * MICROS_PER_SECOND - 1)

    has_types = seed % 2
    codes = rng.integers(0, 3, event_count, np.int8) * has_types

    index = UserSequenceIndex(users, times, end_times, keys, tiebreaks, codes if has_types else None)
    histories = index.get_sequences_as_of(request_users, request_times, cutoffs, earliest_time, length)

    for user, time, cutoff, *history in zip(request_users, request_times, cutoffs, *histories, strict=True):
        mask = (users == user) & (keys != 0) & (end_times < cutoff) & (times >= earliest_time)
        events = sorted(
            zip(-end_times[mask], tiebreaks[mask], keys[mask], -codes[mask], time - times[mask], strict=True)
        )
        runs = groupby(events, lambda event: event[2:4])
        expected = [(key, next(run)[4] // MICROS_PER_SECOND, -negated_code) for (key, negated_code), run in runs]
        assert list(zip(*history, strict=True)) == (expected + [(0, 0, 0)] * length)[:length]
