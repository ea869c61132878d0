"""Deep Crossing: a stack of residual units over the concatenated fields, one for each size in `model.hidden`."""

from torch import Tensor, nn

from hopline.config.model import ModelSettings
from hopline.train.heads import FieldHead, Shape
from hopline.train.layers.mlp import ACTIVATIONS, build_hidden_layers, build_output_layer
from hopline.train.layers.onednn_linear import OneDnnLinear


class DeepCrossing(FieldHead):
    def __init__(self, settings: ModelSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        width = shape.fields * settings.dim
        self.units = nn.ModuleList(
            build_hidden_layers(settings, [width, hidden_size]).append(OneDnnLinear(hidden_size, width))
            for hidden_size in settings.hidden
        )
        self.activation = ACTIVATIONS[settings.activation]()
        self.output = build_output_layer(width)

    def logits(self, fields: Tensor) -> Tensor:
        hidden = fields.flatten(1)
        for unit in self.units:
            hidden = self.activation(hidden + unit(hidden))
        return self.output(hidden)
