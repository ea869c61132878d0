"""xDeepFM: a compressed interaction network (CIN) in parallel with an MLP."""

from itertools import pairwise

import torch
from pydantic import Field
from torch import Tensor, nn

from hopline.config.base import ListSize
from hopline.config.model import ModelSettings
from hopline.train.heads import FieldHead, Section, Shape
from hopline.train.layers.chunking import apply_in_chunks
from hopline.train.layers.mlp import build_mlp
from hopline.train.layers.onednn_linear import OneDnnLinear


class XDeepFm(FieldHead):
    class Options(Section):
        maps: list[ListSize] = Field(default=[16, 16], min_length=1)

    def __init__(self, settings: ModelSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.filters = nn.ModuleList(
            OneDnnLinear(input_map_count * shape.fields, output_map_count, bias=False)
            for input_map_count, output_map_count in pairwise([shape.fields, *self.options.maps])
        )
        self.output = nn.Linear(sum(self.options.maps), 1, bias=False)
        self.deep = build_mlp(settings, shape.fields * settings.dim)

    def logits(self, fields: Tensor) -> Tensor:
        pooled = apply_in_chunks(self._apply_cin, fields, fields.shape[1] ** 2 * fields.shape[2])
        return self.output(pooled).squeeze(1) + self.deep(fields.flatten(1))

    def _apply_cin(self, fields: Tensor) -> Tensor:
        """Return the feature maps of all layers, each summed over dim: (rows, fields, dim) to (rows, maps)."""
        inputs = feature_maps = fields.mT.contiguous()
        pooled = []
        for layer in self.filters[:-1]:
            feature_maps = layer((feature_maps[..., None] * inputs[:, :, None]).flatten(2))
            pooled.append(feature_maps.sum(1))
        # The last layer's feature maps are only summed over dim, so the sum is taken first and they are never built.
        pooled.append(self.filters[-1]((feature_maps.mT @ inputs).flatten(1)))
        return torch.cat(pooled, 1)
