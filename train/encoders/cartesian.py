"""The Cartesian product encoder, which is the baseline for co-action."""

import torch
from torch import Tensor

from hopline.schema.columns import get_sequence_column
from hopline.schema.keys import KEY_MULTIPLIER, PADDING, combine_keys
from hopline.train.encoders.base import Encoder, EncoderInput, EncoderOutput
from hopline.train.encoders.crosses import gather_attribute_rows, list_attribute_crosses
from hopline.train.layers.embedding import create_zero_embedding, sum_embeddings
from hopline.train.model_spec import ModelSpec


class CartesianEncoder(Encoder):
    """Hashes pairs of a user-side value and a value of the candidate to embeddings.

    It outputs their sum for each history's ids with the candidate's id, and then for each `AttributeCross`.
    """

    def __init__(self, model_spec: ModelSpec, dim: int) -> None:
        super().__init__()
        self.history_columns = [get_sequence_column(node_type) for node_type in model_spec.samples.history_types]
        self.attribute_crosses = list_attribute_crosses(model_spec)
        self.node_columns = [*self.history_columns, *(cross.column for cross in self.attribute_crosses)]
        self.embedding_count = len(self.node_columns)
        self.pairs = create_zero_embedding(model_spec.model.cartesian_buckets, dim)  # one row for each hash bucket

    def forward(self, inputs: EncoderInput) -> EncoderOutput:
        batch = inputs.batch
        candidate_keys = batch.keys[batch.nodes["candidate"]][..., None]
        operands = [(batch.keys[batch.nodes[column]], candidate_keys) for column in self.history_columns]
        # An attribute value is identified by its embedding row, so the rare values of a feature share their crosses.
        for cross in self.attribute_crosses:
            candidate_values = [gather_attribute_rows(batch, "candidate", slots) for slots in cross.candidate_slots]
            if cross.is_user:
                candidate_values.append(candidate_keys)
            request_values = gather_attribute_rows(batch, cross.column, cross.slots).flatten(1)
            operands.append((request_values, torch.cat(candidate_values, 2)))
        embeddings = [
            self._sum_pairs(request_values[batch.request_indices], values.flatten(0, 1)[batch.candidate_indices])
            for request_values, values in operands
        ]
        return EncoderOutput(embeddings)

    def _sum_pairs(self, request_values: Tensor, candidate_values: Tensor) -> Tensor:
        """Sum the embeddings of all pairs from (rows, m) and (rows, n) that have no padding, giving (rows, 1, dim)."""
        first, second = request_values[:, :, None], candidate_values[:, None]
        buckets = (combine_keys(first, second) * KEY_MULTIPLIER >> 32) % len(self.pairs.weight)
        mask = (first != PADDING) & (second != PADDING)
        return sum_embeddings(self.pairs, buckets.flatten(1), mask.flatten(1))[:, None]
