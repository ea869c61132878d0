"""The head `lightgbm`, whose logit comes from the trees of `model.trees` alone."""

from torch import Tensor

from hopline.config.model import ModelSettings
from hopline.train.heads import Head, Shape


class TreesOnly(Head):
    """Has no parameters and adds nothing to the trees' logit. Its network only computes the trees' inputs."""

    @staticmethod
    def vector_size(settings: ModelSettings, shape: Shape) -> int:
        """Return the smallest size, because the embeddings are neither trained nor read."""
        return 1

    def forward(self, vectors: Tensor, numbers: Tensor) -> Tensor:
        return numbers.new_zeros(len(numbers))
