"""The steps that follow the network's training: fit the trees, then blend and calibrate on the validation days."""

import copy
import logging
import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hopline.config.settings import TrainSettings
from hopline.train.data.dataset import SampleDataset
from hopline.train.evaluation.evaluate import SCORING_BATCH_SIZE, evaluate_ranker, prefetch_batches
from hopline.train.evaluation.metrics import EvaluationResult
from hopline.train.model.blend import Blend
from hopline.train.model.ranker import Ranker
from hopline.train.training.calibration import fit_calibration
from hopline.train.training.history import EpochResult
from hopline.train.training.trainer import select_labels

log = logging.getLogger(__name__)

MAX_VALID_CANDIDATES = 500_000  # With more, the trees' early stopping and the calibration use a sample.


class CountedDataset(NamedTuple):
    dataset: SampleDataset
    candidate_count: int


@dataclass(frozen=True)
class BlendReport:
    """How the final logit is composed, and the validation metrics of its components before calibration."""

    network_weight: float
    trees_weight: float
    bias: float
    uncalibrated_ratio: float  # the metric `calibration` with equal weights and no bias
    tree_count: int
    network_metrics: dict[str, float] | None  # None for the head `lightgbm`
    trees_metrics: dict[str, float] | None  # None without `model.trees`


def add_trees(ranker: Ranker, train: CountedDataset, valid: CountedDataset, seed: int) -> EpochResult:
    """Fit the trees of `ranker`, and return the result of the trees alone in the form of an epoch.

    The ranker then scores with the mean logit of its components.
    """
    from hopline.train.training.fit_trees import fit_trees, read_tree_rows  # deferred, because LightGBM loads slowly

    settings, start_time = ranker.model_spec.model, time.monotonic()
    train_rows = read_tree_rows(ranker, train.dataset, settings.boosting.max_rows / train.candidate_count)
    valid_rows = read_tree_rows(ranker, valid.dataset, MAX_VALID_CANDIDATES / valid.candidate_count)
    trees, train_loss = fit_trees(train_rows, valid_rows, settings.boosting, seed)
    trees_weight = 0.5 if settings.has_network else 1.0
    ranker.blend = Blend(1 - trees_weight, trees_weight, trees=trees)

    trees_ranker = copy.copy(ranker)
    trees_ranker.blend = Blend(0.0, 1.0, trees=trees)
    evaluation = evaluate_ranker(trees_ranker, valid.dataset)
    row_count, metric = len(train_rows.labels), evaluation.selection_metric
    log.info(
        "%d trees on %s rows: validation %s %.4f", trees.count, f"{row_count:,}", metric, evaluation.metrics[metric]
    )
    return EpochResult(1, train_loss, row_count / (time.monotonic() - start_time), evaluation)


def finish_blend(
    ranker: Ranker,
    valid: CountedDataset,
    settings: TrainSettings,
    network_valid: EvaluationResult | None,
    trees_valid: EvaluationResult | None,
) -> tuple[EvaluationResult, BlendReport]:
    """Apply `train.calibrate` to `ranker`, and return the validation result of the final model with its report.

    `network_valid` and `trees_valid` are the results of each component alone, or None if the model lacks it.
    """
    uncalibrated_ratio = _calibrate_ranker(ranker, valid) if settings.calibrate else None
    unchanged_evaluation = network_valid if ranker.blend == Blend() else None
    evaluation = unchanged_evaluation or evaluate_ranker(ranker, valid.dataset)
    blend = ranker.blend
    return evaluation, BlendReport(
        blend.network_weight,
        blend.trees_weight,
        blend.bias,
        evaluation.metrics["calibration"] if uncalibrated_ratio is None else uncalibrated_ratio,
        blend.trees.count if blend.trees else 0,
        network_valid.metrics if network_valid else None,
        trees_valid.metrics if trees_valid else None,
    )


def _calibrate_ranker(ranker: Ranker, valid: CountedDataset) -> float:
    """Fit the coefficients of `ranker.blend`, and return the metric `calibration` from before the correction."""
    model_spec = ranker.model_spec
    has_component = np.array([model_spec.model.has_network, ranker.blend.trees is not None])
    sample_fraction = MAX_VALID_CANDIDATES / valid.candidate_count
    row_batches = valid.dataset.iter_sampled_batches(ranker.columns, SCORING_BATCH_SIZE, sample_fraction)
    logits, labels = [], []
    for rows, batch in prefetch_batches(ranker, row_batches):
        logits.append(ranker.predict_component_logits(batch)[:, has_component])
        labels.append(select_labels(rows).numpy())
    unclicked_weight = 1 / model_spec.samples.settings.keep_unclicked
    calibration = fit_calibration(np.concatenate(logits), np.concatenate(labels), unclicked_weight)
    weights = np.zeros(2)
    weights[has_component] = calibration.weights
    network_weight, trees_weight = weights.tolist()
    ranker.blend = Blend(network_weight, trees_weight, calibration.bias, ranker.blend.trees)
    return calibration.initial_ratio
