"""The promotion gate's decisions on simulated scores."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from hopline.config.settings import PromoteSettings
from hopline.errors import InputError
from hopline.train.evaluation.gate import GateDecision, evaluate_gate
from hopline.train.evaluation.metrics import MetricAccumulator, ScoredCandidates

ROW_COUNT = 20_000
RNG = np.random.default_rng(0)
USERS = RNG.integers(0, 2000, ROW_COUNT)
TRUE_LOGITS = RNG.normal(-1, 1.5, ROW_COUNT)
LABELS = (RNG.logistic(size=ROW_COUNT) < TRUE_LOGITS).astype(np.int64)
REQUESTS = np.arange(ROW_COUNT) // 5


def simulate_model(noise=0.0, bias=0.0, signal=1.0, users=USERS, rows=slice(None), seed=1, requests=None):
    """Score `rows` with the true logits, scaled about their mean by `signal`, plus `bias` and Gaussian `noise`."""
    logits = -1 + signal * (TRUE_LOGITS + 1) + bias + noise * np.random.default_rng(seed).normal(size=ROW_COUNT)
    scores = 1 / (1 + np.exp(-logits))
    columns = {"user_key": users, "candidate": np.arange(ROW_COUNT), "label": LABELS, "score": scores}
    if requests is not None:
        columns |= {"user_key": requests // 2, "request_key": requests}
    key_columns = [name for name in columns if name != "score"]
    columns = {name: column[rows] for name, column in columns.items()}
    accumulator = MetricAccumulator()
    accumulator.add(columns["score"], columns["label"], columns["user_key"], columns.get("request_key"))
    return ScoredCandidates(accumulator.compute_result(), columns, key_columns)


@pytest.mark.parametrize(
    ("challenger", "champion", "verdict", "reason"),
    [
        ({}, None, "promoted", "beats chance"),
        ({}, {"noise": 1}, "promoted", "no worse"),
        ({"noise": 0.1}, {}, "promoted", "no worse"),
        ({"noise": 0.5}, {}, "refused", "worse than the champion"),
        ({"bias": 0.6}, {"noise": 1}, "refused", "calibration"),
        ({"bias": -0.6}, None, "refused", "calibration"),
        ({"signal": 0, "bias": 0.3}, None, "refused", "chance"),
        ({"signal": 0, "bias": 0.3, "noise": 0.1}, None, "refused", "chance"),
        ({"signal": -0.2, "bias": 0.3, "noise": 0.2}, {"signal": -1}, "refused", "chance"),
        ({"users": USERS % 3}, None, "refused", "only 3 users"),
    ],
)
def test_gate_gives_verdict_with_one_reason(challenger, champion, verdict, reason):
    champion_scores = None if champion is None else simulate_model(**champion)
    decision = evaluate_gate(simulate_model(**challenger), champion_scores, {}, PromoteSettings())
    assert decision.verdict == verdict
    assert reason in decision.reason
    assert ";" not in decision.reason
    stored_tags = {name: str(value) for name, value in decision.to_tags().items() if value is not None}
    assert GateDecision.from_tags(stored_tags) == decision


def test_gate_judges_requests_on_request_auc():
    """An offset for each request lowers the pooled AUC, and does not change the order within a request."""
    request_offsets = np.random.default_rng(3).normal(size=ROW_COUNT)[REQUESTS]
    better_pooled = simulate_model(noise=0.6, requests=REQUESTS)
    better_ranking = simulate_model(bias=request_offsets, requests=REQUESTS)
    decision = evaluate_gate(better_pooled, better_ranking, {}, PromoteSettings())
    assert (decision.verdict, decision.selection_metric) == ("refused", "request_auc")
    assert decision.reason == "it may be worse than the champion by more than the margin of 0.5 per-request AUC points"
    assert decision.lift_low > 0 > decision.references["champion"].lift_by_metric["ndcg"].high
    assert evaluate_gate(better_ranking, better_pooled, {}, PromoteSettings()).verdict == "promoted"


def test_gate_refuses_scores_that_are_constant_within_requests():
    request_logits = TRUE_LOGITS.reshape(-1, 5).mean(1)[REQUESTS]
    challenger = simulate_model(signal=0, bias=request_logits + 1.3, requests=REQUESTS)
    decision = evaluate_gate(challenger, None, {}, PromoteSettings())
    assert decision.auc_low > 0.55
    assert (decision.request_auc, decision.reason) == (0.5, "it does not clearly beat chance on per-request AUC")


@pytest.mark.parametrize(
    ("click_rate_noise", "margin", "reason"),
    [
        (2, 0.005, "it is no worse than popularity and yesterday's click rate, within"),
        (0, 0.005, "it may be worse than yesterday's click rate by"),
        (0, 0.1, "it is no worse than popularity and yesterday's click rate, within"),
    ],
)
def test_first_champion_must_match_the_baselines(click_rate_noise, margin, reason):
    baseline_scores = {
        name: simulate_model(noise=noise, seed=2).candidates["score"]
        for name, noise in {"popularity": 3, "click_rate": click_rate_noise}.items()
    }
    challenger = simulate_model(noise=0.6, requests=REQUESTS)
    decision = evaluate_gate(challenger, None, baseline_scores, PromoteSettings(margin=margin))
    assert decision.reason.startswith(reason)
    assert (decision.verdict == "promoted") == ("no worse" in reason)
    assert decision.lift is None


def test_uncertain_lift_over_a_baseline_is_accepted():
    challenger, baseline = (simulate_model(noise=0.5, rows=slice(300), seed=seed) for seed in (1, 2))
    decision = evaluate_gate(challenger, None, {"popularity": baseline.candidates["score"]}, PromoteSettings())
    assert decision.references["popularity"].lift_by_metric["auc"].low < -PromoteSettings().margin
    assert "worse than popularity by" not in decision.reason


def test_decision_without_a_selection_metric_is_parsed():
    tags = {"gate.verdict": "promoted", "gate.reason": "it beats chance", "gate.auc": "0.7", "gate.inputs": "x"}
    assert GateDecision.from_tags(tags) == GateDecision("promoted", "it beats chance", auc=0.7)


def test_gate_refuses_uncertain_positive_lift():
    first_model, second_model = (simulate_model(noise=0.5, rows=slice(300), seed=seed) for seed in (1, 2))
    decisions = [
        evaluate_gate(first_model, second_model, {}, PromoteSettings()),
        evaluate_gate(second_model, first_model, {}, PromoteSettings()),
    ]
    best_decision = max(decisions, key=lambda decision: decision.lift)
    assert best_decision.lift > 0
    assert best_decision.verdict == "refused"


def test_gate_pairs_shared_candidates_in_any_order():
    shared_rows = np.random.default_rng(2).permutation(ROW_COUNT)[:-500]
    champion = simulate_model(noise=1, rows=shared_rows)
    decision = evaluate_gate(simulate_model(), champion, {}, PromoteSettings())
    challenger_auc = roc_auc_score(LABELS[shared_rows], TRUE_LOGITS[shared_rows])
    champion_auc = roc_auc_score(LABELS[shared_rows], champion.candidates["score"])
    assert decision.candidates == len(shared_rows)
    assert decision.lift == pytest.approx(challenger_auc - champion_auc, abs=1e-4)


def test_gate_rejects_models_without_shared_candidates():
    with pytest.raises(InputError, match="cannot be matched"):
        evaluate_gate(simulate_model(), simulate_model(users=USERS + 5000), {}, PromoteSettings())
