"""The encoder interface. Encoders convert a batch to embeddings and dense features, which any head can read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from torch import Tensor, nn

from hopline.train.features.batch import Batch
from hopline.train.layers.embedding import Embeddings

# Attention weights for reports, keyed by (what the last axis indexes, name). The name is that of a relation or a
# sequence. For the "sequence" axis, it is the tuple of the names of the sequences along that axis.
AttentionWeights = dict[tuple[Literal["rank", "position", "sequence"], str | tuple[str, ...]], Tensor]


@dataclass(frozen=True)
class EncoderInput:
    batch: Batch
    embeddings: Embeddings
    nodes: Tensor  # (nodes, dim) the embeddings that the indices in `batch.nodes` refer to
    candidates: Tensor  # (requests, candidates, dim)
    attention: AttentionWeights | None = None  # if set, encoders record their attention weights in it


@dataclass(frozen=True)
class EncoderOutput:
    """An encoder's output, with one row for each non-padding candidate."""

    embeddings: list[Tensor] = field(default_factory=list)  # blocks of shape (rows, fields, dim)
    dense_features: list[Tensor] = field(default_factory=list)  # blocks of shape (rows, features)
    logits: Tensor | float = 0.0  # (rows,) added to the head's logits
    loss: Tensor | float = 0.0  # an auxiliary loss that training adds to the log loss


class Encoder(nn.Module):
    """The base class of encoders. Its attributes declare the columns that an encoder reads and its output sizes."""

    node_columns: Sequence[str] = ()  # read from `batch.nodes`
    count_columns: Sequence[str] = ()  # read from `batch.counts`
    needs_embeddings = True  # false if the encoder only compares the nodes in `node_columns`
    embedding_count = 0
    dense_feature_count = 0
    field_names: Sequence[str] = ()  # the names of the leading embeddings, which a head's options can refer to

    @property
    def dense_feature_groups(self) -> list[int]:
        """The group index of each dense feature. A `FieldHead` projects each group into one field."""
        return [0] * self.dense_feature_count

    def forward(self, inputs: EncoderInput) -> EncoderOutput:
        raise NotImplementedError


def masked_softmax(scores: Tensor, mask: Tensor, dim: int) -> Tensor:
    """Return the softmax of `scores` over the entries where `mask` is true. All other weights are zero."""
    # With -inf, an empty list would give NaN. With a finite penalty, the multiplication by `mask` makes it zero.
    return (scores + ~mask * -1e9).softmax(dim) * mask
