"""The co-action unit is compared with its formula, computed for one pair of ids at a time."""

from itertools import pairwise

import pytest
import torch

from tests.support.rankers import generate_rows, get_table_row, list_candidates, make_ranker, run_encoder

LAYER_SIZES = [5, 3, 2]


def apply_micro_mlp(parameters, vector, activation):
    """Apply the MLP whose weights and biases are stored, layer by layer, in the flat tensor `parameters`."""
    for input_size, output_size in pairwise(LAYER_SIZES):
        weight, bias, parameters = parameters.tensor_split([input_size * output_size, (input_size + 1) * output_size])
        vector = activation(vector @ weight.view(input_size, output_size) + bias)
    return vector


@torch.no_grad()
@pytest.mark.parametrize(("form", "order_count"), [("shared", 3), ("summed", 3), ("separate", 2), ("shared", 1)])
def test_co_action_matches_formula(form, order_count):
    ranker = make_ranker(name="can", co_action_sizes=LAYER_SIZES, co_action_form=form, co_action_orders=order_count)
    rows = generate_rows(order_count)
    activation = torch.selu if order_count == 1 else torch.tanh
    encoder = ranker.network.encoders["co_action"]
    outputs = run_encoder(ranker, rows, "co_action").dense_features
    for unit, actual, column in zip(encoder.units, outputs, ("query_seq", "item_seq", "context"), strict=True):
        for index, row, candidate in list_candidates(rows):
            parameters = unit.networks.weight[get_table_row(candidate)]
            expected = torch.zeros(LAYER_SIZES[-1])
            for key in filter(None, rows[column][row].ravel()):
                powers = [unit.inputs.weight[get_table_row(key)] ** order for order in range(1, order_count + 1)]
                for order_index, vector in enumerate([sum(powers)] if form == "summed" else powers):
                    mlp_parameters = parameters.chunk(order_count)[order_index] if form == "separate" else parameters
                    expected += apply_micro_mlp(mlp_parameters, vector, activation)
            torch.testing.assert_close(actual[index], expected * encoder.scale)
