import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from hopline.train.evaluation.bootstrap import Bootstrap, compute_lift
from tests.support.ranking import compute_expected_ranking_metrics


def simulate_two_models(rng, user_count, rows_per_user=20):
    """Return user keys, labels, and the scores of two models with the same expected AUC.

    Each model's accuracy varies by user, which a bootstrap over rows instead of users would miss.
    """
    users = rng.integers(-(2**62), 2**62, user_count).repeat(rows_per_user)
    labels = rng.integers(0, 2, len(users))
    scores_by_model = [
        rng.normal(size=len(users)) + labels * rng.normal(1, 1.5, user_count).repeat(rows_per_user) for _ in range(2)
    ]
    return users, labels, scores_by_model


def test_each_draw_equals_user_weighted_auc():
    users, labels, (scores, _) = simulate_two_models(np.random.default_rng(0), 30)
    scores = scores.round(1)
    mask = np.arange(len(users)) % 3 > 0
    bootstrap = Bootstrap(users, labels)
    draw_weights = bootstrap._weights[:20, np.unique(users, return_inverse=True)[1]]
    expected = [roc_auc_score(labels[mask], scores[mask], sample_weight=weights[mask]) for weights in draw_weights]
    assert bootstrap.compute_aucs(scores, mask)[:20] == pytest.approx(expected, abs=1e-6)


def test_each_draw_equals_ranking_metrics_of_repeated_users():
    users, labels, (scores, _) = simulate_two_models(np.random.default_rng(0), 30)
    requests = np.arange(len(users)) // 4
    bootstrap = Bootstrap(users, labels, requests)
    resampled = bootstrap.compute_metrics(scores)
    rows = pd.DataFrame({"request": requests, "score": scores, "label": labels})
    for draw, weights in enumerate(bootstrap._weights[:4, np.unique(users, return_inverse=True)[1]]):
        copies = pd.concat(rows[weights > index].assign(copy=index) for index in range(int(weights.max())))
        expected = compute_expected_ranking_metrics(copies, ["request", "copy"])
        assert {name: resampled[name][draw] for name in expected} == pytest.approx(expected)


def test_binned_auc_of_many_users_is_nearly_exact():
    users, labels, (scores, _) = simulate_two_models(np.random.default_rng(1), 5000)
    assert Bootstrap(users, labels).compute_aucs(scores)[0] == pytest.approx(roc_auc_score(labels, scores), abs=2e-5)


def test_interval_has_95_percent_coverage():
    rng, covered_count = np.random.default_rng(2), 0
    for _ in range(200):
        users, labels, scores_by_model = simulate_two_models(rng, 60)
        bootstrap = Bootstrap(users, labels)
        lift = compute_lift(*(bootstrap.compute_aucs(scores)[None] for scores in scores_by_model))
        if lift.low < 0 < lift.high:
            covered_count += 1
    assert 178 <= covered_count <= 198


def test_disagreeing_seeds_widen_interval():
    users, labels, (scores, _) = simulate_two_models(np.random.default_rng(3), 200)
    bootstrap = Bootstrap(users, labels)
    baseline, better, worse = (bootstrap.compute_aucs(scores + labels * gain) for gain in (0, 0.3, -0.1))
    assert compute_lift(np.stack([better] * 3), np.stack([baseline] * 3)).low > 0
    mixed_lift = compute_lift(np.stack([better, worse, worse]), np.stack([baseline] * 3))
    assert mixed_lift.low < 0 < mixed_lift.value < mixed_lift.high


@pytest.mark.parametrize("selected_label", [1, 2], ids=["one_class", "no_rows"])
def test_lift_without_both_classes_is_none(selected_label):
    users, labels, (scores, _) = simulate_two_models(np.random.default_rng(3), 200)
    aucs = Bootstrap(users, labels).compute_aucs(scores, labels == selected_label)[None]
    assert compute_lift(aucs, aucs) is None
