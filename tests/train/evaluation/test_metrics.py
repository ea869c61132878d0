import numpy as np
import pytest
from sklearn.metrics import log_loss, precision_score, roc_auc_score

from hopline.train.evaluation import metrics as metrics_module
from hopline.train.evaluation.metrics import MetricAccumulator


def accumulate_in_chunks(scores, labels, users, negative_weight=1.0):
    accumulator = MetricAccumulator(negative_weight)
    for indices in np.array_split(np.arange(len(scores)), 7):
        accumulator.add(scores[indices], labels[indices], users[indices])
    return accumulator


def generate_predictions(seed, row_count=3000):
    """Generate calibrated scores, rounded so that they have ties, with their labels and user keys."""
    rng = np.random.default_rng(seed)
    scores = rng.uniform(0.01, 0.9, row_count).round(2)
    return scores, (rng.random(row_count) < scores).astype(int), rng.integers(-200, 200, row_count)


@pytest.mark.parametrize("negative_weight", [1, 4])
def test_metrics_match_scikit_learn(negative_weight):
    scores, labels, users = generate_predictions(0)
    weights = np.where(labels, 1, negative_weight)
    user_masks = [users == user for user in set(users)]
    user_masks = [mask for mask in user_masks if len(set(labels[mask])) == 2]
    user_aucs = [roc_auc_score(labels[mask], scores[mask]) for mask in user_masks]
    expected = {
        "auc": roc_auc_score(labels, scores, sample_weight=weights),
        "user_auc": np.average(user_aucs, weights=[weights[mask].sum() for mask in user_masks]),
        "logloss": log_loss(labels, scores, sample_weight=weights),
        "threshold_precision": precision_score(labels, scores >= 0.5, sample_weight=weights),
        "calibration": (scores * weights).sum() / labels.sum(),
    }
    metrics = accumulate_in_chunks(scores, labels, users, negative_weight).compute_result().metrics
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)


def test_precision_uses_click_count_as_cutoff():
    scores, labels = np.array([1.0, 0.8, 0.7, 0.7, 0.2, 0.1, 0.0]), np.array([1, 0, 1, 0, 1, 0, 0])
    metrics = accumulate_in_chunks(scores, labels, np.arange(7)).compute_result().metrics
    assert metrics["precision"] == pytest.approx(1.5 / 3)  # The tie at the cutoff counts as half a click.
    assert "user_auc" not in metrics  # No user has both classes.


def test_threshold_precision_without_positive_predictions_is_absent():
    scores, labels, users = generate_predictions(0)
    assert "threshold_precision" not in accumulate_in_chunks(scores / 2, labels, users).compute_result().metrics


def test_reliability_curve_of_calibrated_scores_is_diagonal():
    curve = np.array(accumulate_in_chunks(*generate_predictions(1, 100_000)).compute_reliability_curve())
    assert len(curve) == 10
    assert curve[:, 0] == pytest.approx(curve[:, 1], abs=0.02)


def test_area_under_roc_curve_equals_auc():
    accumulator = accumulate_in_chunks(*generate_predictions(3))
    curve = np.array(accumulator.compute_roc_curve())
    assert (curve[0].tolist(), curve[-1].tolist()) == ([0, 0], [1, 1])
    false_positive_rates, true_positive_rates = curve.T
    area = (np.diff(false_positive_rates) * (true_positive_rates[1:] + true_positive_rates[:-1]) / 2).sum()
    assert area == pytest.approx(accumulator.compute_result().metrics["auc"], abs=1e-3)


def test_user_auc_over_limit_samples_whole_users(monkeypatch):
    monkeypatch.setattr(metrics_module, "MAX_SAMPLED_CANDIDATES", 1000)
    scores, labels, users = generate_predictions(2)
    mask = users % 4 == 0
    expected = accumulate_in_chunks(scores[mask], labels[mask], users[mask]).compute_result().metrics["user_auc"]
    assert accumulate_in_chunks(scores, labels, users).compute_result().metrics["user_auc"] == pytest.approx(expected)
