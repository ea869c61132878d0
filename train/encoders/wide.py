"""The wide component of Wide & Deep: a linear model of the sparse features, which is added to the head's logit."""

import torch

from hopline.train.encoders.base import Encoder, EncoderInput, EncoderOutput
from hopline.train.encoders.cartesian import CartesianEncoder
from hopline.train.encoders.codes import gather_vocabulary_rows
from hopline.train.encoders.crosses import list_attribute_crosses
from hopline.train.encoders.request import list_request_columns
from hopline.train.features.vocabulary import PADDING_ROW
from hopline.train.gather import gather_sum
from hopline.train.layers.embedding import create_zero_embedding
from hopline.train.model_spec import ModelSpec


class WideEncoder(Encoder):
    """Sums one weight per id and category and, with `wide: crosses`, one per pair of a `CartesianEncoder`."""

    def __init__(self, model_spec: ModelSpec, vocabulary_size: int) -> None:
        super().__init__()
        self.request_columns = list_request_columns(model_spec)
        self.weights = create_zero_embedding(vocabulary_size, 1)
        has_pairs = model_spec.samples.history_types or list_attribute_crosses(model_spec)
        has_crosses = model_spec.model.wide == "crosses" and has_pairs
        self.crosses = CartesianEncoder(model_spec, dim=1) if has_crosses else None
        self.node_columns = [*self.request_columns, *(self.crosses.node_columns if self.crosses else ())]
        # This constant keeps the sum of the crosses over a long history from dominating the other terms.
        self.cross_scale = model_spec.samples.settings.history**-0.5

    def forward(self, inputs: EncoderInput) -> EncoderOutput:
        batch = inputs.batch
        node_rows = gather_vocabulary_rows(batch, self.request_columns)
        # Nodes and features share one lookup, because adding two sparse gradients costs more than all the rest.
        rows = torch.cat([node_rows.flatten(), batch.feature_rows])
        weights = self.weights(rows) * (rows != PADDING_ROW)[:, None]
        node_weights, feature_weights = weights.split([node_rows.numel(), len(batch.feature_rows)])
        logits = node_weights.unflatten(0, node_rows.shape).sum(1)
        if batch.features.shape[1]:
            logits = logits + gather_sum(feature_weights, batch.features)
        if self.crosses:
            logits = logits + self.cross_scale * torch.cat(self.crosses(inputs).embeddings, 1).sum(1)
        return EncoderOutput(logits=logits.squeeze(1))
