"""Cosines between the pretrained vectors of the candidate and of the request's nodes. They need no training."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from hopline.schema.columns import get_sequence_column
from hopline.schema.keys import NodeType
from hopline.schema.tables import ATTRIBUTE_TABLES
from hopline.train.encoders.base import Encoder, EncoderInput, EncoderOutput
from hopline.train.model_spec import ModelSpec

SOURCE_BY_NODE_TYPE = {node_type: source for source, node_type in ATTRIBUTE_TABLES.items()}


class VectorPair(NamedTuple):
    """A vector of the candidate, and a comparable one of the nodes in `column`. Both are named `<source>.<feature>`."""

    candidate_vector: str
    request_vector: str
    column: str
    is_history: bool


def list_vector_pairs(model_spec: ModelSpec) -> list[VectorPair]:
    """Pair each vector of the candidate with those of the histories, context and user that have its name and size."""
    sample_spec = model_spec.samples
    history_types = {get_sequence_column(node_type): node_type for node_type in sample_spec.history_types}
    node_types: dict[str, NodeType | None] = {**history_types, "context": sample_spec.context, "user_key": "user"}
    candidate_source = SOURCE_BY_NODE_TYPE[sample_spec.settings.candidate]
    pairs = []
    for name, size in sorted(model_spec.get_vector_sizes(candidate_source).items()):
        for column, node_type in node_types.items():
            request_vector = f"{SOURCE_BY_NODE_TYPE[node_type]}.{name}" if node_type else ""
            if model_spec.vector_sizes.get(request_vector) == size:
                pairs.append(VectorPair(f"{candidate_source}.{name}", request_vector, column, column in history_types))
    return pairs


class VectorMatchEncoder(Encoder):
    """Outputs a presence flag and the cosine for each `VectorPair`. For a history, that is the cosine with its mean.

    A history also gives the largest cosine with one of its positions. All are zero if either side has no vector.
    """

    def __init__(self, model_spec: ModelSpec) -> None:
        super().__init__()
        self.pairs = list_vector_pairs(model_spec)
        self.node_columns = [pair.column for pair in self.pairs]
        self.dense_feature_count = sum(3 if pair.is_history else 2 for pair in self.pairs)

    def forward(self, inputs: EncoderInput) -> EncoderOutput:
        batch, vectors = inputs.batch, inputs.batch.attribute_vectors
        dense_features = []
        for pair in self.pairs:
            candidates = torch.embedding(vectors[pair.candidate_vector], batch.nodes["candidate"])
            request_vectors = torch.embedding(vectors[pair.request_vector], batch.nodes[pair.column])
            dense_features.append(batch.select_candidates(_compare_vectors(candidates, request_vectors, pair)))
        return EncoderOutput(dense_features=dense_features)


def _compare_vectors(candidates: Tensor, request_vectors: Tensor, pair: VectorPair) -> Tensor:
    """Compare unit or zero vectors (requests, candidates, size) with (requests, positions, size)."""
    mask = request_vectors.any(2)[:, None]
    is_present = candidates.any(2) & mask.any(2)
    mean_direction = F.normalize(request_vectors.sum(1), dim=1)
    features = [is_present.float(), (candidates @ mean_direction[..., None]).squeeze(2)]
    if pair.is_history:
        features.append((candidates @ request_vectors.mT).masked_fill(~mask, -1).amax(2) * is_present)
    return torch.stack(features, 2)
