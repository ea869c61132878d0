"""The last stage of a model: a linear function of the logits of its network and its trees."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from hopline.train.model.trees import Trees


@dataclass(frozen=True)
class Blend:
    """The trees, and the coefficients that blend and calibrate the logits. The default is the network alone."""

    network_weight: float = 1.0
    trees_weight: float = 0.0
    bias: float = 0.0
    trees: "Trees | None" = None

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "Blend":
        """Invert `to_tensors`. Formats 1 to 6 have no tensors, which gives the default."""
        if not tensors:
            return cls()
        network_weight, trees_weight, bias = tensors["coefficients"].tolist()
        if "booster" not in tensors:
            return cls(network_weight, trees_weight, bias)
        from hopline.train.model.trees import Trees  # deferred, because only a model with trees requires LightGBM

        return cls(network_weight, trees_weight, bias, Trees.from_tensors(tensors))

    def to_tensors(self) -> dict[str, Tensor]:
        coefficients = torch.tensor([self.network_weight, self.trees_weight, self.bias], dtype=torch.float64)
        return {"coefficients": coefficients} | (self.trees.to_tensors() if self.trees else {})
