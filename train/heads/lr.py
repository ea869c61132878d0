"""Logistic regression on the numeric features. The wide encoder adds the weights of ids and categories."""

from torch import Tensor

from hopline.config.model import ModelSettings
from hopline.train.heads import Head, Shape
from hopline.train.layers.linear import LinearTerms


class Lr(Head):
    def __init__(self, settings: ModelSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.linear = LinearTerms(shape.numbers)

    def forward(self, vectors: Tensor, numbers: Tensor) -> Tensor:
        return self.linear(numbers)
