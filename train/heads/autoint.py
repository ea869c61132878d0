"""AutoInt: layers of unscaled multi-head self-attention over the fields, with residual connections."""

from itertools import pairwise

from torch import Tensor, nn

from hopline.config.base import Depth, ListSize
from hopline.config.model import ModelSettings
from hopline.train.heads import FieldHead, Section, Shape
from hopline.train.layers.chunking import apply_in_chunks
from hopline.train.layers.mlp import BatchNorm, Dropout, build_output_layer

PROJECTION_COUNT = 4  # one linear layer computes the queries, keys, values and residuals


class AutoInt(FieldHead):
    class Options(Section):
        layers: Depth = 3
        heads: ListSize = 2
        head_size: ListSize = 16

    def __init__(self, settings: ModelSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        attention_size = self.options.heads * self.options.head_size
        sizes = [settings.dim] + [attention_size] * self.options.layers
        self.norm = BatchNorm(shape.fields * settings.dim) if settings.batch_norm else nn.Identity()
        self.projections = nn.ModuleList(
            nn.Linear(input_size, PROJECTION_COUNT * output_size, bias=False)
            for input_size, output_size in pairwise(sizes)
        )
        self.dropout = Dropout(settings.dropout)
        self.output = build_output_layer(shape.fields * attention_size)

    def logits(self, fields: Tensor) -> Tensor:
        fields = self.norm(fields.flatten(1)).view_as(fields)
        interactions = apply_in_chunks(self._apply_self_attention, fields, self.options.heads * fields.shape[1] ** 2)
        return self.output(self.dropout(interactions))

    def _apply_self_attention(self, fields: Tensor) -> Tensor:
        for projection in self.projections:
            projected = projection(fields).unflatten(2, (PROJECTION_COUNT, self.options.heads, self.options.head_size))
            queries, keys, values, residuals = projected.permute(2, 0, 3, 1, 4).contiguous()
            # A softmax over a short last axis is slow, so the key axis is moved to the front for it.
            weights = (queries @ keys.mT).movedim(3, 0).softmax(0).movedim(0, 3).contiguous()
            fields = (weights @ values + residuals).relu().transpose(1, 2).flatten(2)
        return fields.flatten(1)
