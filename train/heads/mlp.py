"""An MLP over the concatenated embeddings and numeric features.

With `model.products`, it also reads the element-wise product of the candidate's embedding with each other embedding.
"""

import torch
from torch import Tensor

from hopline.config.model import ModelSettings
from hopline.train.heads import Head, Shape
from hopline.train.layers.mlp import build_mlp


class Mlp(Head):
    def __init__(self, settings: ModelSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.has_products = settings.products and shape.names.get("candidate") == 0
        product_count = shape.vectors - 1 if self.has_products else 0
        self.layers = build_mlp(settings, (shape.vectors + product_count) * settings.dim + shape.numbers)

    def forward(self, vectors: Tensor, numbers: Tensor) -> Tensor:
        products = [(vectors[:, :1] * vectors[:, 1:]).flatten(1)] if self.has_products else []
        return self.layers(torch.cat([vectors.flatten(1), *products, numbers], 1))
