"""History pooling of the Deep Interest Network (DIN)."""

import torch
from torch import Tensor, nn

from hopline.config.model import ModelSettings
from hopline.train.encoders.pooling import Pooling, PoolingOutput, SequenceBatch

HIDDEN_SIZE = 36


class Din(Pooling):
    """Sums each history with weights from a local activation unit. The weights are not normalized."""

    def __init__(self, sequence_count: int, settings: ModelSettings) -> None:
        super().__init__(sequence_count, settings)
        self.units = nn.ModuleList(ActivationUnit(settings.dim) for _ in range(sequence_count))

    def forward(self, candidates: Tensor, sequences: SequenceBatch) -> PoolingOutput:
        vectors = self.add_age_embeddings(sequences)
        scores = [unit(candidates, history) for unit, history in zip(self.units, vectors.unbind(1), strict=True)]
        weights = torch.stack(scores, 1) * sequences.mask[..., None]
        return PoolingOutput(weights.mT @ vectors, weights)


class ActivationUnit(nn.Module):
    """An MLP that scores a history position from its embedding, the candidate's, and their element-wise product."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.first = nn.Linear(3 * dim, HIDDEN_SIZE)  # the hidden layer
        self.last = nn.Sequential(nn.PReLU(), nn.Linear(HIDDEN_SIZE, 1))  # its activation and the output layer

    def forward(self, candidates: Tensor, history: Tensor) -> Tensor:
        """Score `history` (requests, positions, dim) for each candidate, giving (requests, positions, candidates)."""
        # For a fixed candidate the hidden layer is affine in the position, so one matrix product covers all pairs.
        position_weight, candidate_weight, product_weight = self.first.weight.T.chunk(3)
        # The shape of `slopes` is (requests, dim, candidates, HIDDEN_SIZE).
        slopes = position_weight[:, None] + candidates.mT[..., None] * product_weight[:, None]
        offsets = candidates @ candidate_weight + self.first.bias
        hidden = torch.baddbmm(offsets.flatten(1)[:, None], history, slopes.flatten(2))
        return self.last(hidden.unflatten(2, (-1, HIDDEN_SIZE))).squeeze(3)
