"""LCFFM: a field-aware factorization machine and logarithmic neurons, both over fields that SENet has reweighted.

A field's vector concatenates its ordinary embedding and one latent vector for each field that it interacts with.
"""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from hopline.config.base import LayerSize
from hopline.config.model import ModelSettings
from hopline.train.heads import FieldHead, Section, Shape
from hopline.train.layers.interactions import compute_ffm_interaction
from hopline.train.layers.logarithmic import Logarithmic
from hopline.train.layers.mlp import build_mlp
from hopline.train.layers.senet import SENet


class Lcffm(FieldHead):
    class Options(Section):
        neurons: LayerSize = 64
        reduction: PositiveInt = 3

    @staticmethod
    def vector_size(settings: ModelSettings, shape: Shape) -> int:
        return (1 + shape.fields) * settings.dim

    def __init__(self, settings: ModelSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.squeeze = SENet(shape.fields, self.options.reduction)
        self.neurons = Logarithmic(shape.fields, self.options.neurons)
        self.deep = build_mlp(settings, self.options.neurons * settings.dim)
        self.low = nn.Parameter(torch.ones(()))  # the weight of the low-order (FFM) branch
        self.high = nn.Parameter(torch.ones(()))  # the weight of the high-order (logarithmic) branch

    def logits(self, fields: Tensor) -> Tensor:
        field_count = fields.shape[1]
        embeddings, factors = fields.unflatten(2, (1 + field_count, -1)).split([1, field_count], 2)
        field_weights = self.squeeze(embeddings.squeeze(2))
        high_order = self.deep(self.neurons(embeddings.squeeze(2) * field_weights))
        low_order = compute_ffm_interaction(factors * field_weights[..., None])
        return self.low * low_order + self.high * high_order
