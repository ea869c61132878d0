"""The field-aware factorization machine (FFM).

A field's embedding concatenates one latent vector for each field that it interacts with.
"""

from torch import Tensor

from hopline.config.model import ModelSettings
from hopline.train.heads import FieldHead, Shape
from hopline.train.layers.interactions import compute_ffm_interaction


class Ffm(FieldHead):
    @staticmethod
    def vector_size(settings: ModelSettings, shape: Shape) -> int:
        return shape.fields * settings.dim

    def logits(self, fields: Tensor) -> Tensor:
        return compute_ffm_interaction(fields.unflatten(2, (fields.shape[1], -1)))
