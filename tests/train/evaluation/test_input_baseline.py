"""Which shares of a day's inputs fail against a model's baseline."""

import pytest

from hopline.train.evaluation.input_baseline import InputBaseline, Share, ShareKind

LAST_DAY = 20210607
PRESENT, KNOWN, LISTED, FILLED = ShareKind.PRESENT, ShareKind.KNOWN, ShareKind.LISTED, ShareKind.FILLED


def make_baseline(kind, history):
    """Return a baseline of the feature `x`, with one share of `history` for each day up to `LAST_DAY`."""
    return InputBaseline({LAST_DAY - age: {(kind, "x"): share} for age, share in enumerate(reversed(history))})


def list_failures(kind, history, share, sample_size=1000, age=1, window_fill=1, min_coverage=0.5):
    shares = {(kind, "x"): Share(share, sample_size)}
    return make_baseline(kind, history).list_failures(shares, LAST_DAY + age, min_coverage, window_fill)


def test_failures_name_the_feature_and_both_shares():
    assert list_failures(PRESENT, [0.9, 0.8, 0], 0.3) == [
        "the feature x has a value for 30.0% of the samples, against a usual 80.0%"
    ]


@pytest.mark.parametrize(
    ("kind", "history", "share", "options", "is_failure"),
    [
        pytest.param(PRESENT, [1] * 3, 0.55, {}, False, id="above the threshold"),
        pytest.param(PRESENT, [1] * 3, 0, {"min_coverage": 0}, False, id="disabled"),
        pytest.param(PRESENT, [1] * 3, 0, {"sample_size": 20}, True, id="blank in a small log"),
        pytest.param(PRESENT, [0.5] * 3, 0.2, {"sample_size": 20}, False, id="sampling noise"),
        pytest.param(PRESENT, [0.05] * 3, 0.01, {}, False, id="rare feature varies"),
        pytest.param(PRESENT, [0.05] * 3, 0, {}, True, id="rare feature is blank"),
        pytest.param(PRESENT, [0, 0, 1, 1, 1, 1, 1], 0, {"age": 2}, False, id="blank on this weekday"),
        pytest.param(PRESENT, [0, 0, 1, 1, 1, 1, 1], 0, {"age": 3}, True, id="blank on other weekdays"),
        pytest.param(FILLED, [0.9] * 3, 0.15, {}, False, id="many anonymous rows"),
        pytest.param(FILLED, [0.9] * 3, 0, {}, True, id="only anonymous rows"),
        pytest.param(KNOWN, [0.9] * 3, 0.1, {"age": 20}, True, id="stable ids change"),
        pytest.param(KNOWN, [0.95, 0.95, 0.4], 0, {}, False, id="ids change daily"),
        pytest.param(KNOWN, [1, 1, 0.9], 0.1, {"age": 8}, False, id="vocabulary ages"),
        pytest.param(KNOWN, [1, 1, 0.9], 0.1, {}, True, id="ids change faster than usual"),
        pytest.param(LISTED, [0.9] * 3, 0.3, {}, True, id="few lists"),
        pytest.param(LISTED, [0.9] * 3, 0.3, {"window_fill": 1 / 7}, False, id="few lists after a closure"),
    ],
)
def test_failures_separate_faults_from_usual_variation(kind, history, share, options, is_failure):
    assert bool(list_failures(kind, history, share, **options)) == is_failure


@pytest.mark.parametrize(
    ("kind", "history", "failure_count"), [(PRESENT, [0, 0, 1], 1), (PRESENT, [0, 1, 1], 0), (LISTED, [0, 0, 0], 0)]
)
def test_degradations_need_most_days_and_a_comparable_share(kind, history, failure_count):
    shares = {(kind, "x"): Share(1, 1000)}
    failures = make_baseline(kind, [1] * 3).list_degradations(make_baseline(kind, history), shares, 0.5)
    assert len(failures) == failure_count
