"""The encoder of the candidate and of the nodes that identify its request."""

import torch
from torch import Tensor

from hopline.train.encoders.base import Encoder, EncoderInput, EncoderOutput
from hopline.train.features.batch import Batch
from hopline.train.gather import gather_rows
from hopline.train.model_spec import ModelSpec

POPULARITY_SCALE = 0.25  # brings the logarithm of a count close to 1


class RequestEncoder(Encoder):
    """Outputs the embeddings of the candidate, the context and the user, and the candidate's log popularity."""

    count_columns = ("popularity",)
    dense_feature_count = 1

    def __init__(self, model_spec: ModelSpec) -> None:
        super().__init__()
        self.request_columns = list_request_columns(model_spec)
        self.node_columns = ["candidate", *self.request_columns]
        self.field_names = [column.removesuffix("_key") for column in self.node_columns]
        self.embedding_count = len(self.node_columns)

    def forward(self, inputs: EncoderInput) -> EncoderOutput:
        batch = inputs.batch
        embeddings = [batch.select_candidates(inputs.candidates)[:, None]]
        for column in self.request_columns:
            embeddings.append(batch.expand_to_candidates(gather_rows(inputs.nodes, batch.nodes[column])))
        return EncoderOutput(embeddings, [compute_log_popularity(batch)])


def list_request_columns(model_spec: ModelSpec) -> list[str]:
    """List the columns of the embedded nodes that all candidates of a request share."""
    columns = []
    if model_spec.samples.context:
        columns.append("context")
    if model_spec.embeds_user:
        columns.append("user_key")
    return columns


def compute_log_popularity(batch: Batch) -> Tensor:
    """Return the scaled logarithm of each candidate's popularity, with shape (rows, 1)."""
    return torch.log1p(batch.select_candidates(batch.counts["popularity"][..., None])) * POPULARITY_SCALE
