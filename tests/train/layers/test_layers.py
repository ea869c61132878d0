"""The optimized layers give the same values and gradients as plain PyTorch code."""

from itertools import combinations

import pytest
import torch
from torch.nn import functional as F

from hopline.config.model import ModelSettings
from hopline.train.heads import Shape
from hopline.train.heads.registry import get_head_class
from hopline.train.layers import chunking, onednn_linear
from hopline.train.layers.interactions import compute_ffm_interaction, compute_fm_interaction, compute_pair_products
from hopline.train.layers.mlp import Dropout


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(0)


def assert_same_values_and_gradients(actual, expected, inputs):
    output_weights = torch.randn(expected.shape)

    def append_gradients(output):
        return [output, *torch.autograd.grad((output * output_weights).sum(), inputs)]

    torch.testing.assert_close(append_gradients(actual), append_gradients(expected), atol=1e-3, rtol=1e-4)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this PyTorch build has no oneDNN")
@pytest.mark.parametrize("shape", [(1031,), (70, 17)])
@pytest.mark.parametrize("bias", [True, False])
def test_onednn_linear_matches_linear(monkeypatch, shape, bias):
    monkeypatch.setattr(onednn_linear, "HAS_AVX512", True)
    layer = onednn_linear.OneDnnLinear(45, 33, bias)
    inputs = torch.randn(*shape, 50, requires_grad=True)
    actual = layer(inputs[..., 5:]).relu_()
    expected = F.linear(inputs[..., 5:], layer.weight, layer.bias).relu_()
    assert_same_values_and_gradients(actual, expected, [inputs, *layer.parameters()])


def test_fm_interaction_equals_sum_of_pair_products():
    fields = torch.randn(9, 5, 4, requires_grad=True)
    expected = compute_pair_products(fields, fields).sum(1)
    assert_same_values_and_gradients(compute_fm_interaction(fields), expected, [fields])


@pytest.mark.parametrize("shape", [(9, 5, 4), (9, 2, 2, 3), (6, 7)])
def test_pair_products_match_loop(shape):
    left, right = (torch.randn(shape, requires_grad=True) for _ in range(2))
    products = [left[..., i, :] * right[..., j, :] for i, j in combinations(range(shape[-2]), 2)]
    assert_same_values_and_gradients(compute_pair_products(left, right), torch.stack(products, -2), [left, right])


def test_ffm_interaction_matches_loop():
    factors = torch.randn(9, 5, 5, 4, requires_grad=True)
    expected = sum((factors[:, i, j] * factors[:, j, i]).sum(1) for i, j in combinations(range(5), 2))
    assert_same_values_and_gradients(compute_ffm_interaction(factors), expected, [factors])


@pytest.mark.parametrize("name", ["afm", "autoint", "fi_gnn", "xdeepfm"])
def test_chunking_preserves_logits_and_gradients(monkeypatch, name):
    settings = ModelSettings(name=name, dim=4, batch_norm=True).apply_preset()
    head = get_head_class(settings)(settings, Shape(5, []))
    fields = torch.randn(11, 5, 4, requires_grad=True)
    expected = head.logits(fields)
    monkeypatch.setattr(chunking, "MAX_CHUNK_VALUES", 200)
    parameters = [parameter for parameter in head.parameters() if parameter.numel()]
    assert_same_values_and_gradients(head.logits(fields), expected, [fields, *parameters])


def test_dropout_zeroes_its_fraction_and_keeps_mean():
    values = Dropout(0.3)(torch.ones(200_000))
    assert (values == 0).float().mean() == pytest.approx(0.3, abs=0.005)
    assert values.mean() == pytest.approx(1, abs=0.01)
