"""Embedding tables with sparse gradients, and the one table that all ids and categories share."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hopline.train.features.batch import Batch
from hopline.train.features.vocabulary import PADDING_ROW, RESERVED_ROW_COUNT

INITIAL_STD = 0.05


def create_sparse_embedding(row_count: int, dim: int, std: float = INITIAL_STD) -> nn.Embedding:
    """Create a normally initialized table for a vocabulary. The padding row and the unknown row start at zero."""
    weights = torch.randn(row_count, dim) * std
    weights[:RESERVED_ROW_COUNT] = 0
    return nn.Embedding.from_pretrained(weights, freeze=False, sparse=True)


def create_zero_embedding(row_count: int, dim: int) -> nn.Embedding:
    """Create a table of zeros, so that a row that training never updates contributes nothing."""
    return nn.Embedding.from_pretrained(torch.zeros(row_count, dim), freeze=False, sparse=True)


def embed_with_padding(table: nn.Embedding, rows: Tensor) -> Tensor:
    """Look up `rows`, whose first element is padding. Its embedding is zero and receives no gradient."""
    return F.pad(table(rows[1:]), (0, 0, 1, 0))


def sum_embeddings(table: nn.Embedding, rows: Tensor, mask: Tensor) -> Tensor:
    """Sum the embeddings of `rows` (bags, slots) over the slots where `mask` is true, giving (bags, dim)."""
    if not rows.is_cpu:
        # Boolean indexing would make the host wait for the GPU.
        return (table(rows) * mask[..., None]).sum(1)
    bag_offsets = F.pad(mask.sum(1).cumsum(0), (1, 0))[:-1]
    return F.embedding_bag(rows[mask], table.weight, bag_offsets, mode="sum", sparse=True)


class Embeddings(nn.Module):
    """Node embeddings: the sum of the embeddings of a node's id and attributes, and the projections of its vectors."""

    def __init__(
        self, row_count: int, dim: int, numeric_attribute_count: int, std: float, vector_sizes: Mapping[str, int]
    ) -> None:
        super().__init__()
        self.table = create_sparse_embedding(row_count, dim, std)
        # Each numeric attribute has one vector for its value and one for its presence flag.
        self.number_weights = nn.Parameter(torch.randn(2 * numeric_attribute_count, dim) * std)
        self.vector_names = sorted(vector_sizes)
        # The last row of each projection is for the vector's presence flag.
        self.vector_weights = nn.ParameterList(
            torch.randn(vector_sizes[name] + 1, dim) * std for name in self.vector_names
        )

    def forward(self, batch: Batch) -> Tensor:
        """Return the embeddings (nodes, dim) of the batch's distinct nodes. The embedding of padding is zero."""
        embeddings = embed_with_padding(self.table, batch.node_rows)
        if batch.attribute_rows.numel():
            attribute_mask = batch.attribute_rows != PADDING_ROW
            embeddings = embeddings + sum_embeddings(self.table, batch.attribute_rows, attribute_mask)
        if batch.attribute_numbers.numel():
            embeddings = embeddings + batch.attribute_numbers @ self.number_weights
        for name, weights in zip(self.vector_names, self.vector_weights, strict=True):
            vectors = batch.attribute_vectors[name]
            embeddings = embeddings + vectors @ weights[:-1] + vectors.any(1, keepdim=True) * weights[-1]
        return embeddings
