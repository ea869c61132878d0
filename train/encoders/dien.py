"""History pooling of the Deep Interest Evolution Network (DIEN)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hopline.config.model import ModelSettings
from hopline.train.encoders.pooling import Pooling, PoolingOutput, SequenceBatch, compute_target_attention


class Dien(Pooling):
    """A GRU extracts interests from a history. An AUGRU evolves them, gated by the candidate's attention to each."""

    def __init__(self, sequence_count: int, settings: ModelSettings) -> None:
        super().__init__(sequence_count, settings)
        self.auxiliary_loss_weight = settings.auxiliary_loss
        self.extract = Augru(sequence_count, settings.dim)  # the interest extractor layer
        self.evolve = Augru(sequence_count, settings.dim)  # the interest evolving layer
        self.bilinear = nn.Parameter(torch.eye(settings.dim).repeat(sequence_count, 1, 1))  # the attention matrices

    def forward(self, candidates: Tensor, sequences: SequenceBatch) -> PoolingOutput:
        interests = torch.cat(self.extract(self.add_age_embeddings(sequences), sequences.mask[..., None].float()), 2)
        weights = compute_target_attention(candidates, interests @ self.bilinear, sequences.mask)
        loss = self.auxiliary_loss_weight * compute_auxiliary_loss(interests, sequences) if self.training else 0.0
        final_states = self.evolve(interests, weights)[0]
        return PoolingOutput(final_states, weights, loss)


class Augru(nn.Module):
    """A GRU with an attentional update gate (AUGRU), with separate parameters for each sequence.

    A weight scales the update gate at each position: 1 gives an ordinary GRU step, and 0 leaves the state unchanged.
    """

    def __init__(self, sequence_count: int, dim: int) -> None:
        super().__init__()

        def create_parameter(input_size: int) -> nn.Parameter:
            # The last axis concatenates the update gate, the reset gate and the new state.
            return nn.Parameter(torch.empty(sequence_count, input_size, 3 * dim).uniform_(-(dim**-0.5), dim**-0.5))

        self.of_input = create_parameter(dim)  # the input-to-hidden weights
        self.of_state = create_parameter(dim)  # the hidden-to-hidden weights
        self.bias = create_parameter(1)

    def forward(self, inputs: Tensor, weights: Tensor) -> list[Tensor]:
        """Run from the oldest position to the newest, and return the state at each position, newest first.

        `inputs` is (requests, sequences, positions, dim) and `weights` is (requests, sequences, positions, candidates),
        both newest first. Each state is (requests, sequences, candidates, dim).
        """
        request_count, sequence_count, _, dim = inputs.shape
        candidate_count = weights.shape[3]
        # The loop works on (sequences, dim, candidates, requests). With the sequences first, a step is one batched
        # matrix product, and with the candidates and requests last, each gate is a contiguous block of memory.
        input_gates = (inputs @ self.of_input + self.bias).permute(2, 1, 3, 0)[..., None, :].contiguous()
        steps = list(zip(input_gates, weights.permute(2, 1, 3, 0).contiguous(), strict=True))
        state = inputs.new_zeros(sequence_count, dim, candidate_count, request_count)
        states = []
        for step_gates, step_weights in reversed(steps):
            input_update, input_reset, input_new = step_gates.chunk(3, 1)
            state_gates = (self.of_state.mT @ state.flatten(2)).view(sequence_count, -1, candidate_count, request_count)
            state_update, state_reset, state_new = state_gates.chunk(3, 1)
            new_state = torch.tanh(torch.addcmul(input_new, torch.sigmoid(input_reset + state_reset), state_new))
            state = torch.lerp(state, new_state, step_weights[:, None] * torch.sigmoid(input_update + state_update))
            states.append(state.permute(3, 0, 2, 1))
        return states[::-1]


def compute_auxiliary_loss(interests: Tensor, sequences: SequenceBatch) -> Tensor:
    """Return the mean log loss of each interest state at distinguishing the next node from a negative sample.

    The negative is the node at the same position in the previous request of the batch.
    """
    positives = sequences.vectors[:, :, :-1]
    negatives = positives.roll(1, 0)
    positive_logits = (interests[:, :, 1:] * positives).sum(3)
    negative_logits = (interests[:, :, 1:] * negatives).sum(3)
    mask = sequences.mask[:, :, 1:] & sequences.mask[:, :, :-1].roll(1, 0)
    return ((F.softplus(-positive_logits) + F.softplus(negative_logits)) * mask).sum() / mask.sum().clamp(min=1)
