"""The encoder of the counters, their ranks within the request, and their matches through similar nodes."""

import torch
from torch import Tensor

from hopline.train.encoders.base import Encoder, EncoderInput, EncoderOutput
from hopline.train.model_spec import ModelSpec

LOG_SCALE = 0.5  # brings the logarithms of the counts close to 1


class CounterEncoder(Encoder):
    """Outputs the signed logarithm of each value. The values of one column form a group."""

    def __init__(self, model_spec: ModelSpec) -> None:
        super().__init__()
        sample_spec = model_spec.serving_sample_spec
        self.layout = sample_spec.get_counter_columns() | sample_spec.get_gathered_columns()
        self.count_columns = list(self.layout)
        self.dense_feature_count = sum(width for _, width in self.layout.values())

    @property
    def dense_feature_groups(self) -> list[int]:
        return [group for group, (_, width) in enumerate(self.layout.values()) for _ in range(width)]

    def forward(self, inputs: EncoderInput) -> EncoderOutput:
        batch, blocks = inputs.batch, []
        for column, (node_column, width) in self.layout.items():
            if node_column == "candidate":
                blocks.append(_scale_values(batch.select_candidates(batch.counts[column].unflatten(1, (-1, width)))))
            else:
                blocks.append(batch.expand_to_candidates(_scale_values(batch.counts[column])))
        return EncoderOutput(dense_features=blocks)


def _scale_values(values: Tensor) -> Tensor:
    return torch.copysign(values.abs().log1p_().mul_(LOG_SCALE), values)
