"""Metrics of the order of the candidates within each request or user: AUC, NDCG and reciprocal rank.

Where scores tie, each metric is its expected value over the random orders of the tied candidates.
"""

import numpy as np
import pandas as pd

from hopline.arrays import Columns, enumerate_within_groups, mark_run_starts
from hopline.schema.keys import combine_keys

NDCG_CUTOFF = 10
# Element k is the discounted gain of clicks at the first k ranks.
CUMULATIVE_DISCOUNTS = np.append(0, np.cumsum(1 / np.log2(np.arange(NDCG_CUTOFF) + 2)))
# `request_auc` is the selection metric if the requests that have both classes reach this count, and this fraction of
# the requests with a click. The fraction excludes logs of single impressions in which a few share a timestamp.
MIN_RANKED_REQUEST_COUNT = 100
MIN_RANKED_REQUEST_FRACTION = 0.1


def hash_requests(
    days: np.ndarray | int, user_keys: np.ndarray, request_ids: np.ndarray, context_keys: np.ndarray | int
) -> np.ndarray:
    """Return a 64-bit key for each request. A request id is unique only for one day, user and context."""
    keys = pd.util.hash_array(request_ids, categorize=False).view(np.int64)
    for component in (user_keys, context_keys, days):
        keys = combine_keys(keys, np.asarray(component))
    return keys


def rank_scores(scores: np.ndarray) -> np.ndarray:
    """Return the dense rank of each score, where the highest score has rank 0."""
    return np.unique(-scores, return_inverse=True)[1]


class GroupRanking:
    """The order of the candidates within each group, such as a request or a user.

    A tie is the set of a group's candidates that have one score. Each attribute and result has one value per group.
    """

    def __init__(self, group_indices: np.ndarray, score_ranks: np.ndarray, labels: np.ndarray) -> None:
        """`group_indices` numbers the groups from 0 with no gaps, and `score_ranks` is a result of `rank_scores`."""
        # Sorting one packed integer avoids the indirect sorts of `np.lexsort`.
        packed = np.sort(group_indices << 33 | score_ranks << 1 | labels)
        tie_bounds = np.append(np.flatnonzero(mark_run_starts(packed >> 1)), len(packed))
        group_bounds = np.append(np.flatnonzero(mark_run_starts(packed >> 33)), len(packed))
        preceding_clicks = np.append(0, np.cumsum(packed & 1))
        self.click_counts = np.diff(preceding_clicks[group_bounds])
        self.unclicked_counts = np.diff(group_bounds) - self.click_counts
        self.has_both_classes = (self.click_counts > 0) & (self.unclicked_counts > 0)

        # Only the ties that have a click contribute to a metric.
        clicked_ties = np.flatnonzero(np.diff(preceding_clicks[tie_bounds]))
        starts, ends = tie_bounds[clicked_ties], tie_bounds[clicked_ties + 1]
        self._tie_groups = packed[starts] >> 33
        self._tie_sizes = ends - starts
        self._tie_click_counts = preceding_clicks[ends] - preceding_clicks[starts]
        self._higher_counts = starts - group_bounds[self._tie_groups]
        self._higher_click_counts = preceding_clicks[starts] - preceding_clicks[group_bounds[self._tie_groups]]

    def compute_aucs(self) -> np.ndarray:
        """Return each group's AUC, or NaN if it lacks a class."""
        higher_unclicked = self._higher_counts - self._higher_click_counts
        tied_unclicked = self._tie_sizes - self._tie_click_counts
        discordant_counts = self._sum_by_group(self._tie_click_counts * (higher_unclicked + tied_unclicked / 2))
        return 1 - discordant_counts / np.where(
            self.has_both_classes, self.click_counts * self.unclicked_counts, np.nan
        )

    def compute_ndcgs(self) -> np.ndarray:
        """Return each group's NDCG at `NDCG_CUTOFF`, or NaN if it has no click."""
        tie_discounts = _sum_discounts(self._higher_counts + self._tie_sizes) - _sum_discounts(self._higher_counts)
        gains = self._sum_by_group(tie_discounts * self._tie_click_counts / self._tie_sizes)
        return gains / np.where(self.click_counts > 0, _sum_discounts(self.click_counts), np.nan)

    def compute_reciprocal_ranks(self) -> np.ndarray:
        """Return the reciprocal rank of each group's first click, or NaN if it has no click.

        In a tie of n candidates with c clicks, the first click has offset j with probability
        C(n - 1 - j, c - 1) / C(n, c), for j from 0 to n - c.
        """
        first_ties = np.flatnonzero(self._higher_click_counts == 0)
        offset_counts = (self._tie_sizes - self._tie_click_counts + 1)[first_ties]
        ties, offsets = first_ties.repeat(offset_counts), enumerate_within_groups(offset_counts)
        sizes, click_counts = self._tie_sizes[ties], self._tie_click_counts[ties]
        log_factorials = np.append(0, np.log(np.arange(sizes.max(initial=0)) + 1).cumsum())

        def compute_log_binomial(n: np.ndarray, k: np.ndarray) -> np.ndarray:
            return log_factorials[n] - log_factorials[k] - log_factorials[n - k]

        probabilities = np.exp(
            compute_log_binomial(sizes - 1 - offsets, click_counts - 1) - compute_log_binomial(sizes, click_counts)
        )
        terms = probabilities / (self._higher_counts[ties] + offsets + 1)
        return np.where(self.click_counts > 0, self._sum_by_group(terms, ties), np.nan)

    def compute_request_metrics(self) -> Columns:
        """Return each group's value of each ranking metric, or no metrics if no group has both classes."""
        if not self.has_both_classes.any():
            return {}
        return {
            "request_auc": self.compute_aucs(),
            "ndcg": self.compute_ndcgs(),
            "mrr": self.compute_reciprocal_ranks(),
        }

    def choose_selection_metric(self) -> str:
        """Return `request_auc` if enough requests have both classes, or else `auc`. The scores have no effect."""
        min_count = max(MIN_RANKED_REQUEST_COUNT, MIN_RANKED_REQUEST_FRACTION * np.count_nonzero(self.click_counts))
        return "request_auc" if self.has_both_classes.sum() >= min_count else "auc"

    def _sum_by_group(self, values: np.ndarray, ties: np.ndarray | slice = slice(None)) -> np.ndarray:
        return np.bincount(self._tie_groups[ties], values, len(self.click_counts))


def _sum_discounts(rank_counts: np.ndarray) -> np.ndarray:
    return CUMULATIVE_DISCOUNTS[np.minimum(rank_counts, NDCG_CUTOFF)]
