"""Chunked evaluation, which keeps a head's thousands of intermediate values per row in the CPU cache."""

from collections.abc import Callable

import torch
from torch import Tensor

MAX_CHUNK_VALUES = 1_000_000


def apply_in_chunks(function: Callable[[Tensor], Tensor], rows: Tensor, values_per_row: int) -> Tensor:
    """Return `function(rows)`, computed a few rows at a time on a CPU.

    `function` must treat rows independently. `values_per_row` is the approximate size of its intermediate results.
    """
    if not rows.is_cpu or len(rows) * values_per_row <= MAX_CHUNK_VALUES:
        return function(rows)
    chunk_size = max(1, MAX_CHUNK_VALUES // values_per_row)
    return torch.cat([function(chunk) for chunk in rows.split(chunk_size)])
