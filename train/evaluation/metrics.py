"""Streaming pooled and per-request metrics, over any number of scored candidates in bounded memory."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hopline.arrays import Columns
from hopline.formatting import METRIC_TITLES
from hopline.train.evaluation.ranking import GroupRanking, rank_scores

MAX_LOGIT = 16.0
LOGIT_BIN_COUNT = 1 << 20  # Scores whose logits differ by less than 3e-5 may count as tied.
# With more candidates, per-user metrics, per-request metrics and confidence intervals come from a sample of the users.
MAX_SAMPLED_CANDIDATES = 4_000_000
RELIABILITY_BIN_COUNT = 10
ROC_STEP_COUNT = 100


@dataclass(frozen=True)
class EvaluationResult:
    metrics: dict[str, float]
    reliability: list[tuple[float, float]]  # (mean score, click rate)
    roc: list[tuple[float, float]]  # (false positive rate, true positive rate)
    selection_metric: str = "auc"  # the key of `metrics` that early stopping and the gate maximize

    def format_selection_metric(self) -> str:
        return f"{METRIC_TITLES[self.selection_metric]} {self.metrics[self.selection_metric]:.4f}"


@dataclass(frozen=True)
class ScoredCandidates:
    """A model's metrics, with the individual scores that a paired comparison with another model needs."""

    evaluation: EvaluationResult
    # Sorted by `key_columns`. It also has `score`, `date` and, except for a table, `popularity` and `history_length`.
    candidates: Columns
    key_columns: list[str]  # the columns that identify a candidate, whatever the model's settings


class UserSample:
    """All the rows of a sample of the users.

    Whenever there are more than `max_row_count` rows, one more low bit of `user_key` must be zero, which drops about
    half of the users.
    """

    def __init__(self, max_row_count: int) -> None:
        self._max_row_count = max_row_count
        self._row_count = 0
        self._key_mask = 0
        self._chunks: list[Columns] = []

    def add(self, rows: Columns) -> None:
        is_sampled = rows["user_key"] & self._key_mask == 0
        self._chunks.append({name: column[is_sampled] for name, column in rows.items()})
        self._row_count += int(is_sampled.sum())
        if self._row_count > self._max_row_count:
            self._resample([self.to_columns()], self._key_mask << 1 | 1)

    def merge(self, sample: "UserSample") -> None:
        """Add the rows of `sample`, with the same result as if they had been passed to `add`."""
        self._resample(self._chunks + sample._chunks, self._key_mask | sample._key_mask)

    def to_columns(self) -> Columns:
        return {name: np.concatenate([chunk[name] for chunk in self._chunks]) for name in self._chunks[0]}

    def _resample(self, chunks: list[Columns], key_mask: int) -> None:
        """Replace the contents with the rows of `chunks` that `key_mask` selects."""
        self._chunks = []
        self._row_count = 0
        self._key_mask = key_mask
        for chunk in chunks:
            self.add(chunk)


