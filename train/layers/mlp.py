"""The multi-layer perceptron (MLP), with the activation, batch normalization and dropout of the model settings."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hopline.config.model import Activation, ModelSettings
from hopline.train.layers.onednn_linear import OneDnnLinear

ACTIVATIONS: dict[Activation, Callable[[], nn.Module]] = {
    "relu": partial(nn.ReLU, inplace=True),
    "prelu": nn.PReLU,
    "gelu": nn.GELU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
}


class BatchNorm(nn.BatchNorm1d):
    """Batch normalization that uses the running statistics for a batch of one row, which has no variance."""

    def forward(self, input: Tensor) -> Tensor:
        if len(input) > 1:
            return super().forward(input)
        return F.batch_norm(input, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)


class Dropout(nn.Dropout):
    """Dropout that thresholds uniform samples on a CPU, which is three times as fast as Bernoulli sampling."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p and input.is_cpu):
            return super().forward(input)
        return input * torch.rand(input.shape).ge_(self.p).div_(1 - self.p).to(input.dtype)


def build_hidden_layers(settings: ModelSettings, widths: Sequence[int]) -> nn.Sequential:
    """Build hidden layers that map (rows, widths[0]) to (rows, widths[-1]) through each of `widths`."""
    layers = nn.Sequential()
    for input_size, output_size in pairwise(widths):
        layers.append(OneDnnLinear(input_size, output_size))
        if settings.batch_norm:
            layers.append(BatchNorm(output_size))
        layers.extend([ACTIVATIONS[settings.activation](), Dropout(settings.dropout)])
    return layers


def build_mlp(settings: ModelSettings, input_size: int) -> nn.Sequential:
    """Build an MLP that maps (rows, input_size) to (rows,) through the layers of `settings.hidden`."""
    widths = [input_size, *settings.hidden]
    return build_hidden_layers(settings, widths).extend(build_output_layer(widths[-1]))


def build_output_layer(input_size: int) -> nn.Sequential:
    """Build a linear layer that maps (rows, input_size) to (rows,)."""
    return nn.Sequential(nn.Linear(input_size, 1), nn.Flatten(0))
