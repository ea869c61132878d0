"""Counts, moments and quantiles of any number of rows, in bounded memory."""

import numpy as np
import pandas as pd

from hopline.schema.keys import PADDING
from hopline.train.features.vocabulary import compute_signed_log

MAX_QUANTILE_ROWS = 200_000


def break_count_ties(counts: pd.Series) -> pd.Series:
    """Add a fraction that depends on the key to each count, so that a threshold can separate equal counts."""
    return counts + counts.index.to_numpy(np.int64) % 2**24 / 2**24


def find_top_k_threshold(values: pd.Series, k: int) -> float:
    """Return a threshold that only the `k` largest values exceed."""
    return np.partition(values, -k - 1)[-k - 1] if len(values) > k else -np.inf


class FrequencyCounter:
    """Counts the occurrences of keys, in order to select the `top_k` most frequent.

    The counts are exact for up to `2 * top_k` distinct keys. Beyond that, the least frequent keys are evicted, and an
    evicted key that occurs again restarts from zero.
    """

    def __init__(self, top_k: int) -> None:
        self._capacity = 2 * top_k
        # The first series holds the merged counts. Each later one holds the counts of one call to `add`.
        self._partial_counts = [pd.Series(index=np.zeros(0, np.int64), dtype=np.int64)]

    def add(self, keys: np.ndarray, counts: np.ndarray | None = None) -> None:
        """Count each element of `keys` once, or as many times as the matching element of the flat array `counts`."""
        if counts is None:
            self._partial_counts.append(pd.Series(keys.ravel()).value_counts(sort=False))
        else:
            self._partial_counts.append(pd.Series(counts, keys.ravel()))
        if sum(map(len, self._partial_counts)) > 3 * len(self._partial_counts[0]):
            totals = self.get_totals()
            priorities = break_count_ties(totals)
            self._partial_counts = [totals[priorities > find_top_k_threshold(priorities, self._capacity)]]

    def get_totals(self) -> pd.Series:
        """Return the count of every key except `PADDING`, indexed by key."""
        return pd.concat(self._partial_counts).groupby(level=0, sort=False).sum().drop(PADDING, errors="ignore")


class Moments:
    """Accumulates the mean and the standard deviation of each column's signed logarithm. It ignores NaN."""

    def __init__(self, column_count: int) -> None:
        self._sums = np.zeros((3, column_count))  # the counts, the sums and the sums of squares

    def add(self, numbers: np.ndarray) -> None:
        logarithms = compute_signed_log(numbers)
        self._sums += [(~np.isnan(logarithms)).sum(0), np.nansum(logarithms, 0), np.nansum(logarithms**2, 0)]

    def compute_mean_and_std(self) -> np.ndarray:
        """Return the means and the standard deviations, with shape (2, columns). A constant column has deviation 1."""
        mean, mean_square = self._sums[1:] / np.maximum(self._sums[0], 1)
        std = np.sqrt(np.maximum(mean_square - mean**2, 0))
        return np.stack([mean, np.where(std > 1e-5, std, 1)])


class QuantileSketch:
    """Tracks the exact range of each column, and estimates its quantiles from a systematic sample of the rows.

    The sampling stride doubles whenever the sample exceeds `MAX_QUANTILE_ROWS`.
    """

    def __init__(self, column_count: int) -> None:
        self._sampled_rows = np.zeros((0, column_count))
        self._stride = 1
        self._row_count = 0
        self._ranges = np.full((2, column_count), np.nan)

    def add(self, numbers: np.ndarray) -> None:
        numbers_and_ranges = np.vstack([self._ranges, numbers])
        self._ranges = np.stack([np.fmin.reduce(numbers_and_ranges), np.fmax.reduce(numbers_and_ranges)])
        first_index = -self._row_count % self._stride
        self._sampled_rows = np.vstack([self._sampled_rows, numbers[first_index :: self._stride]])
        self._row_count += len(numbers)
        while len(self._sampled_rows) > MAX_QUANTILE_ROWS:
            self._sampled_rows = self._sampled_rows[::2]
            self._stride *= 2

    def get_ranges(self) -> np.ndarray:
        """Return the minimums and the maximums, with shape (2, columns). Both are 0 for a column with no values."""
        return np.nan_to_num(self._ranges)

    def compute_bucket_edges(self, column_index: int, bucket_count: int) -> np.ndarray:
        """Return the inclusive upper bounds of up to `bucket_count` equal-frequency buckets, except for the last.

        Equal values always share a bucket, so there may be fewer buckets than requested.
        """
        column = self._sampled_rows[:, column_index]
        values = np.sort(column[~np.isnan(column)])
        if not len(values):
            return values
        edges = np.unique(values[(np.arange(1, bucket_count) * len(values) - 1) // bucket_count])
        return edges[edges < self._ranges[1, column_index]]
