"""Item-based collaborative filtering: the candidate's similarity to the items that the user has interacted with."""

import torch

from hopline.features.affinity import IN_EDGE_FEATURE_COUNT, OUT_EDGE_FEATURE_COUNT
from hopline.schema.columns import get_in_edge_affinity_column, get_out_edge_affinity_column
from hopline.train.encoders.base import Encoder, EncoderInput, EncoderOutput
from hopline.train.encoders.request import compute_log_popularity
from hopline.train.model_spec import ModelSpec

STRENGTH_INDEX = 2  # the index of the summed edge strength among a candidate's values in an affinity column


class ItemCfEncoder(Encoder):
    """Outputs the square roots of the summed cosine similarities of the candidate's in-edges and of its out-edges.

    The third output is the candidate's popularity, which ranks the candidates of a user who has no history.
    """

    dense_feature_count = 3

    def __init__(self, model_spec: ModelSpec) -> None:
        super().__init__()
        relation_name = model_spec.relations[0].name
        self.values_per_candidate = {
            get_in_edge_affinity_column(relation_name): IN_EDGE_FEATURE_COUNT,
            get_out_edge_affinity_column(relation_name): OUT_EDGE_FEATURE_COUNT,
        }
        self.node_columns = ["candidate"]
        self.count_columns = [*self.values_per_candidate, "popularity"]

    def forward(self, inputs: EncoderInput) -> EncoderOutput:
        batch = inputs.batch
        strengths = [
            batch.counts[column][:, STRENGTH_INDEX::stride] for column, stride in self.values_per_candidate.items()
        ]
        similarities = batch.select_candidates(torch.stack(strengths, 2)).sqrt()
        return EncoderOutput(dense_features=[similarities, compute_log_popularity(batch)])
