"""The numeric encoding: learned piecewise-linear functions of each numeric feature, with knots at its quantiles."""

import math

import numpy as np
import torch
from torch import Tensor, nn

TIE_CAPPING_ITERATIONS = 20
BIN_END_MARGIN = 1e-6
MIN_RELATIVE_BIN_WIDTH = 1e-3


class PiecewiseLinear(nn.Module):
    """Maps each feature through `output_count` functions that are linear between its knots and constant outside them.

    This equals a linear layer per feature over the piecewise-linear encoding of Gorishniy et al., "On Embeddings for
    Numerical Features in Tabular Deep Learning" (2022), but it reads two knots per value instead of all the bins.
    """

    def __init__(self, feature_count: int, bin_count: int, output_count: int) -> None:
        super().__init__()
        # Until `fit` is called, each function is the identity on the range of the z-scores.
        knots = torch.linspace(-10, 10, bin_count + 1).repeat(feature_count, 1)
        self.knots = nn.Buffer(knots)  # (features, bins + 1), ascending; a feature with fewer bins repeats its first
        self.initial_values = nn.Buffer(knots.repeat(output_count, 1, 1))  # (outputs, features, bins + 1)
        # Only the offsets are learned, so that `train.l2` shrinks a function toward its initial shape.
        self.offsets = nn.Parameter(torch.zeros_like(self.initial_values))

    @torch.no_grad()
    def fit(self, features: Tensor) -> None:
        """Set the knots to the quantiles of `features` (rows, features), and initialize the functions.

        Output k starts as a cosine of the quantile with k + 1 half periods, centered on `features`. The first output is
        therefore increasing, whatever the scale and the skew of the feature.
        """
        output_count, _, knot_count = self.initial_values.shape
        frequencies = math.pi * np.arange(1, output_count + 1)[:, None]
        for index, column in enumerate(features.cpu().numpy().T):
            knots = merge_close_knots(compute_knots(column, knot_count - 1))
            values = -np.cos(frequencies * np.linspace(0, 1, len(knots)))
            values -= np.array([[np.interp(column, knots, output).mean()] for output in values])
            padding = (knot_count - len(knots), 0)
            self.knots[index] = torch.from_numpy(np.pad(knots, padding, "edge"))
            self.initial_values[:, index] = torch.from_numpy(np.pad(values, ((0, 0), padding), "edge"))

    def forward(self, features: Tensor) -> Tensor:
        """Map (rows, features) to (rows, outputs · features), with all the first outputs before the second ones."""
        knots = self.knots
        columns = features.T.contiguous().clamp(knots[:, :1], knots[:, -1:])
        bins = torch.searchsorted(knots[:, 1:-1].contiguous(), columns, right=True)
        widths = knots.diff().clamp(min=torch.finfo(knots.dtype).tiny)
        fractions = (columns - knots.gather(1, bins)) / widths.gather(1, bins)
        values = self.initial_values + self.offsets
        bins = bins.expand(len(values), -1, -1)
        return torch.addcmul(values.gather(2, bins), values.diff().gather(2, bins), fractions).flatten(0, 1).T


def compute_knots(values: np.ndarray, bin_count: int) -> np.ndarray:
    """Return up to `bin_count + 1` distinct quantiles of `values`, including the minimum and the maximum.

    A repeated value counts as at most one bin, so that a feature that is mostly zero has bins for its other values.
    """
    distinct_values, counts = np.unique(values, return_counts=True)
    if len(distinct_values) <= bin_count + 1:
        return distinct_values
    weights = counts.astype(float)
    for _ in range(TIE_CAPPING_ITERATIONS):
        weights = np.minimum(weights, weights.sum() / bin_count)
    cumulative_weights = weights.cumsum()
    # The margin moves a knot past a value that fills a whole bin, so that the function can jump after that value.
    bin_ends = np.arange(1, bin_count) * cumulative_weights[-1] / bin_count * (1 + BIN_END_MARGIN)
    return distinct_values[np.unique([0, *cumulative_weights.searchsorted(bin_ends), len(distinct_values) - 1])]


def merge_close_knots(knots: np.ndarray) -> np.ndarray:
    """Drop each knot that is within rounding error of the previous one, because their bin would amplify that error."""
    return knots[np.diff(knots, prepend=-np.inf) > MIN_RELATIVE_BIN_WIDTH * np.abs(knots)]
