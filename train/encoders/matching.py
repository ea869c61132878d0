"""Weighted counts of matching nodes, which the repeat, graph match and social match encoders share."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from hopline.schema.columns import get_age_column
from hopline.schema.dates import SECONDS_PER_WEEK
from hopline.schema.keys import NodeType
from hopline.train.features.batch import Batch

RECENCY_WEIGHT_COUNT = 4
RANK_WEIGHT_COUNT = 2


def compute_recency_weights(batch: Batch, node_type: NodeType, ignores_tie_order: bool) -> Tensor:
    """Return the weights (requests, positions, RECENCY_WEIGHT_COUNT) of the history of `node_type`.

    Each weight is 1 / (1 + x), where x is 0, a quarter of the position, the age in hours, or the age in weeks. With
    `ignores_tie_order`, events of equal age all have the position of the first.
    """
    column = get_age_column(node_type)
    if column not in batch.cache:
        ages = batch.counts[column]
        positions = torch.arange(ages.shape[1], device=ages.device).expand_as(ages)
        if ignores_tie_order:
            positions = (positions * (ages != ages.roll(1, 1))).cummax(1).values
        distances = torch.stack([torch.zeros_like(ages), positions / 4, ages / 3600, ages / SECONDS_PER_WEEK], -1)
        batch.cache[column] = 1 / (1 + distances)
    return batch.cache[column]


def compute_rank_weights(neighbor_count: int, device: torch.device) -> Tensor:
    """Return the weights (neighbor_count, RANK_WEIGHT_COUNT) of a neighbor list: 1, and 1 / rank."""
    ranks = torch.arange(1, neighbor_count + 1, device=device)
    return 1 / torch.stack([torch.ones_like(ranks), ranks], 1)


def sum_match_weights(nodes: Tensor, targets: Tensor, target_weights: Tensor) -> Tensor:
    """For each of `nodes` (requests, n), sum `target_weights` (requests, m, k) over the equal `targets` (requests, m).

    The result has shape (requests, n, k). Padding matches nothing.
    """
    targets = torch.where(targets > 0, targets, -1)
    matches = target_weights.new_empty(*nodes.shape, targets.shape[1])
    # Node indices are exact in float32, and comparing them as floats avoids converting the large boolean result.
    return torch.eq(nodes.float()[:, :, None], targets.float()[:, None, :], out=matches) @ target_weights


def compute_scaled_logs(batch: Batch, column: str, scales: Sequence[float]) -> Tensor:
    """Return log(1 + x) · scale for a column with one value per candidate and scale, as (rows, len(scales)).

    The scales bring the results close to 1.
    """
    counts = batch.counts[column]
    logs = torch.log1p(batch.select_candidates(counts.unflatten(1, (-1, len(scales)))))
    return logs * _get_constant_tensor(tuple(scales), counts.device)


@cache
def _get_constant_tensor(values: tuple[float, ...], device: torch.device) -> Tensor:
    # Training may reuse a tensor that was cached during scoring, so it must not be an inference tensor.
    with torch.inference_mode(False):
        return torch.tensor(values, device=device)
