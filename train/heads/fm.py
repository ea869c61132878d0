"""The factorization machine (FM): linear terms plus the inner products of all pairs of latent vectors.

The latent vector of a numeric feature is its value times a learned factor.
"""

import torch
from torch import Tensor, nn

from hopline.config.model import ModelSettings
from hopline.train.heads import Head, Shape
from hopline.train.layers.linear import LinearTerms


class Fm(Head):
    def __init__(self, settings: ModelSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.linear = LinearTerms(shape.numbers)
        self.factors = nn.Parameter(torch.randn(shape.numbers, settings.dim) * settings.embedding_deviation)

    def forward(self, vectors: Tensor, numbers: Tensor) -> Tensor:
        vector_sum = vectors.sum(1) + numbers @ self.factors
        sum_of_squares = vectors.square().sum(1) + numbers.square() @ self.factors.square()
        return self.linear(numbers) + (vector_sum.square() - sum_of_squares).sum(1) / 2
