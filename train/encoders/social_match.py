"""Graph match over user relations."""

from hopline.schema.columns import get_social_column
from hopline.train.encoders.base import Encoder, EncoderInput, EncoderOutput
from hopline.train.encoders.matching import (
    RANK_WEIGHT_COUNT,
    compute_rank_weights,
    compute_scaled_logs,
    sum_match_weights,
)
from hopline.train.model_spec import ModelSpec

SOCIAL_SCALES = (1.0, 2.0, 4.0, 0.5)  # for the logarithms of the features that hopline.features.social computes


class SocialMatchEncoder(Encoder):
    """Outputs whether the candidate is in the user's neighbor lists, and how many neighboring users list it."""

    needs_embeddings = False

    def __init__(self, model_spec: ModelSpec) -> None:
        super().__init__()
        sample_spec, relations = model_spec.samples, model_spec.relations
        self.node_columns = [
            relation.name for relation in sample_spec.user_candidate_relations if relation in relations
        ]
        self.count_columns = [
            get_social_column(relation.name) for relation in sample_spec.social_relations if relation in relations
        ]
        list_match_count = RANK_WEIGHT_COUNT * len(self.node_columns)
        self.dense_feature_count = list_match_count + len(SOCIAL_SCALES) * len(self.count_columns)

    def forward(self, inputs: EncoderInput) -> EncoderOutput:
        batch = inputs.batch
        dense_features = []
        for column in self.node_columns:
            neighbors = batch.nodes[column]
            rank_weights = compute_rank_weights(neighbors.shape[1], neighbors.device).repeat(len(neighbors), 1, 1)
            matches = sum_match_weights(batch.nodes["candidate"], neighbors, rank_weights)
            dense_features.append(batch.select_candidates(matches))
        dense_features += [compute_scaled_logs(batch, column, SOCIAL_SCALES) for column in self.count_columns]
        return EncoderOutput(dense_features=dense_features)
