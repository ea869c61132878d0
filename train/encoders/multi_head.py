"""Pooling by the multi-head attention of a Transformer, with the candidate as the query."""

import math

import torch
from torch import Tensor, nn

from hopline.config.model import ModelSettings
from hopline.train.encoders.base import masked_softmax
from hopline.train.encoders.pooling import Pooling, PoolingOutput, SequenceBatch


class MultiHeadAttention(Pooling):
    """Has query, key, value and output matrices for each sequence. With no biases, an empty sequence gives zero."""

    def __init__(self, sequence_count: int, settings: ModelSettings, embeds_ages: bool = True) -> None:
        super().__init__(sequence_count, settings, embeds_ages)
        self.head_count = settings.attention_heads
        self.head_size = math.ceil(settings.dim / self.head_count)
        # Each head starts as target attention on its own slice of the embedding.
        identity = torch.eye(settings.dim).repeat(1, self.head_count)[:, : self.head_count * self.head_size]
        # The shape is (4, sequences, dim, heads · head size). The output matrix is stored transposed.
        self.matrices = nn.Parameter(identity.repeat(4, sequence_count, 1, 1))

    def forward(self, candidates: Tensor, sequences: SequenceBatch) -> PoolingOutput:
        query_matrix, key_matrix, value_matrix, output_matrix = self.matrices
        vectors = self.add_age_embeddings(sequences)
        queries = self._project(candidates[:, None].expand(-1, vectors.shape[1], -1, -1), query_matrix)
        keys, values = self._project(vectors, key_matrix), self._project(vectors, value_matrix)
        # The shape of `weights` is (requests, sequences, heads, candidates, positions).
        weights = masked_softmax((queries * self.head_size**-0.5) @ keys.mT, sequences.mask[:, :, None, None], 4)
        concatenated = (weights @ values).transpose(2, 3).flatten(3)
        return PoolingOutput(torch.einsum("bsck,sdk->bscd", concatenated, output_matrix), weights.mean(2).mT)

    def _project(self, vectors: Tensor, matrix: Tensor) -> Tensor:
        """Project `vectors` (requests, sequences, n, dim) to (requests, sequences, heads, n, head size)."""
        projected = torch.einsum("bsnd,sdk->bsnk", vectors, matrix)
        return projected.unflatten(3, (self.head_count, self.head_size)).transpose(2, 3)
