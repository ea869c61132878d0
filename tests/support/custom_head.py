import torch
from torch import nn

from hopline.train.heads import FieldHead, Section


class Bilinear(FieldHead):
    """A low-rank form over all the fields, side by side."""

    class Options(Section):
        rank: int = 8

    def __init__(self, settings, shape):
        super().__init__(settings, shape)
        width = shape.fields * settings.dim
        self.left, self.right = nn.Linear(width, self.options.rank), nn.Linear(width, self.options.rank)

    def logits(self, fields: torch.Tensor) -> torch.Tensor:  # (rows, fields, dim) to (rows,)
        flat = fields.flatten(1)
        return (self.left(flat) * self.right(flat)).sum(1)
