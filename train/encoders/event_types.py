"""Counts, for each event type, of the history positions and of their matches with the candidate."""

import torch
from torch import Tensor

from hopline.schema.columns import get_age_column, get_event_type_column, get_sequence_column
from hopline.schema.keys import NodeType
from hopline.train.encoders.base import Encoder, EncoderInput, EncoderOutput
from hopline.train.encoders.matching import RECENCY_WEIGHT_COUNT, compute_recency_weights, sum_match_weights
from hopline.train.features.batch import Batch
from hopline.train.model_spec import ModelSpec


class EventTypeEncoder(Encoder):
    """Outputs the logarithms of three groups of counts, each with one count per listed type and recency weight.

    They count the positions of each history, the positions that hold the candidate, and, with graph match, the
    positions that have the candidate as a neighbor in each relation.
    """

    needs_embeddings = False

    def __init__(self, model_spec: ModelSpec) -> None:
        super().__init__()
        sample_spec = model_spec.samples
        assert sample_spec.event_types
        self.code_count, self.history_types = sample_spec.event_types.code_count, sample_spec.history_types
        # For each column that the candidate is matched against, the history that the column is aligned with.
        self.match_columns: dict[str, NodeType] = {
            get_sequence_column(node_type): node_type
            for node_type in self.history_types
            if node_type == sample_spec.settings.candidate
        }
        for relation in sample_spec.in_edge_relations:
            if model_spec.model.graph_match and relation in model_spec.relations:
                self.match_columns[relation.name] = relation.src
        self.node_columns = [*map(get_sequence_column, self.history_types), *self.match_columns]
        self.count_columns = [*map(get_age_column, self.history_types), *map(get_event_type_column, self.history_types)]
        block_count = len(self.history_types) + len(self.match_columns)
        self.dense_feature_count = block_count * (self.code_count - 1) * RECENCY_WEIGHT_COUNT

    def forward(self, inputs: EncoderInput) -> EncoderOutput:
        batch = inputs.batch
        weights = {node_type: self._compute_position_weights(batch, node_type) for node_type in self.history_types}
        counts = [batch.expand_to_candidates(history_weights.sum(1)) for history_weights in weights.values()]
        for column, node_type in self.match_columns.items():
            targets = batch.nodes[column]
            target_weights = weights[node_type].repeat_interleave(targets.shape[1] // weights[node_type].shape[1], 1)
            counts.append(batch.select_candidates(sum_match_weights(batch.nodes["candidate"], targets, target_weights)))
        return EncoderOutput(dense_features=[torch.log1p(torch.cat(counts, 1))])

    def _compute_position_weights(self, batch: Batch, node_type: NodeType) -> Tensor:
        """Return (requests, positions, listed types · RECENCY_WEIGHT_COUNT) weights, which are 0 for other types."""
        codes = batch.counts[get_event_type_column(node_type)] * (batch.nodes[get_sequence_column(node_type)] > 0)
        has_type = codes[..., None] == torch.arange(1, self.code_count, device=codes.device)
        recency_weights = compute_recency_weights(batch, node_type, ignores_tie_order=True)
        return (has_type[..., None] * recency_weights[:, :, None]).flatten(2)
