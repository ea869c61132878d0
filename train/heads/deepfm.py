"""DeepFM: the sum of a factorization machine and an MLP that share their embeddings."""

from torch import Tensor

from hopline.config.model import ModelSettings
from hopline.train.heads import FieldHead, Shape
from hopline.train.layers.interactions import compute_fm_interaction
from hopline.train.layers.mlp import build_mlp


class DeepFm(FieldHead):
    def __init__(self, settings: ModelSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.deep = build_mlp(settings, shape.fields * settings.dim)

    def logits(self, fields: Tensor) -> Tensor:
        return compute_fm_interaction(fields).sum(1) + self.deep(fields.flatten(1))
