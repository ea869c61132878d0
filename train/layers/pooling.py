"""Attention pooling, as in AFM: the sum of vectors h, weighted by softmax(w · ReLU(W h))."""

from torch import Tensor, nn


class AttentionPooling(nn.Module):
    def __init__(self, dim: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        self.hidden = nn.Linear(dim, hidden_size, bias)  # W
        self.score = nn.Linear(hidden_size, 1, bias=False)  # w

    def forward(self, vectors: Tensor) -> Tensor:
        """Pool over the first axis: (vectors, rows, dim) to (rows, dim)."""
        return (self.score(self.hidden(vectors).relu()).softmax(0) * vectors).sum(0)
