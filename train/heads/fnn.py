"""The FM-supported neural network (FNN): an MLP over embeddings that a factorization machine has pretrained."""

from torch import Tensor

from hopline.config.model import ModelSettings
from hopline.train.heads import FieldHead, Shape
from hopline.train.layers.mlp import build_mlp


class Fnn(FieldHead):
    starts_from = "fm"

    def __init__(self, settings: ModelSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.deep = build_mlp(settings, shape.fields * settings.dim)

    def logits(self, fields: Tensor) -> Tensor:
        return self.deep(fields.flatten(1))
