"""The neural factorization machine (NFM): an MLP over bi-interaction pooling, the sum of all pairwise products."""

from torch import Tensor, nn

from hopline.config.model import ModelSettings
from hopline.train.heads import FieldHead, Shape
from hopline.train.layers.interactions import compute_fm_interaction
from hopline.train.layers.mlp import BatchNorm, build_mlp


class Nfm(FieldHead):
    def __init__(self, settings: ModelSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.norm = BatchNorm(settings.dim) if settings.batch_norm else nn.Identity()
        self.deep = build_mlp(settings, settings.dim)

    def logits(self, fields: Tensor) -> Tensor:
        return self.deep(self.norm(compute_fm_interaction(fields)))
