"""Calibration: a regularized logistic regression of the validation labels on the logits of a model's components."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import expit

# The precisions of the Gaussian priors of each weight and of the bias. A few hundred clicks outweigh them.
WEIGHT_PRECISION = 25.0
BIAS_PRECISION = 25.0
MIN_SLOPE = 0.2  # the lowest sum of the weights, so that uninformative labels cannot flatten or reverse a ranking
# A larger correction of the mean score would hide a day with broken labels from the gate's calibration check.
MAX_RATE_CORRECTION = 2.0
MAX_BIAS = 1000.0  # saturates every score


@dataclass(frozen=True)
class Calibration:
    weights: list[float]  # one for each component
    bias: float
    initial_ratio: float  # the mean score divided by the click rate, with equal weights and no bias


def fit_calibration(logits: np.ndarray, labels: np.ndarray, unclicked_weight: float) -> Calibration:
    """Fit non-negative weights and a bias, with a prior at the mean of the logits.

    Args:
        logits: The logits of each component, corrected for negative downsampling, with shape (rows, components).
        labels: The labels, 0 or 1, with shape (rows,).
        unclicked_weight: The number of impressions that an unclicked row represents.
    """
    row_weights = np.where(labels, 1.0, unclicked_weight)
    component_count = logits.shape[1]
    prior_weights = np.full(component_count, 1 / component_count)
    initial_scores = expit(logits @ prior_weights)
    # Centering on the rows that carry information makes the bias nearly independent of the weights.
    information = row_weights * initial_scores * (1 - initial_scores) + np.finfo(float).tiny
    center = np.average(logits, 0, information)
    design = np.column_stack([logits - center, np.ones(len(labels))])
    prior = np.append(prior_weights, center @ prior_weights)
    precisions = np.append(np.full(component_count, WEIGHT_PRECISION), BIAS_PRECISION)
    loss_scale = 1 / (labels.sum() + WEIGHT_PRECISION)  # keeps the loss near 1, as the solver's tolerance assumes

    def compute_loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        blended, deviations = design @ coefficients, coefficients - prior
        loss = row_weights @ (np.logaddexp(0, blended) - labels * blended) + precisions @ deviations**2 / 2
        gradient = (row_weights * (expit(blended) - labels)) @ design + precisions * deviations
        return loss * loss_scale, gradient * loss_scale

    coefficients = minimize(
        compute_loss_and_gradient,
        prior,
        jac=True,
        method="SLSQP",
        bounds=[(0, None)] * component_count + [(None, None)],
        constraints={"type": "ineq", "fun": lambda coefficients: coefficients[:-1].sum() - MIN_SLOPE},
        tol=1e-10,
    ).x
    weights = coefficients[:-1]
    weighted_logits, bias = logits @ weights, coefficients[-1] - center @ weights

    def sum_scores(bias: float) -> float:
        return row_weights @ expit(weighted_logits + bias)

    initial_sum, fitted_sum = row_weights @ initial_scores, sum_scores(bias)
    bounded_sum = np.clip(fitted_sum, initial_sum / MAX_RATE_CORRECTION, initial_sum * MAX_RATE_CORRECTION)
    if bounded_sum != fitted_sum:
        max_bias = MAX_BIAS + np.abs(weighted_logits).max()
        bias = brentq(lambda bias: sum_scores(bias) - bounded_sum, -max_bias, max_bias)
    return Calibration(weights.tolist(), float(bias), float(initial_sum / max(labels.sum(), 1)))
