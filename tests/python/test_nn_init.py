"""The distributions of the initialisers."""

import math
from statistics import NormalDist

import numpy as np
import pytest

import treadle
from treadle import nn
from treadle.nn import init


def weight(*shape, **options):
    return nn.Parameter(treadle.empty(shape, **options))


@pytest.mark.parametrize(
    ("fill", "options", "deviation"),
    [
        ("uniform_", {"a": -3, "b": 3}, math.sqrt(3)),
        ("normal_", {"std": 0.02}, 0.02),
        ("xavier_uniform_", {"gain": 2}, 2 * math.sqrt(2 / 1000)),
        ("xavier_normal_", {}, math.sqrt(2 / 1000)),
        ("xavier_normal", {}, math.sqrt(2 / 1000)),
        ("kaiming_uniform_", {"a": math.sqrt(5)}, math.sqrt(1 / 3 / 200)),
        ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "relu"}, math.sqrt(2 / 800)),
    ],
)
def test_spread(fill, options, deviation, device):
    tensor = weight(200, 50, 4, device=device)
    assert getattr(init, fill)(tensor, **options) is tensor
    assert (tensor.is_leaf, tensor.requires_grad) == (True, True)
    assert tensor.std().item() == pytest.approx(deviation, rel=0.02)
    assert abs(tensor.mean().item()) < 0.02 * deviation
    assert (tensor.abs().max().item() < 1.001 * math.sqrt(3) * deviation) == ("uniform" in fill)


def test_constants():
    tensor = weight(2, 3)
    assert init.constant_(tensor, 2.5).tolist() == [[2.5] * 3] * 2
    assert (init.zeros_(tensor).sum().item(), init.ones_(tensor).sum().item()) == (0, 6)
    assert init.eye_(tensor).tolist() == [[1, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize(("mean", "std", "low", "high"), [(0, 1, -2, 2), (0, 0.02, -2, 2), (1, 2, 7, 20)])
def test_truncated_normal_maps_uniform_draws_to_quantiles(mean, std, low, high, device):
    treadle.manual_seed(1)
    shares = treadle.rand(1000, dtype=treadle.float64).numpy()
    treadle.manual_seed(1)
    drawn = init.trunc_normal_(weight(1000, dtype=treadle.float64, device=device), mean, std, low, high)
    normal = NormalDist(mean, std)
    levels = normal.cdf(low) + shares * (normal.cdf(high) - normal.cdf(low))
    np.testing.assert_allclose(drawn.tolist(), [normal.inv_cdf(level) for level in levels], rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("shape", [(5, 3), (3, 5), (4, 2, 3)])
def test_orthogonal(shape, device):
    matrix = np.array(init.orthogonal_(weight(*shape, device=device), gain=2).flatten(1).tolist())
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2, rtol=1e-5)


def test_generator_and_empty_tensors():
    first, second = (init.kaiming_normal_(weight(2, 2), generator=treadle.Generator().manual_seed(4)) for _ in "ab")
    assert first.tolist() == second.tolist()
    assert init.kaiming_uniform_(weight(3, 0)).shape == (3, 0)
    assert nn.Linear(0, 2).bias.tolist() == [0, 0]


def test_gains_and_fans():
    assert [init.calculate_gain(name) for name in ("conv2d", "tanh", "relu")] == [1, 5 / 3, math.sqrt(2)]
    assert init.calculate_gain("leaky_relu", 1) == 1
    assert init._calculate_fan_in_and_fan_out(weight(2, 3, 5)) == (15, 10)
    with pytest.raises(ValueError, match="swish"):
        init.calculate_gain("swish")
    with pytest.raises(ValueError, match="2 dimensions"):
        init.xavier_normal_(weight(3))
    with pytest.raises(ValueError, match="fan_avg"):
        init.kaiming_normal_(weight(3, 3), mode="fan_avg")
