"""AFN's logarithmic transformation layer. Each neuron is a product of the fields, each raised to a learned power."""

import torch
from torch import Tensor, nn

from hopline.train.layers.mlp import BatchNorm

MIN_MAGNITUDE = 1e-5  # keeps the logarithm finite
MAX_EXPONENT = 20  # prevents overflow on an outlier, or on a row that is far from the batch norm statistics


class Logarithmic(nn.Module):
    def __init__(self, field_count: int, neuron_count: int) -> None:
        super().__init__()
        self.powers = nn.Linear(field_count, neuron_count, bias=False)
        self.after_log = BatchNorm(field_count)
        self.after_exp = BatchNorm(neuron_count)

    def forward(self, fields: Tensor) -> Tensor:
        """Return the neurons' outputs: (rows, fields, dim) to (rows, dim · neurons)."""
        with torch.autocast(fields.device.type, enabled=False):  # bfloat16 is too imprecise for an exponent
            logs = fields.to(self.powers.weight.dtype).mT.flatten(0, 1).abs().clamp(min=MIN_MAGNITUDE).log()
            products = self.powers(self.after_log(logs)).clamp(max=MAX_EXPONENT).exp()
            return self.after_exp(products).view(len(fields), fields.shape[2] * self.powers.out_features)
