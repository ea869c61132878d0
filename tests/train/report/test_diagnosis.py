import numpy as np
import pytest

from hopline.train.evaluation.metrics import EvaluationResult, MetricAccumulator
from hopline.train.report.coverage import Coverage, Shares
from hopline.train.report.diagnosis import describe_low_coverage, describe_miscalibration, describe_overfitting
from hopline.train.training.history import EpochResult, TrainingHistory


def check_calibration(distort_scores, candidate_count, bounds=(0.8, 1.25), uncalibrated_ratio=1):
    """Return the warning for scores that `distort_scores` derives from the true click probabilities."""
    rng = np.random.default_rng(0)
    probabilities = rng.uniform(0.05, 0.25, candidate_count)
    labels = (rng.random(candidate_count) < probabilities).astype(int)
    accumulator = MetricAccumulator()
    accumulator.add(distort_scores(probabilities), labels, np.zeros(candidate_count, int))
    return describe_miscalibration(accumulator.compute_result(), uncalibrated_ratio, candidate_count, bounds)


def test_calibration_warning_names_a_ratio_outside_the_bounds():
    assert "predicts 0.7" in check_calibration(lambda scores: 0.74 * scores, 50_000)


def test_calibration_warning_names_a_ratio_that_was_corrected():
    assert "predicted 0.70 times" in check_calibration(lambda scores: scores, 50_000, uncalibrated_ratio=0.7)


def test_calibration_warning_detects_overconfidence_with_a_correct_mean():
    assert "deciles" in check_calibration(lambda scores: 0.15 * scores**3 / np.mean(scores**3), 50_000)


@pytest.mark.parametrize("candidate_count", [100, 50_000])
def test_calibration_warning_ignores_sampling_noise(candidate_count):
    assert check_calibration(lambda scores: scores, candidate_count, bounds=(0.1, 10)) is None


@pytest.mark.parametrize(
    ("losses", "aucs", "is_overfitting"),
    [
        ([0.5, 0.4, 0.3], [0.7, 0.72, 0.69], True),
        ([0.5, 0.4, 0.3], [0.7, 0.72, 0.719], False),
        ([0.5, 0.4, 0.6], [0.7, 0.72, 0.69], False),
        ([0.5], [0.7], False),
    ],
)
def test_overfitting_needs_a_falling_loss_and_a_falling_metric(losses, aucs, is_overfitting):
    epochs = [
        EpochResult(number, loss, 1, EvaluationResult({"auc": auc}, [], []))
        for number, (loss, auc) in enumerate(zip(losses, aucs, strict=True), 1)
    ]
    warning = describe_overfitting(TrainingHistory(epochs))
    assert "AUC fell from 0.7200 to 0.6900" in warning if is_overfitting else warning is None


@pytest.mark.parametrize(
    ("list_share", "any_share", "expected"),
    [
        (0.1, 0.3, "70% of the validation clicks are on candidates with no neighbor list, id embedding or counter"),
        (0.1, 0.9, "90% of the validation clicks are on candidates with no neighbor list, so"),
        (0.6, 0.9, None),
    ],
)
def test_coverage_warning_follows_the_clicked_shares(list_share, any_share, expected):
    coverage = Coverage(1, {}, Shares(1, list_share), Shares(1, 0), None, Shares(1, any_share))
    warning = describe_low_coverage(coverage)
    assert expected in warning if expected else warning is None
