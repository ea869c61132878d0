"""Label encoding of ids and categories, for a head that splits on them, such as `gbdt_lr`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hopline.train.encoders.base import Encoder, EncoderInput, EncoderOutput
from hopline.train.encoders.request import list_request_columns
from hopline.train.features.batch import Batch
from hopline.train.model_spec import ModelSpec


class CategoryCodeEncoder(Encoder):
    """Outputs the vocabulary index of each id, categorical attribute and categorical row feature as a dense feature."""

    def __init__(self, model_spec: ModelSpec) -> None:
        super().__init__()
        self.node_columns = list_request_columns(model_spec)
        node_count = 1 + len(self.node_columns)  # the candidate and the request's nodes
        attribute_slot_count = sum(sum(model_spec.features[source].values()) for source in model_spec.attributes)
        feature_slot_count = model_spec.encodings.fallback_keys.shape[1]
        self.dense_feature_count = node_count * (1 + attribute_slot_count) + feature_slot_count

    def forward(self, inputs: EncoderInput) -> EncoderOutput:
        batch = inputs.batch
        codes = torch.cat([gather_vocabulary_rows(batch, self.node_columns), batch.feature_rows[batch.features]], 1)
        return EncoderOutput(dense_features=[codes.float()])


def gather_vocabulary_rows(batch: Batch, request_columns: Sequence[str]) -> Tensor:
    """Return each candidate's embedding rows: its id, the ids in `request_columns`, then those nodes' attributes."""
    candidate_nodes = batch.nodes["candidate"].flatten()[batch.candidate_indices]
    request_nodes = [batch.nodes[column][batch.request_indices, 0] for column in request_columns]
    node_indices = torch.stack([candidate_nodes, *request_nodes], 1)
    return torch.cat([batch.node_rows[node_indices], batch.attribute_rows[node_indices].flatten(1)], 1)
