"""Row lookups whose CPU backward pass is one sparse matrix product, several times faster than PyTorch's scatter."""

from typing import Any

import numpy as np
import torch
from scipy.sparse import csc_array
from torch import Tensor
from torch.nn import functional as F


def gather_rows(table: Tensor, index: Tensor) -> Tensor:
    """Return `table[index]` for a two-dimensional `table`."""
    return gather_sum(table, index[..., None]) if torch.is_grad_enabled() else torch.embedding(table, index)


def gather_sum(table: Tensor, index: Tensor) -> Tensor:
    """Return `table[index].sum(-2)` for a two-dimensional `table`."""
    bags = index.flatten(0, -2)
    if table.is_cpu and torch.is_grad_enabled():
        sums = _GatherSum.apply(table, bags)
    else:
        sums = F.embedding_bag(bags, table, mode="sum")
    return sums.unflatten(0, index.shape[:-1])


class _GatherSum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, table: Tensor, bags: Tensor) -> Tensor:
        context.bags = bags.numpy()
        context.row_count = len(table)
        return F.embedding_bag(bags, table.detach(), mode="sum")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        bag_count, bag_size = context.bags.shape
        ones = np.ones(bag_count * bag_size, np.float32)
        bag_offsets = np.arange(bag_count + 1) * bag_size
        incidence = csc_array((ones, context.bags.ravel(), bag_offsets), shape=(context.row_count, bag_count))
        return torch.from_numpy(incidence @ gradient.numpy()), None
