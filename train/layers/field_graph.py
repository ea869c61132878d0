"""The gated graph neural network of Fi-GNN and FF-GNN, over a complete graph of the fields without self-loops.

Node tensors have shape (fields, rows, dim), so that each node's rows are contiguous. The rows axis may have size 1 for
a tensor that all rows share, which is then computed once.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class FieldGraph(nn.Module):
    def __init__(self, field_count: int, dim: int, step_count: int) -> None:
        super().__init__()
        self.step_count = step_count
        self.attention = nn.Linear(dim, 2, bias=False)  # the sender's half and the receiver's half of w
        self.outward = nn.Parameter(torch.randn(field_count, dim, dim) * dim**-0.5)  # W_out of each field
        self.inward = nn.Parameter(torch.randn(field_count, dim, dim) * dim**-0.5)  # W_in of each field
        self.update = nn.GRUCell(dim, dim)
        self_loop_mask = torch.zeros(field_count, field_count).fill_diagonal_(-torch.inf)
        self.self_loop_mask = nn.Buffer(self_loop_mask, persistent=False)

    def compute_adjacency(self, nodes: Tensor) -> Tensor:
        """Return the edge weights (rows, receiver i, sender j): the softmax over j ≠ i of LeakyReLU(w · [eⱼ ‖ eᵢ])."""
        # The dot product is the sum of one scalar for the sender and one for the receiver.
        sender_scores, receiver_scores = self.attention(nodes).movedim(2, 0).contiguous()
        scores = F.leaky_relu(sender_scores + receiver_scores[:, None]) + self.self_loop_mask[..., None]
        return scores.softmax(1).movedim(2, 0).contiguous()

    def forward(self, initial_states: Tensor, guides: Tensor) -> Tensor:
        """Return the node states after message passing over edges whose weights are computed from `guides`."""
        adjacency = self.compute_adjacency(guides)
        states = initial_states
        for _ in range(self.step_count):
            messages = _aggregate_messages(adjacency, states @ self.outward) @ self.inward
            states = self.update(messages.flatten(0, 1), states.expand_as(messages).flatten(0, 1))
            states = states.view_as(messages) + initial_states
        return states


def _aggregate_messages(adjacency: Tensor, messages: Tensor) -> Tensor:
    """Return each receiver's weighted sum of `messages`. If all rows share either argument, one product suffices."""
    if len(adjacency) == 1:
        return (adjacency[0] @ messages.flatten(1)).view_as(messages)
    if messages.shape[1] == 1:
        return adjacency.transpose(0, 1) @ messages[:, 0]
    return (adjacency @ messages.transpose(0, 1).contiguous()).transpose(0, 1).contiguous()
