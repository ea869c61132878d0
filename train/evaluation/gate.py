"""The promotion gate, which compares a challenger with the champion or the heuristic baselines on unseen rows."""

import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from hopline.arrays import Columns
from hopline.config.settings import PromoteSettings
from hopline.errors import InputError
from hopline.formatting import METRIC_TITLES, RANKING_METRICS, REFERENCE_TITLES
from hopline.results import OMIT_DEFAULT
from hopline.train.evaluation.bootstrap import Bootstrap, Lift, ReferenceResult, compare_with_reference, compute_lifts
from hopline.train.evaluation.metrics import ScoredCandidates

GATE_TAG_PREFIX = "gate."  # of the model version tags that store a decision
GATE_RULES_VERSION = 2  # Increment it when the same scores and settings can give another decision.
SELECTION_METRICS = ("auc", "request_auc")
CHANCE_AUC = 0.5
MIN_USER_COUNT = 5  # With fewer users, most resamples are identical, and an interval is meaningless.
METRIC_DECIMALS = 6  # The bootstrap's float32 sums are not exact beyond this precision.


@dataclass(frozen=True)
class GateDecision:
    """The gate's result. `*_low` and `*_high` bound a 95% interval, and a value that was not computed is None."""

    verdict: Literal["promoted", "refused"]
    reason: str
    judged_on: str | None = field(default=None, metadata=OMIT_DEFAULT)
    candidates: int | None = field(default=None, metadata=OMIT_DEFAULT)
    users: int | None = field(default=None, metadata=OMIT_DEFAULT)
    selection_metric: str | None = field(default=None, metadata=OMIT_DEFAULT)  # the metric that the checks used
    auc: float | None = field(default=None, metadata=OMIT_DEFAULT)
    auc_low: float | None = field(default=None, metadata=OMIT_DEFAULT)
    auc_high: float | None = field(default=None, metadata=OMIT_DEFAULT)
    request_auc: float | None = field(default=None, metadata=OMIT_DEFAULT)
    request_auc_low: float | None = field(default=None, metadata=OMIT_DEFAULT)
    request_auc_high: float | None = field(default=None, metadata=OMIT_DEFAULT)
    ndcg: float | None = field(default=None, metadata=OMIT_DEFAULT)
    mrr: float | None = field(default=None, metadata=OMIT_DEFAULT)
    keep_unclicked: float = field(default=1.0, metadata=OMIT_DEFAULT)  # Below 1, `ndcg` and `mrr` are inflated.
    logloss: float | None = field(default=None, metadata=OMIT_DEFAULT)
    calibration: float | None = field(default=None, metadata=OMIT_DEFAULT)
    champion_auc: float | None = field(default=None, metadata=OMIT_DEFAULT)
    lift: float | None = field(default=None, metadata=OMIT_DEFAULT)
    lift_low: float | None = field(default=None, metadata=OMIT_DEFAULT)
    lift_high: float | None = field(default=None, metadata=OMIT_DEFAULT)
    references: dict[str, ReferenceResult] | None = field(default=None, metadata=OMIT_DEFAULT)

    @classmethod
    def from_refusal(cls, reason: str) -> "GateDecision":
        return cls(verdict="refused", reason=reason)

    @classmethod
    def from_tags(cls, tags: Mapping[str, str]) -> "GateDecision":
        """Parse the decision in a model version's `tags`, ignoring any tag that is not one of its fields."""
        values = {
            key.removeprefix(GATE_TAG_PREFIX): value for key, value in tags.items() if key.startswith(GATE_TAG_PREFIX)
        }
        return TypeAdapter(cls).validate_python(values | {"references": json.loads(values.get("references", "null"))})

    def to_tags(self) -> dict[str, object]:
        """Return a tag for every field, including those that are None, which `Registry.set_tags` deletes."""
        values = asdict(self)
        values["references"] = json.dumps(values["references"]) if self.references else None
        return {GATE_TAG_PREFIX + name: value for name, value in values.items()}


