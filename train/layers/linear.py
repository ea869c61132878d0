"""The first-order terms of the numeric features. The wide encoder has those of ids and categories."""

import torch
from torch import Tensor, nn

# Adam moves a weight by about the learning rate per step, which suits deep layers but is too slow for so few weights.
OUTPUT_GAIN = 10


class LinearTerms(nn.Module):
    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.zeros(feature_count))
        self.bias = nn.Parameter(torch.zeros(()))
        self.centre = nn.Buffer(torch.zeros(feature_count))  # the feature means of the first training batch

    def forward(self, dense_features: Tensor) -> Tensor:
        """Return the linear logits: (rows, features) to (rows,)."""
        # Without centering, a feature whose values are far from zero would be learned as a second bias.
        if self.training:
            self.centre.copy_(torch.where(self.centre.any(), self.centre, dense_features.detach().mean(0)))
        return OUTPUT_GAIN * ((dense_features - self.centre) @ self.weights + self.bias)
