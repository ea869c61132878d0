"""FiBiNET: an MLP over the bilinear interactions of all field pairs, both before and after SENet reweighting."""

from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from hopline.config.model import ModelSettings
from hopline.train.heads import FieldHead, Section, Shape
from hopline.train.layers.interactions import compute_pair_products, count_pairs
from hopline.train.layers.mlp import build_mlp
from hopline.train.layers.senet import SENet


class FiBiNet(FieldHead):
    class Options(Section):
        reduction: PositiveInt = 3
        bilinear: Literal["all", "each"] = "all"

    def __init__(self, settings: ModelSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        dim = settings.dim
        matrix_count = shape.fields if self.options.bilinear == "each" else 1
        self.squeeze = SENet(shape.fields, self.options.reduction)
        self.matrices = nn.Parameter(torch.randn(2, matrix_count, dim, dim) * dim**-0.5)  # each branch's bilinear W
        self.deep = build_mlp(settings, 2 * count_pairs(shape.fields) * dim)

    def logits(self, fields: Tensor) -> Tensor:
        branches = torch.stack([fields, fields * self.squeeze(fields)], 1)  # (rows, 2, fields, dim)
        projected = torch.einsum("rknd,knde->rkne", branches, self.matrices)
        return self.deep(compute_pair_products(projected, branches).flatten(1))
