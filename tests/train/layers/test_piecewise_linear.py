"""The numeric encoding, compared with NumPy's interpolation and with a dense encoding of all the bins."""

import numpy as np
import pytest
import torch

from hopline.train.layers.piecewise_linear import PiecewiseLinear, compute_knots


def generate_features(seed, row_count):
    """Generate a long-tailed, a mostly zero, a binary and a constant feature."""
    rng = np.random.default_rng(seed)
    tails, uniform = rng.lognormal(0, 2, row_count), rng.random(row_count)
    return torch.tensor(np.stack([tails, tails * (uniform < 0.02), uniform < 0.3, uniform * 0 + 3], 1)).float()


@pytest.fixture
def encoding():
    encoding = PiecewiseLinear(feature_count=4, bin_count=8, output_count=2)
    encoding.fit(generate_features(0, 5000))
    return encoding


def interpolate(encoding, features, values):
    outputs = [
        np.interp(*arguments) for output in values for arguments in zip(features.T, encoding.knots, output, strict=True)
    ]
    return np.stack(outputs, 1)


def test_rounding_errors_get_no_bin_of_their_own():
    encoding, features = PiecewiseLinear(1, 4, 1), torch.tensor([[0.0], [1.0], [1.0 + 2e-7], [2.0]])
    encoding.fit(features)
    assert encoding(features)[1].item() == pytest.approx(encoding(features)[2].item(), abs=1e-6)


def test_output_interpolates_between_knots(encoding):
    encoding.offsets.data.normal_(generator=torch.Generator().manual_seed(0))
    features = torch.cat(
        [generate_features(1, 500), encoding.knots.T, torch.full((2, 4), 1e9) * torch.tensor([[1], [-1]])]
    )
    # The padding knots repeat the first knot, and only the last copy is read.
    clipped = features.maximum(encoding.knots[:, 0])
    values = (encoding.initial_values + encoding.offsets).detach()
    actual = encoding(features).detach().numpy()
    is_varying = [0, 1, 2, 4, 5, 6]
    assert actual[:, is_varying] == pytest.approx(interpolate(encoding, clipped, values)[:, is_varying], abs=1e-5)
    assert np.ptp(actual[:, [3, 7]], axis=0).tolist() == [0, 0]


def test_gradient_equals_interpolation_weights(encoding):
    features = generate_features(1, 500)
    encoding(features)[:, 0].sum().backward()
    expected = [np.interp(features[:, 0], encoding.knots[0], one_hot).sum() for one_hot in np.eye(9)]
    assert encoding.offsets.grad[0, 0].tolist() == pytest.approx(expected, abs=1e-3)
    assert encoding.offsets.grad.abs().sum().item() == pytest.approx(500)


def test_first_output_starts_centered_and_increasing(encoding):
    outputs = encoding(generate_features(0, 5000).sort(0).values).detach()
    assert outputs.mean(0).abs().max() < 1e-5
    assert outputs[:, :4].diff(dim=0).min() > -1e-6
    assert (outputs[-1, :3] - outputs[0, :3]).tolist() == pytest.approx([2, 2, 2])


def test_knots_are_quantiles():
    assert compute_knots(np.arange(101.0), 4).tolist() == [0, 25, 50, 75, 100]


def test_repeated_value_takes_one_bin():
    assert compute_knots(np.append(np.zeros(10_000), np.arange(1.0, 91)), 4) == pytest.approx([0, 1, 30, 60, 90], abs=1)
