"""The interface for pooling a request's sequences once per candidate, and its default, target attention."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from hopline.config.model import ModelSettings
from hopline.train.encoders.base import masked_softmax
from hopline.train.gather import gather_rows
from hopline.train.layers.embedding import INITIAL_STD

AGE_BUCKET_COUNT = 30  # logarithmic: the first bucket ends at one second, and each later boundary doubles


@dataclass(frozen=True)
class SequenceBatch:
    """The sequences of each request, with the newest position first."""

    vectors: Tensor  # (requests, sequences, positions, dim)
    ages: Tensor  # (requests, sequences, positions) in seconds
    mask: Tensor  # (requests, sequences, positions); false for padding


@dataclass(frozen=True)
class PoolingOutput:
    vectors: Tensor  # (requests, sequences, candidates, dim)
    weights: Tensor  # (requests, sequences, positions, candidates)
    loss: Tensor | float = 0.0  # an auxiliary loss


class Pooling(nn.Module):
    """The base class of sequence poolings. It holds an embedding for each sequence and age bucket."""

    def __init__(self, sequence_count: int, settings: ModelSettings, embeds_ages: bool = True) -> None:
        super().__init__()
        shape = sequence_count * AGE_BUCKET_COUNT, settings.dim
        self.ages = nn.Parameter(torch.randn(shape) * INITIAL_STD) if embeds_ages else None

    def add_age_embeddings(self, sequences: SequenceBatch) -> Tensor:
        """Return `sequences.vectors` plus the embedding of each position's age bucket, if ages are embedded."""
        if self.ages is None:
            return sequences.vectors
        buckets = torch.frexp(sequences.ages).exponent.clamp(max=AGE_BUCKET_COUNT - 1)
        sequence_offsets = AGE_BUCKET_COUNT * torch.arange(buckets.shape[1], device=buckets.device)
        return sequences.vectors + gather_rows(self.ages, buckets + sequence_offsets[:, None])

    def forward(self, candidates: Tensor, sequences: SequenceBatch) -> PoolingOutput:
        """Pool each sequence for each of `candidates` (requests, candidates, dim)."""
        raise NotImplementedError


class TargetAttention(Pooling):
    """Scaled dot-product attention with the candidate as the query."""

    def forward(self, candidates: Tensor, sequences: SequenceBatch) -> PoolingOutput:
        vectors = self.add_age_embeddings(sequences)
        weights = compute_target_attention(candidates, vectors, sequences.mask)
        return PoolingOutput(weights.mT @ vectors, weights)


def compute_target_attention(candidates: Tensor, keys: Tensor, mask: Tensor) -> Tensor:
    """Return scaled dot-product attention weights, with shape (requests, sequences, positions, candidates)."""
    scores = (candidates * candidates.shape[2] ** -0.5) @ keys.flatten(1, 2).mT
    # The softmax runs with the positions as the last axis, where it is four times as fast.
    return masked_softmax(scores.unflatten(2, mask.shape[1:]), mask[:, None], 3).permute(0, 2, 3, 1)
