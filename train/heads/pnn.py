"""The product-based neural network (PNN): an MLP over the fields and the inner products of all field pairs."""

import torch
from torch import Tensor

from hopline.config.model import ModelSettings
from hopline.train.heads import FieldHead, Shape
from hopline.train.layers.interactions import compute_inner_products, count_pairs
from hopline.train.layers.mlp import build_mlp


class Pnn(FieldHead):
    def __init__(self, settings: ModelSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.deep = build_mlp(settings, shape.fields * settings.dim + count_pairs(shape.fields))

    def logits(self, fields: Tensor) -> Tensor:
        return self.deep(torch.cat([fields.flatten(1), compute_inner_products(fields)], 1))
