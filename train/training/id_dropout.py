"""Id dropout: train with some nodes as if they were not in the vocabulary."""

from dataclasses import replace

import torch

from hopline.train.features.batch import Batch
from hopline.train.features.vocabulary import PADDING_ROW, UNKNOWN_ROW

HASH_MULTIPLIER = 0x2545F4914F6CDD1D  # odd, with well-mixed bits
HASH_BITS = 24


def drop_ids(batch: Batch, probability: float, step_seed: int) -> Batch:
    """Return `batch` with each node's id row replaced by the unknown row with `probability`. Attributes are kept.

    The choice is a hash of the node's row and the 64-bit `step_seed`, so that all ranks and a resumed run agree on it.
    """
    hashes = batch.node_rows ^ step_seed
    for _ in range(2):
        hashes = hashes * HASH_MULTIPLIER
        hashes = hashes ^ (hashes >> 32)
    is_dropped = (hashes & (2**HASH_BITS - 1) < probability * 2**HASH_BITS) & (batch.node_rows != PADDING_ROW)
    return replace(batch, node_rows=torch.where(is_dropped, UNKNOWN_ROW, batch.node_rows))
