"""Count features of the user's past behavior that need no graph."""

import torch

from hopline.features.affinity import DIRECT_FEATURE_COUNT
from hopline.schema.columns import get_age_column, get_sequence_column
from hopline.schema.tables import HABITS
from hopline.train.encoders.base import Encoder, EncoderInput, EncoderOutput
from hopline.train.encoders.matching import (
    RECENCY_WEIGHT_COUNT,
    compute_recency_weights,
    compute_scaled_logs,
    sum_match_weights,
)
from hopline.train.model_spec import ModelSpec

# These scale the logarithms of the user's event count with the candidate, its recency, and the total event count.
AFFINITY_SCALES = (1.0, 1.0, 0.25)


class RepeatCountEncoder(Encoder):
    """Outputs the length of each history, and how often the candidate occurs in the history and in the affinities."""

    def __init__(self, model_spec: ModelSpec) -> None:
        super().__init__()
        history_types, settings = model_spec.samples.history_types, model_spec.samples.settings
        # Only a history of the candidate's node type can contain the candidate.
        self.repeat_type = settings.candidate if settings.candidate in history_types else None
        self.ignores_tie_order = model_spec.ignores_tie_order
        self.has_affinities = settings.habits
        self.node_columns = [get_sequence_column(node_type) for node_type in history_types]
        self.count_columns = [get_age_column(node_type) for node_type in history_types]
        self.dense_feature_count = len(history_types)
        if self.repeat_type:
            self.dense_feature_count += RECENCY_WEIGHT_COUNT
        if self.has_affinities:
            self.count_columns.append(HABITS)
            self.dense_feature_count += DIRECT_FEATURE_COUNT

    def forward(self, inputs: EncoderInput) -> EncoderOutput:
        batch = inputs.batch
        history_lengths = torch.stack([(batch.nodes[column] > 0).sum(1) for column in self.node_columns], 1)
        dense_features = [batch.expand_to_candidates(torch.log1p(history_lengths))]
        if self.repeat_type:
            history = batch.nodes[get_sequence_column(self.repeat_type)]
            recency_weights = compute_recency_weights(batch, self.repeat_type, self.ignores_tie_order)
            repeat_counts = sum_match_weights(batch.nodes["candidate"], history, recency_weights)
            dense_features.append(torch.log1p(batch.select_candidates(repeat_counts)))
        if self.has_affinities:
            dense_features.append(compute_scaled_logs(batch, HABITS, AFFINITY_SCALES))
        return EncoderOutput(dense_features=dense_features)