def evaluate_gate(
    challenger: ScoredCandidates,
    champion: ScoredCandidates | None,
    baseline_scores: Columns,
    settings: PromoteSettings,
) -> GateDecision:
    """Promote the challenger if it beats chance, is calibrated, and is within `settings.margin` of each reference.

    The reference is `champion`. If that is None, the references are `baseline_scores`, which has the scores of the
    challenger's candidates by baseline name. The checks use the challenger's selection metric.
    """
    rows = _join_candidates(challenger, champion) if champion else challenger.candidates
    bootstrap = Bootstrap(rows["user_key"], rows["label"], rows.get("request_key"))
    resampled = bootstrap.compute_metrics(rows["score"])
    aucs = {name: values for name, values in resampled.items() if name in SELECTION_METRICS}
    lifts_over_chance = compute_lifts([aucs], [dict.fromkeys(aucs, np.full_like(aucs["auc"], CHANCE_AUC))])
    if bootstrap.user_count < MIN_USER_COUNT or not lifts_over_chance:
        return GateDecision.from_refusal(
            f"the evaluation rows have only {bootstrap.user_count} users, and the gate needs at least {MIN_USER_COUNT}"
        )

    evaluation = challenger.evaluation
    metric = evaluation.selection_metric if evaluation.selection_metric in lifts_over_chance else "auc"
    reference_scores = {"champion": rows["champion_score"]} if champion else baseline_scores
    references = {
        name: _round_reference(compare_with_reference([resampled], bootstrap.compute_metrics(scores)))
        for name, scores in reference_scores.items()
    }
    reported_names = ("auc", *RANKING_METRICS, "logloss", "calibration")
    metrics = {name: evaluation.metrics[name] for name in reported_names if name in evaluation.metrics}
    for name, lift in lifts_over_chance.items():
        metrics |= {f"{name}_low": CHANCE_AUC + lift.low, f"{name}_high": CHANCE_AUC + lift.high}
    if champion:
        lift = references["champion"].lift_by_metric["auc"]
        metrics["champion_auc"] = champion.evaluation.metrics["auc"]
        metrics |= {"lift": lift.value, "lift_low": lift.low, "lift_high": lift.high}
    metrics = _round_values(metrics)

    failures = _list_failed_checks(metric, metrics, references, settings)
    return GateDecision(
        verdict="refused" if failures else "promoted",
        reason="; ".join(failures) or _describe_promotion(metric, references, settings),
        judged_on=None,  # Only the caller knows the evaluation days.
        candidates=len(rows["label"]),
        users=bootstrap.user_count,
        selection_metric=metric,
        references=references or None,
        **metrics,
    )


def _list_failed_checks(
    metric: str, metrics: Mapping[str, float], references: Mapping[str, ReferenceResult], settings: PromoteSettings
) -> list[str]:
    failures = []
    # This check also applies when there is a champion, because wrong labels make the worse model appear better.
    if metrics[f"{metric}_low"] <= CHANCE_AUC:
        failures.append(f"it does not clearly beat chance on {METRIC_TITLES[metric]}")
    if names := [name for name in references if _is_worse(name, references[name].lift_by_metric[metric], settings)]:
        failures.append(f"it may be worse than {_join_titles(names)} by more than {_format_margin(metric, settings)}")
    min_calibration, max_calibration = settings.calibration
    if not min_calibration <= metrics["calibration"] <= max_calibration:
        failures.append(f"its calibration is outside {min_calibration:g} to {max_calibration:g}")
    return failures


def _is_worse(reference_name: str, lift: Lift, settings: PromoteSettings) -> bool:
    """A champion stays when in doubt. A heuristic is not served, so doubt must not leave a small log with no model."""
    if reference_name == "champion":
        return lift.low < -settings.margin
    return lift.value < -settings.margin and lift.high < 0


def _describe_promotion(metric: str, reference_names: Collection[str], settings: PromoteSettings) -> str:
    if not reference_names:
        return f"it beats chance on {METRIC_TITLES[metric]}"
    return f"it is no worse than {_join_titles(reference_names)}, within {_format_margin(metric, settings)}"


def _join_titles(reference_names: Collection[str]) -> str:
    return " and ".join(REFERENCE_TITLES[name] for name in reference_names)


def _format_margin(metric: str, settings: PromoteSettings) -> str:
    return f"the margin of {100 * settings.margin:g} {METRIC_TITLES[metric]} points"


def _round_values(values: Mapping[str, float]) -> dict[str, float]:
    return {name: round(value, METRIC_DECIMALS) for name, value in values.items()}


def _round_reference(result: ReferenceResult) -> ReferenceResult:
    lifts = {name: Lift(**_round_values(asdict(lift))) for name, lift in result.lift_by_metric.items()}
    return ReferenceResult(_round_values(result.metrics), lifts)


def _join_candidates(challenger: ScoredCandidates, champion: ScoredCandidates) -> Columns:
    """Return the candidates that both models scored, with the columns `score` and `champion_score`.

    Models that read different features can reject different source rows, so a few candidates may be unmatched.
    """
    key_columns = challenger.key_columns
    challenger_rows = _number_duplicates(challenger.candidates, key_columns)
    champion_rows = _number_duplicates(champion.candidates, key_columns).rename(columns={"score": "champion_score"})
    matches = challenger_rows.merge(champion_rows, on=[*key_columns, "duplicate_index"])
    row_count = min(len(challenger_rows), len(champion_rows))
    if 2 * len(matches) < row_count:
        raise InputError(
            f"the champion's evaluation rows cannot be matched with the challenger's: only {len(matches):,} of "
            f"{row_count:,} match on {', '.join(key_columns)}, and at least 50% must; check that both models read the "
            "same sources, or use 'hopline promote --alone'"
        )
    return {name: matches[name].to_numpy() for name in (*key_columns, "score", "champion_score")}


def _number_duplicates(candidates: Columns, key_columns: list[str]) -> pd.DataFrame:
    """Return the keys and scores with a `duplicate_index`, so that rows with equal keys join one to one."""
    rows = pd.DataFrame(candidates)[[*key_columns, "score"]]
    return rows.assign(duplicate_index=rows.groupby(key_columns, dropna=False).cumcount())
