"""Describe the problems of a trained model in sentences, each with the settings to change."""

from dataclasses import dataclass

import numpy as np

from hopline.formatting import METRIC_TITLES
from hopline.train.evaluation.metrics import EvaluationResult
from hopline.train.model.ranker import Ranker
from hopline.train.report.coverage import Coverage, measure_coverage
from hopline.train.training.history import TrainingHistory
from hopline.train.training.run import TrainingResult, count_classes
from hopline.train.training_spec import TrainingSpec

MAX_RELIABILITY_ERROR = 0.25  # as a fraction of the click rate
NOISE_STANDARD_ERRORS = 2
MAX_METRIC_DROP = 0.005
MIN_CLICK_COVERAGE = 0.5


@dataclass(frozen=True)
class Diagnosis:
    coverage: Coverage | None
    warnings: dict[str, str]  # under the keys `calibration`, `overfitting` and `coverage`, for each that is a problem


def diagnose_training(spec: TrainingSpec, result: TrainingResult, ranker: Ranker | None = None) -> Diagnosis:
    """Check `result` on the validation days. Coverage is measured only if the trained `ranker` is given."""
    coverage = measure_coverage(spec, ranker.model_spec, ranker.vocabulary) if ranker else None
    candidate_count = int(count_classes(spec, spec.split.valid).sum())
    uncalibrated_ratio, bounds = result.blend.uncalibrated_ratio, spec.config.promote.calibration
    warnings = {
        "calibration": describe_miscalibration(result.valid, uncalibrated_ratio, candidate_count, bounds),
        "overfitting": describe_overfitting(result.history),
        "coverage": describe_low_coverage(coverage) if coverage else None,
    }
    return Diagnosis(coverage, {name: warning for name, warning in warnings.items() if warning})


def describe_miscalibration(
    valid: EvaluationResult, uncalibrated_ratio: float, candidate_count: int, bounds: tuple[float, float]
) -> str | None:
    """Check the final result `valid`, and the ratio from before `train.calibrate`, which fits the same candidates."""
    ratio, (min_ratio, max_ratio) = valid.metrics["calibration"], bounds
    allowed_range = f"promote.calibration allows {min_ratio:g} to {max_ratio:g}"
    remedy = (
        "Check whether the click rate or the logging changed on those days. If so, lower train.days to use only "
        "recent days; if not, raise train.id_dropout or train.min_count."
    )
    if not min_ratio <= ratio <= max_ratio:
        return (
            f"Bad calibration: the model predicts {ratio:.2f} times the validation clicks, and {allowed_range}. "
            f"{remedy}"
        )
    error = compute_reliability_error(valid.reliability, candidate_count)
    if error > MAX_RELIABILITY_ERROR:
        return (
            f"Bad calibration: the mean score is right, but the scores of the deciles differ from their click rates by "
            f"{error:.0%} of the overall rate. Keep train.calibrate on. If the highest scores are too high, raise "
            "train.id_dropout or train.embedding_l2; if they are too low, raise train.epochs."
        )
    if not min_ratio <= uncalibrated_ratio <= max_ratio:
        return (
            f"Bad calibration before the correction: the model predicted {uncalibrated_ratio:.2f} times the validation "
            f"clicks, and {allowed_range}. train.calibrate corrected this on the validation days, but the correction "
            f"may not hold on later days. {remedy}"
        )
    return None


def compute_reliability_error(reliability: list[tuple[float, float]], candidate_count: int) -> float:
    """Return the mean distance of the deciles from the diagonal, less sampling noise, relative to the click rate."""
    scores, click_rates = np.transpose(reliability)
    standard_errors = np.sqrt(scores * (1 - scores) * len(scores) / candidate_count)
    distances = np.maximum(np.abs(scores - click_rates) - NOISE_STANDARD_ERRORS * standard_errors, 0)
    return float(distances.sum() / click_rates.sum())


def describe_overfitting(history: TrainingHistory) -> str | None:
    best, last = history.best_epoch, history.epochs[-1]
    metric, best_value, last_value = best.valid.selection_metric, best.selection_value, last.selection_value
    if last.train_loss >= best.train_loss or best_value - last_value <= MAX_METRIC_DROP:
        return None
    return (
        f"Overfitting: from epoch {best.number} to {last.number}, the training loss fell from {best.train_loss:.4f} to "
        f"{last.train_loss:.4f}, and the validation {METRIC_TITLES[metric]} fell from {best_value:.4f} to "
        f"{last_value:.4f}. The network has the weights of epoch {best.number}. For a better one, raise train.days, "
        "train.id_dropout or train.embedding_l2."
    )


def describe_low_coverage(coverage: Coverage) -> str | None:
    if coverage.any_input.clicked < MIN_CLICK_COVERAGE:
        return (
            f"Low coverage: {1 - coverage.any_input.clicked:.0%} of the validation clicks are on candidates with no "
            "neighbor list, id embedding or counter, so the model knows only their features. If the candidates are "
            "new, describe them with features in sources.items; if not, raise graph.window_days and train.days."
        )
    if coverage.any_list and coverage.any_list.clicked < MIN_CLICK_COVERAGE:
        return (
            f"Low coverage: {1 - coverage.any_list.clicked:.0%} of the validation clicks are on candidates with no "
            "neighbor list, so the graph adds little. If the candidates are new, link them by an attribute with "
            "graph.shared; if not, raise graph.window_days."
        )
    return None