class MetricAccumulator:
    """A histogram of logits for each label, and a sample of the users, from which the metrics are computed.

    `unclicked_weight` compensates for negative downsampling, so that the pooled metrics describe all impressions. The
    per-request metrics describe only the candidates that were added.
    """

    def __init__(self, unclicked_weight: float = 1.0) -> None:
        self._label_weights = np.array([unclicked_weight, 1.0])
        self._histogram = np.zeros((2, LOGIT_BIN_COUNT))
        self._loss_sum = 0.0
        self._score_sum = 0.0
        self._user_sample = UserSample(MAX_SAMPLED_CANDIDATES)

    def add(
        self, scores: np.ndarray, labels: np.ndarray, user_keys: np.ndarray, request_keys: np.ndarray | None = None
    ) -> None:
        """Add candidates in any order. A table has no `request_keys`, and therefore no per-request metrics."""
        if not np.isfinite(scores).all():
            raise FloatingPointError("a score is not finite")
        rows = {"user_key": user_keys, "score": scores, "label": labels}
        self._user_sample.add(rows if request_keys is None else rows | {"request_key": request_keys})
        min_score = 1 / (1 + np.exp(MAX_LOGIT))
        scores = scores.clip(min_score, 1 - min_score)
        weights = self._label_weights[labels]
        bins = (np.log(scores / (1 - scores)) / MAX_LOGIT + 1) / 2 * (LOGIT_BIN_COUNT - 1)
        np.add.at(self._histogram, (labels, bins.round().astype(np.int64)), weights)
        self._loss_sum -= (weights * np.log(np.where(labels, scores, 1 - scores))).sum()
        self._score_sum += (weights * scores).sum()

    def merge(self, accumulator: "MetricAccumulator") -> "MetricAccumulator":
        """Add the candidates of `accumulator` in place, and return `self`."""
        self._histogram += accumulator._histogram
        self._loss_sum += accumulator._loss_sum
        self._score_sum += accumulator._score_sum
        self._user_sample.merge(accumulator._user_sample)
        return self

    @property
    def has_both_classes(self) -> bool:
        return bool(self._histogram.any(1).all())

    def compute_reliability_curve(self) -> list[tuple[float, float]]:
        """Return the mean score and the click rate of each score decile, in ascending order."""
        bin_sizes = self._histogram.sum(0)
        bin_scores = 1 / (1 + np.exp(-np.linspace(-MAX_LOGIT, MAX_LOGIT, LOGIT_BIN_COUNT)))
        deciles = ((bin_sizes.cumsum() - bin_sizes / 2) / bin_sizes.sum() * RELIABILITY_BIN_COUNT).astype(np.int64)
        sizes = np.bincount(deciles, bin_sizes)
        score_sums = np.bincount(deciles, bin_sizes * bin_scores)
        click_counts = np.bincount(deciles, self._histogram[1])
        return [
            (score_sums[decile] / sizes[decile], click_counts[decile] / sizes[decile])
            for decile in np.flatnonzero(sizes)
        ]

    def compute_roc_curve(self) -> list[tuple[float, float]]:
        """Return the false and true positive rates at evenly spaced quantiles of the scores, highest score first."""
        top_counts = np.pad(self._histogram[:, ::-1].cumsum(1), ((0, 0), (1, 0)))
        cutoffs = np.linspace(0, top_counts[:, -1].sum(), ROC_STEP_COUNT + 1)
        false_positive_rates, true_positive_rates = (
            np.interp(cutoffs, top_counts.sum(0), label_counts) / label_counts[-1] for label_counts in top_counts
        )
        return list(zip(false_positive_rates, true_positive_rates, strict=True))

    def compute_result(self) -> EvaluationResult:
        """Return the metrics and the curves. A metric that is undefined for the candidates is absent."""
        rows = self._user_sample.to_columns()
        score_ranks = rank_scores(rows["score"])
        users = GroupRanking(pd.factorize(rows["user_key"])[0], score_ranks, rows["label"])
        metrics = self._compute_pooled_metrics() | {"user_auc": self._compute_user_auc(users)}
        selection_metric = "auc"
        if "request_key" in rows:
            requests = GroupRanking(pd.factorize(rows["request_key"])[0], score_ranks, rows["label"])
            metrics |= {name: np.nanmean(values) for name, values in requests.compute_request_metrics().items()}
            selection_metric = requests.choose_selection_metric()
        metrics = {name: float(value) for name, value in metrics.items() if np.isfinite(value)}
        return EvaluationResult(metrics, self.compute_reliability_curve(), self.compute_roc_curve(), selection_metric)

    def _compute_pooled_metrics(self) -> dict[str, float]:
        unclicked, clicked = self._histogram
        click_count = clicked.sum()
        # These count the candidates and the clicks above each threshold, starting from the highest threshold.
        top_candidate_counts = np.append(0, self._histogram[:, ::-1].sum(0).cumsum())
        top_click_counts = np.append(0, clicked[::-1].cumsum())
        # The upper half of the bins has the scores of at least 0.5.
        false_positives, true_positives = self._histogram[:, LOGIT_BIN_COUNT // 2 :].sum(1)
        return {
            "auc": (clicked * (unclicked.cumsum() - unclicked / 2)).sum() / (click_count * unclicked.sum()),
            "logloss": self._loss_sum / self._histogram.sum(),
            "precision": np.interp(click_count, top_candidate_counts, top_click_counts) / click_count,
            "threshold_precision": true_positives / (true_positives + false_positives or np.nan),
            "calibration": self._score_sum / click_count,
        }

    def _compute_user_auc(self, users: GroupRanking) -> float:
        """Return the mean of the users' AUCs, weighted by their candidate counts. This metric is also known as GAUC."""
        mask = users.has_both_classes
        candidate_counts = users.click_counts + users.unclicked_counts * self._label_weights[0]
        return np.average(users.compute_aucs()[mask], weights=candidate_counts[mask]) if mask.any() else np.nan
