"""Differences in AUC and ranking metrics, with confidence intervals from a paired bootstrap over users and seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from hopline.arrays import Columns, pick_row_per_group
from hopline.formatting import METRIC_TITLES
from hopline.results import FLATTEN
from hopline.train.evaluation.ranking import GroupRanking, rank_scores

RESAMPLE_COUNT = 2000
MAX_USER_GROUPS = 500  # More users than this are divided into this many groups, and the groups are resampled.
RANK_BIN_COUNT = 2048  # Two scores in one bin count as tied, which changes an AUC by about 1e-5.
INTERVAL_PERCENTILES = (2.5, 97.5)


@dataclass(frozen=True)
class Lift:
    """A difference in a metric, with the bounds of its 95% confidence interval."""

    value: float
    low: float
    high: float

    def format_points(self) -> str:
        """Format the lift and its interval in points, where one point is 0.01."""
        return f"{100 * self.value:+.2f} ({100 * self.low:+.2f} to {100 * self.high:+.2f})"


@dataclass(frozen=True)
class ReferenceResult:
    """The metrics of a champion or a heuristic baseline, and a model's lift over it in each of them."""

    metrics: dict[str, float] = field(metadata=FLATTEN)
    lift_by_metric: dict[str, Lift]


class Bootstrap:
    """Fixed resamples of the users, so that all models that score the same candidates are compared on the same ones."""

    def __init__(self, user_keys: np.ndarray, labels: np.ndarray, request_keys: np.ndarray | None = None) -> None:
        # The keys are hashes, so their sorted order assigns the users to groups at random.
        distinct_keys, user_indices = np.unique(user_keys, return_inverse=True)
        self.user_count = len(distinct_keys)
        self._labels = labels
        self._group_indices = user_indices % MAX_USER_GROUPS
        group_count = min(self.user_count, MAX_USER_GROUPS)
        probabilities = np.full(group_count, 1 / group_count)
        resamples = np.random.default_rng(0).multinomial(group_count, probabilities, RESAMPLE_COUNT)
        # The multiplicity of each group: first in the original data, and then in each resample.
        self._weights = np.vstack([np.ones(group_count), resamples], dtype=np.float32)
        self._request_indices = None if request_keys is None else pd.factorize(request_keys)[0]

    def compute_metrics(self, scores: np.ndarray) -> Columns:
        """Return `auc` and any ranking metrics by name, each in the format of `compute_aucs`."""
        metrics = {"auc": self.compute_aucs(scores)}
        if self._request_indices is None:
            return metrics
        requests = GroupRanking(self._request_indices, rank_scores(scores), self._labels)
        request_groups = self._group_indices[pick_row_per_group(self._request_indices, len(requests.click_counts))]
        for name, values in requests.compute_request_metrics().items():
            sums, counts = (
                self._weights @ np.bincount(request_groups, terms, self._weights.shape[1])
                for terms in (np.nan_to_num(values), ~np.isnan(values))
            )
            metrics[name] = sums / np.where(counts > 0, counts, np.nan)
        return metrics

    def compute_aucs(self, scores: np.ndarray, mask: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the AUC of the candidates in `mask`, followed by their AUC in each resample.

        The result has shape (1 + RESAMPLE_COUNT,), and is NaN where a class is missing. Concordant pairs are counted
        once for every two groups, so a resample only has to weight those counts.
        """
        group_count = self._weights.shape[1]
        scores = scores[mask]
        bins = _count_lower_scores(scores) * RANK_BIN_COUNT // max(len(scores), 1)
        histogram_indices = (self._labels[mask] * group_count + self._group_indices[mask]) * RANK_BIN_COUNT + bins
        histogram = np.bincount(histogram_indices, minlength=2 * group_count * RANK_BIN_COUNT)
        unclicked, clicked = histogram.reshape(2, group_count, RANK_BIN_COUNT).astype(np.float32)
        concordant_pairs = clicked @ (unclicked.cumsum(1) - unclicked / 2).T
        pair_counts = (self._weights @ clicked.sum(1)) * (self._weights @ unclicked.sum(1))
        concordant_counts = ((self._weights @ concordant_pairs) * self._weights).sum(1)
        return concordant_counts / np.where(pair_counts > 0, pair_counts, np.nan)


def compute_lifts(metrics_by_seed: Sequence[Columns], reference_by_seed: Sequence[Columns]) -> dict[str, Lift]:
    """Return a model's lift over a reference in each metric that is defined.

    Each item is a result of `Bootstrap.compute_metrics`. A reference with one item is paired with every seed.
    """
    lifts = {}
    for name in metrics_by_seed[0]:
        values, reference_values = (
            np.stack([metrics[name] for metrics in seeds]) for seeds in (metrics_by_seed, reference_by_seed)
        )
        if lift := compute_lift(values, reference_values):
            lifts[name] = lift
    return lifts


def compare_with_reference(metrics_by_seed: Sequence[Columns], reference: Columns) -> ReferenceResult:
    """Compare a model with a reference that has no seeds. The arguments are as for `compute_lifts`."""
    lifts = compute_lifts(metrics_by_seed, [reference])
    return ReferenceResult({name: float(reference[name][0]) for name in lifts}, lifts)


def format_lifts(lift_by_metric: Mapping[str, Lift], selection_metric: str) -> str:
    """Format the lift in `selection_metric`, followed by the lift in AUC if that is another metric."""
    names = dict.fromkeys([selection_metric, "auc"])
    return " and ".join(f"{lift_by_metric[name].format_points()} {METRIC_TITLES[name]} points" for name in names)


def compute_lift(aucs: np.ndarray, baseline_aucs: np.ndarray) -> Lift | None:
    """Return the lift of a model over a baseline, or None if the candidates do not have both classes.

    Each argument has one row for each seed, from `Bootstrap.compute_aucs` or for one metric of `compute_metrics`. Every
    resample also draws the seeds with replacement.
    """
    differences = (aucs - baseline_aucs).astype(np.float64)
    if np.isnan(differences[0, 0]):
        return None
    seed_count = len(differences)
    seed_indices = np.random.default_rng(1).integers(seed_count, size=(seed_count, RESAMPLE_COUNT))
    resampled_lifts = np.take_along_axis(differences[:, 1:], seed_indices, 0).mean(0)
    low, high = np.nanpercentile(resampled_lifts, INTERVAL_PERCENTILES).tolist()
    return Lift(float(differences[:, 0].mean()), low, high)


def _count_lower_scores(scores: np.ndarray) -> np.ndarray:
    _, value_indices, counts = np.unique(scores, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts)[value_indices]
