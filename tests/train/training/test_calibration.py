"""The logistic regression that blends and calibrates logits."""

import numpy as np
import pytest
from scipy.special import expit

from hopline.train.training.calibration import MIN_SLOPE, fit_calibration


def generate_rows(row_count, weights, bias):
    """Generate independent logits, and labels that follow their linear function."""
    rng = np.random.default_rng(0)
    logits = rng.normal(-2, 1, (row_count, len(weights)))
    return logits, (rng.random(row_count) < expit(logits @ weights + bias)).astype(np.int8)


def sum_scores(calibration, logits):
    return expit(logits @ calibration.weights + calibration.bias).sum()


@pytest.mark.parametrize("keep_unclicked", [1, 0.2])
def test_calibration_recovers_true_coefficients(keep_unclicked):
    logits, labels = generate_rows(100_000, [0.9, 0.3], 0.6)
    is_kept = (labels == 1) | (np.random.default_rng(1).random(len(labels)) < keep_unclicked)
    calibration = fit_calibration(logits[is_kept], labels[is_kept], 1 / keep_unclicked)
    assert [*calibration.weights, calibration.bias] == pytest.approx([0.9, 0.3, 0.6], abs=0.06)
    assert calibration.initial_ratio == pytest.approx(expit(logits.mean(1)).sum() / labels.sum(), abs=0.01)


def test_harmful_component_gets_zero_weight():
    weights = fit_calibration(*generate_rows(20_000, [1, -0.5], -1), 1).weights
    assert weights == pytest.approx([1, 0], abs=0.08)
    assert min(weights) >= 0


def test_reversed_labels_keep_a_positive_slope():
    assert fit_calibration(*generate_rows(20_000, [-1], -4), 1).weights == pytest.approx([MIN_SLOPE])


def test_few_rows_barely_change_the_model():
    calibration = fit_calibration(np.array([[1.0, 2], [-1, -2], [0, 0]]), np.array([0, 1, 0]), 1)
    assert [*calibration.weights, calibration.bias] == pytest.approx([0.5, 0.5, 0], abs=0.15)


@pytest.mark.parametrize(("bias", "expected_factor"), [(-3, 0.5), (3, 2)])
def test_mean_score_changes_by_at_most_a_factor_of_two(bias, expected_factor):
    logits, labels = generate_rows(20_000, [1], bias)
    calibration = fit_calibration(logits, labels, 1)
    assert sum_scores(calibration, logits) == pytest.approx(expected_factor * expit(logits).sum())


@pytest.mark.parametrize("logit", [-1e4, 0, 1e4])
def test_constant_logits_give_finite_coefficients(logit):
    calibration = fit_calibration(np.full((50, 1), logit, float), np.arange(50) % 2, 1)
    assert np.isfinite([*calibration.weights, calibration.bias]).all()
    assert calibration.weights[0] >= MIN_SLOPE
