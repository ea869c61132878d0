"""Node statistics from the graph of each row's day: degree, group size and PageRank."""

import torch

from hopline.train.encoders.base import Encoder, EncoderInput, EncoderOutput
from hopline.train.model_spec import ModelSpec

STATISTIC_SCALE = 0.5


class NodeStatisticsEncoder(Encoder):
    """Outputs the scaled logarithm of each statistic of the user and of the candidate."""

    def __init__(self, model_spec: ModelSpec) -> None:
        super().__init__()
        statistic_columns = model_spec.serving_sample_spec.get_statistic_columns()
        self.node_column_by_statistic = {column: node_column for column, (_, node_column) in statistic_columns.items()}
        self.count_columns = list(statistic_columns)
        self.dense_feature_count = len(statistic_columns)

    def forward(self, inputs: EncoderInput) -> EncoderOutput:
        batch = inputs.batch
        dense_features = []
        for column, node_column in self.node_column_by_statistic.items():
            logs = torch.log1p(batch.counts[column]) * STATISTIC_SCALE
            if node_column == "candidate":
                dense_features.append(batch.select_candidates(logs[..., None]))
            else:
                dense_features.append(batch.expand_to_candidates(logs))
        return EncoderOutput(dense_features=dense_features)
