"""The encoder of row features, which are the feature columns of the impressions or of a table."""

import torch
from torch import Tensor

from hopline.train.encoders.base import Encoder, EncoderInput, EncoderOutput
from hopline.train.gather import gather_rows, gather_sum
from hopline.train.layers.embedding import embed_with_padding
from hopline.train.model_spec import ModelSpec


class FeatureEncoder(Encoder):
    """Outputs an embedding for each categorical or bucketed feature, and a value and a flag for each scaled one."""

    def __init__(self, model_spec: ModelSpec) -> None:
        super().__init__()
        self.encodings = model_spec.encodings
        self.field_names = list(self.encodings.key_slices)
        self.embedding_count = len(self.field_names)
        self.dense_feature_count = 2 * len(self.encodings.scaled_columns)

    @property
    def dense_feature_groups(self) -> list[int]:
        """Each value forms a group with its presence flag. All the values precede all the flags."""
        return list(range(self.dense_feature_count // 2)) * 2

    def forward(self, inputs: EncoderInput) -> EncoderOutput:
        batch = inputs.batch
        if not self.embedding_count:
            return EncoderOutput(dense_features=[batch.feature_numbers])
        table = embed_with_padding(inputs.embeddings.table, batch.feature_rows)
        is_multi_valued = batch.features.shape[1] > self.embedding_count
        embeddings = self._pool_slots(table, batch.features) if is_multi_valued else gather_rows(table, batch.features)
        return EncoderOutput([embeddings], [batch.feature_numbers])

    def _pool_slots(self, table: Tensor, features: Tensor) -> Tensor:
        """Sum or average each feature's non-padding slots: (rows, slots) to (rows, fields, dim)."""
        embeddings = []
        for name, columns in self.encodings.key_slices.items():
            indices = features[:, columns]
            pooled = gather_sum(table, indices)
            if self.encodings.by_feature[name].pool == "mean":
                pooled = pooled / (indices > 0).sum(1, keepdim=True).clamp(min=1)
            embeddings.append(pooled)
        return torch.stack(embeddings, 1)
