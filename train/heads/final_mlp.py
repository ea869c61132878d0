"""FinalMLP: two MLP streams, each with its own feature selection gate, combined by multi-head bilinear fusion."""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor, nn

from hopline.config.base import LayerSize, ListSize
from hopline.config.model import ModelSettings
from hopline.errors import InputError, format_suggestion
from hopline.train.heads import FieldHead, Section, Shape
from hopline.train.layers.mlp import build_hidden_layers
from hopline.train.layers.onednn_linear import OneDnnLinear


class FeatureGate(nn.Module):
    """Scales each input by a factor between 0 and 2, computed from the named fields or else from a learned vector."""

    def __init__(self, shape: Shape, dim: int, field_names: Sequence[str], hidden_size: int) -> None:
        super().__init__()
        for name in field_names:
            if name not in shape.names:
                raise InputError(
                    f"model.options: the gate input '{name}' is not a field; {format_suggestion(name, shape.names)}"
                )
        self.field_indices = [shape.names[name] for name in field_names]
        self.constant = None if field_names else nn.Parameter(torch.zeros(1, dim))  # the input if no field is named
        input_size = max(len(field_names), 1) * dim
        self.layers = nn.Sequential(
            OneDnnLinear(input_size, hidden_size), nn.ReLU(), OneDnnLinear(hidden_size, shape.fields * dim)
        )

    def forward(self, fields: Tensor) -> Tensor:
        gate_input = fields[:, self.field_indices].flatten(1) if self.field_indices else self.constant
        return fields.flatten(1) * 2 * self.layers(gate_input).sigmoid()


class FinalMlp(FieldHead):
    class Options(Section):
        second_hidden: list[LayerSize] = Field(default=[128], min_length=1)
        first_gate: list[str] = []
        second_gate: list[str] = []
        gate_size: LayerSize = 64
        heads: ListSize = 1

    def __init__(self, settings: ModelSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        options = self.options
        input_size = shape.fields * settings.dim
        first_widths = [input_size, *settings.hidden]
        second_widths = [input_size, *options.second_hidden]
        first_size, second_size = first_widths[-1], second_widths[-1]
        if first_size % options.heads or second_size % options.heads:
            raise InputError(
                f"model.options.heads ({options.heads}) must divide both last layers, "
                f"which have {first_size} and {second_size} units"
            )
        self.streams = nn.ModuleList()
        for gate_fields, widths in ((options.first_gate, first_widths), (options.second_gate, second_widths)):
            gate = FeatureGate(shape, settings.dim, gate_fields, options.gate_size)
            self.streams.append(nn.Sequential(gate, build_hidden_layers(settings, widths)))
        self.linear = nn.Linear(first_size + second_size, 1)
        forms = torch.randn(options.heads, first_size // options.heads, second_size // options.heads)
        self.forms = nn.Parameter(forms * forms.numel() ** -0.5)  # the bilinear matrix of each fusion head

    def logits(self, fields: Tensor) -> Tensor:
        outputs = [mlp(fields) for mlp in self.streams]
        # Each output is split among the fusion heads: (heads, rows, size / heads).
        left, right = (output.unflatten(1, (len(self.forms), -1)).transpose(0, 1) for output in outputs)
        return self.linear(torch.cat(outputs, 1)).squeeze(1) + (left @ self.forms * right).sum((0, 2))
