"""The adaptive factorization network (AFN): an MLP over logarithmic neurons, which learn crosses of any order."""

from torch import Tensor

from hopline.config.base import LayerSize
from hopline.config.model import ModelSettings
from hopline.train.heads import FieldHead, Section, Shape
from hopline.train.layers.logarithmic import Logarithmic
from hopline.train.layers.mlp import build_mlp


class Afn(FieldHead):
    class Options(Section):
        neurons: LayerSize = 64

    def __init__(self, settings: ModelSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.neurons = Logarithmic(shape.fields, self.options.neurons)
        self.deep = build_mlp(settings, self.options.neurons * settings.dim)

    def logits(self, fields: Tensor) -> Tensor:
        return self.deep(self.neurons(fields))
