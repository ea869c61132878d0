"""The Deep & Cross Network (DCN) and DCNv2, which combine explicit cross layers with an MLP."""

import torch
from torch import Tensor, nn

from hopline.config.base import Depth, ListSize
from hopline.config.model import ModelSettings
from hopline.train.heads import FieldHead, Section, Shape
from hopline.train.layers.mlp import build_mlp
from hopline.train.layers.onednn_linear import OneDnnLinear


class Dcn(FieldHead):
    """An MLP in parallel with cross layers x ← x₀ (w · x) + b + x, whose weight w is a vector."""

    class Options(Section):
        layers: Depth = 3

    def __init__(self, settings: ModelSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        width = shape.fields * settings.dim
        self.weights = nn.ModuleList(nn.Linear(width, 1, bias=False) for _ in range(self.options.layers))
        self.biases = nn.Parameter(torch.zeros(self.options.layers, width))
        self.output = nn.Linear(width, 1, bias=False)
        self.deep = build_mlp(settings, width)

    def logits(self, fields: Tensor) -> Tensor:
        inputs = crossed = fields.flatten(1)
        for weight, bias in zip(self.weights, self.biases, strict=True):
            crossed = torch.addcmul(crossed + bias, inputs, weight(crossed))
        return self.output(crossed).squeeze(1) + self.deep(inputs)


class DcnV2(FieldHead):
    """An MLP in parallel with, or stacked on, cross layers x ← x₀ ⊙ (W x + b) + x. The matrix W may be low-rank."""

    class Options(Section):
        layers: Depth = 3
        rank: ListSize | None = None
        stacked: bool = False

    def __init__(self, settings: ModelSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        width = shape.fields * settings.dim
        self.weights = nn.ModuleList(_build_cross_weight(width, self.options.rank) for _ in range(self.options.layers))
        self.output = None if self.options.stacked else nn.Linear(width, 1, bias=False)
        self.deep = build_mlp(settings, width)

    def logits(self, fields: Tensor) -> Tensor:
        inputs = crossed = fields.flatten(1)
        for weight in self.weights:
            crossed = torch.addcmul(crossed, inputs, weight(crossed))
        if self.output is None:
            return self.deep(crossed)
        return self.output(crossed).squeeze(1) + self.deep(inputs)


def _build_cross_weight(width: int, rank: int | None) -> nn.Module:
    if rank is None:
        return OneDnnLinear(width, width)
    return nn.Sequential(OneDnnLinear(width, rank, bias=False), OneDnnLinear(rank, width))
