"""The Co-Action Network (CAN): a value of the candidate selects a micro-MLP, and a user-side value its input."""

import math
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hopline.config.model import ModelSettings
from hopline.schema.columns import get_sequence_column
from hopline.train.encoders.base import Encoder, EncoderInput, EncoderOutput
from hopline.train.encoders.crosses import AttributeCross, gather_attribute_rows, list_attribute_crosses
from hopline.train.features.vocabulary import PADDING_ROW
from hopline.train.layers.embedding import create_sparse_embedding, sum_embeddings
from hopline.train.model_spec import ModelSpec


class CoActionEncoder(Encoder):
    """Has one co-action unit for each history, one for the context, and one for each categorical user attribute.

    Each unit crosses its input with the candidate's id. An `AttributeCross` uses the unit of its history or its user
    attribute, in whose tables the attribute values have rows of their own.
    """

    def __init__(self, model_spec: ModelSpec, vocabulary_size: int) -> None:
        super().__init__()
        settings, sample_spec = model_spec.model, model_spec.samples
        self.id_columns = [get_sequence_column(node_type) for node_type in sample_spec.history_types]
        if sample_spec.context:
            self.id_columns.append("context")
        self.user_attribute_slots = [
            location.indices
            for location in model_spec.list_feature_locations()
            if location.source == "users" and not location.is_numeric
        ]
        self.node_columns = [*self.id_columns, "user_key"] if self.user_attribute_slots else self.id_columns
        unit_count = len(self.id_columns) + len(self.user_attribute_slots)
        self.units = nn.ModuleList(CoActionUnit(vocabulary_size, settings) for _ in range(unit_count))
        # This constant keeps sums over long histories from dominating the head's other inputs early in training.
        self.scale = 1 / (settings.co_action_orders * math.sqrt(sample_spec.settings.history))
        self.attribute_crosses = list_attribute_crosses(model_spec)
        output_count = unit_count + sum(len(cross.candidate_slots) for cross in self.attribute_crosses)
        self.dense_feature_count = output_count * settings.co_action_sizes[-1]

    def forward(self, inputs: EncoderInput) -> EncoderOutput:
        batch = inputs.batch
        rows_by_unit = [batch.node_rows[batch.nodes[column]] for column in self.id_columns]
        for slots in self.user_attribute_slots:
            rows_by_unit.append(gather_attribute_rows(batch, "user_key", slots).flatten(1))
        candidate_rows = batch.node_rows[batch.nodes["candidate"]]
        units = cast(list[CoActionUnit], list(self.units))
        outputs = [unit(unit.networks(candidate_rows), rows) for unit, rows in zip(units, rows_by_unit, strict=True)]
        for cross in self.attribute_crosses:
            unit = units[self._get_unit_index(cross)]
            input_rows = gather_attribute_rows(batch, cross.column, cross.slots).flatten(1)
            for slots in cross.candidate_slots:
                parameters = _average_embeddings(unit.networks, gather_attribute_rows(batch, "candidate", slots))
                outputs.append(unit(parameters, input_rows))
        return EncoderOutput(dense_features=[batch.select_candidates(output) * self.scale for output in outputs])

    def _get_unit_index(self, cross: AttributeCross) -> int:
        if cross.is_user:
            return len(self.id_columns) + self.user_attribute_slots.index(cross.slots)
        return self.id_columns.index(cross.column)


def _average_embeddings(table: nn.Embedding, rows: Tensor) -> Tensor:
    """Average the embeddings of `rows` (requests, candidates, slots) over the slots that are not padding.

    A candidate without a value gets zeros, and a micro-MLP with those parameters outputs zero.
    """
    mask = rows != PADDING_ROW
    sums = sum_embeddings(table, rows.flatten(0, 1), mask.flatten(0, 1)).unflatten(0, rows.shape[:2])
    return sums / mask.sum(2, keepdim=True).clamp(min=1)


class CoActionUnit(nn.Module):
    """Applies each candidate's micro-MLP to the element-wise powers of each input embedding, and sums the outputs."""

    def __init__(self, vocabulary_size: int, settings: ModelSettings) -> None:
        super().__init__()
        self.order_count = settings.co_action_orders
        self.form = settings.co_action_form
        self.mlp_count = self.order_count if self.form == "separate" else 1
        self.layer_shapes = list(pairwise(settings.co_action_sizes))
        # A layer's parameters are its weight matrix followed by its bias.
        self.parameter_counts = [(input_size + 1) * output_size for input_size, output_size in self.layer_shapes]
        parameter_count = self.mlp_count * sum(self.parameter_counts)
        self.networks = create_sparse_embedding(vocabulary_size, parameter_count)  # micro-MLP parameters by candidate
        self.inputs = create_sparse_embedding(vocabulary_size, settings.co_action_sizes[0])

    def forward(self, parameters: Tensor, input_rows: Tensor) -> Tensor:
        """Return (requests, candidates, output size), summed over the non-padding positions.

        `parameters` (requests, candidates, n) are from `networks`. `input_rows` is (requests, positions).
        """
        embeddings = self.inputs(input_rows).mT
        # The shape of `powers` is (requests, input size, orders, positions).
        powers = torch.stack([embeddings**order for order in range(1, self.order_count + 1)], 2)
        if self.form == "summed":
            powers = powers.sum(2, keepdim=True)
        # The positions are the last axis, so that each of the many small matrix products has one long axis.
        hidden = powers.unflatten(2, (self.mlp_count, -1)).flatten(3).transpose(1, 2)[:, None]
        parameters = parameters.unflatten(2, (self.mlp_count, -1))
        layers = zip(self.layer_shapes, parameters.split(self.parameter_counts, 3), strict=True)
        for (input_size, output_size), layer_parameters in layers:
            weight, bias = layer_parameters.unflatten(3, (input_size + 1, output_size)).split([input_size, 1], 3)
            # b: request, c: candidate, g: micro-MLP, i: input, o: output, l: position
            hidden = torch.einsum("bcgio,bcgil->bcgol", weight, hidden) + bias.mT
            hidden = F.selu(hidden) if self.order_count == 1 else torch.tanh(hidden)
        # The mask is applied after the MLP, because the bias makes the output for padding non-zero.
        mask = (input_rows != PADDING_ROW).repeat(1, hidden.shape[4] // input_rows.shape[1]).to(hidden)
        return torch.einsum("bcgol,bl->bco", hidden, mask)
