"""The private PyTorch operator that `OneDnnLinear` calls, and the version bound that guards it."""

import pytest
import torch
from torch.nn import functional as F

from hopline.train.layers import onednn_linear
from hopline.train.layers.onednn_linear import MIN_ROW_COUNT, MIN_WIDTH, OneDnnLinear

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this PyTorch build has no oneDNN")


@pytest.fixture
def operator_calls(monkeypatch):
    """Enable the oneDNN path on any CPU, and record the arguments of each call to the operator."""
    operator, calls = torch.ops.mkldnn._linear_pointwise, []

    def record_call(*arguments):
        calls.append(arguments)
        return operator(*arguments)

    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", record_call)
    monkeypatch.setattr(onednn_linear, "HAS_AVX512", True)
    return calls


def test_installed_torch_is_within_version_bound():
    assert onednn_linear.IS_TORCH_SUPPORTED, (
        f"PyTorch {torch.__version__} is outside the bound; if this file's other tests pass, raise MAX_TORCH_VERSION"
    )


def test_operator_exists():
    assert hasattr(torch.ops.mkldnn, "_linear_pointwise")


@pytest.mark.parametrize("has_bias", [True, False])
def test_operator_matches_linear_forward_and_backward(monkeypatch, operator_calls, has_bias):
    monkeypatch.setattr(onednn_linear, "IS_TORCH_SUPPORTED", True)
    torch.manual_seed(0)
    layer = OneDnnLinear(MIN_WIDTH + 3, MIN_WIDTH, has_bias)
    rows = torch.randn(MIN_ROW_COUNT, layer.in_features, requires_grad=True)
    output_gradient = torch.randn(MIN_ROW_COUNT, layer.out_features)
    inputs = [rows, *layer.parameters()]

    actual, expected = layer(rows), F.linear(rows, layer.weight, layer.bias)
    actual_gradients = torch.autograd.grad(actual, inputs, output_gradient)
    expected_gradients = torch.autograd.grad(expected, inputs, output_gradient)

    assert len(operator_calls) == 3  # the output, the input gradient and the weight gradient
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(actual_gradients, expected_gradients, atol=1e-3, rtol=1e-4)


def test_unsupported_torch_falls_back_to_linear(monkeypatch, operator_calls):
    monkeypatch.setattr(onednn_linear, "IS_TORCH_SUPPORTED", False)
    layer, rows = OneDnnLinear(MIN_WIDTH, MIN_WIDTH), torch.randn(MIN_ROW_COUNT, MIN_WIDTH)

    assert torch.equal(layer(rows), F.linear(rows, layer.weight, layer.bias))
    assert not operator_calls
