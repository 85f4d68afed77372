"""The distributions of random draws, and the rules of the stream."""

import math

import numpy as np
import pytest

import treadle

COUNT = 50_000


def values(x):
    return x.cpu().double().numpy()


def assert_distributed_as(samples, cdf):
    """Kolmogorov's test, at a level of about one in a million."""
    steps = np.arange(1, len(samples) + 1) / len(samples)
    assert np.abs(cdf(np.sort(samples)) - steps).max() < 2.7 / math.sqrt(len(samples))


def assert_frequencies(samples, probabilities):
    expected = len(samples) * np.asarray(probabilities)
    counts = np.bincount(samples.cpu().numpy(), minlength=len(expected))
    assert (np.abs(counts - expected) <= 5 * np.sqrt(expected)).all(), (counts, expected)


def normal_cdf(x):
    return (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


@pytest.mark.parametrize("dtype", [treadle.float16, treadle.bfloat16, treadle.float32, treadle.float64])
def test_uniform_and_normal_draws(dtype, device):
    uniform = values(treadle.rand(COUNT, dtype=dtype, device=device))
    assert uniform.min() >= 0 and uniform.max() < 1
    assert_distributed_as(uniform, lambda x: x)
    ranged = values(treadle.empty(COUNT, dtype=dtype, device=device).uniform_(-2, 2))
    assert ranged.min() >= -2 and ranged.max() < 2
    assert_distributed_as(ranged, lambda x: (x + 2) / 4)
    assert_distributed_as(values(treadle.randn(COUNT, dtype=dtype, device=device)), normal_cdf)


def test_normal_takes_means_and_deviations(device):
    mean, std = treadle.full((COUNT,), 3.0, device=device), treadle.full((COUNT,), 2.0, device=device)
    for x in (
        treadle.normal(mean, std),
        treadle.normal(mean, 2.0),
        treadle.normal(3.0, std),
        mean.clone().normal_(3, 2),
    ):
        assert_distributed_as((values(x) - 3) / 2, normal_cdf)


def test_complex_normal_draws_have_independent_parts_and_variance_one(device):
    z = treadle.randn(COUNT, dtype=treadle.complex64, device=device)
    assert_distributed_as(values(z.real + z.imag), normal_cdf)


def test_neighbouring_draws_are_uncorrelated(device):
    x = values(treadle.randn(COUNT, device=device))
    assert abs(np.corrcoef(x[1:], x[:-1])[0, 1]) < 5 / math.sqrt(COUNT)


def test_small_integer_ranges_are_even(device):
    assert_frequencies(treadle.randint(-3, 4, (COUNT,), device=device) + 3, [1 / 7] * 7)


@pytest.mark.parametrize("low, high", [(5, 2**30 + 9), (0, 3 * 2**61), (-(2**63), 2**63 - 1)])
def test_large_integer_ranges_are_even_down_to_the_last_bit(low, high, device):
    x = treadle.randint(low, high, (COUNT,), device=device)
    assert low <= x.min().item() and x.max().item() < high
    assert_distributed_as(values(x), lambda v: (v - float(low)) / float(high - low))
    assert_frequencies(x & 7, [1 / 8] * 8)


def test_integers_in_a_narrow_float_stay_below_the_bound(device):
    assert treadle.randint(1024, (COUNT,), dtype=treadle.bfloat16, device=device).max().item() < 1024


def test_randperm_is_an_even_shuffle(device):
    order = treadle.randperm(COUNT, device=device)
    assert sorted(order.tolist()) == list(range(COUNT))
    assert_distributed_as(values(order[:2000]), lambda v: v / COUNT)
    codes = treadle.stack([treadle.randperm(3, device=device) for _ in range(1200)])
    assert_frequencies(codes[:, 0] * 2 + (codes[:, 1] > codes[:, 2]), [1 / 6] * 6)


def test_bernoulli_follows_its_probabilities(device):
    chances = treadle.tensor([0.0, 0.3, 1.0], device=device).expand(COUNT, 3)
    for p, column in zip([0, 0.3, 1], treadle.bernoulli(chances).long().unbind(1)):
        assert_frequencies(column, [1 - p, p])
    assert_frequencies(treadle.empty(COUNT, dtype=treadle.int64, device=device).bernoulli_(0.8), [0.2, 0.8])


def test_multinomial_follows_its_weights(device):
    weights = treadle.tensor([0.0, 1.0, 0.0, 3.0, 6.0, 0.0], device=device)
    shares = values(weights) / 10
    assert_frequencies(treadle.multinomial(weights, COUNT, replacement=True), shares)
    assert_frequencies(treadle.multinomial(weights.expand(COUNT, 6), 1)[:, 0], shares)
    first, second = treadle.multinomial(weights.expand(COUNT, 6), 2).unbind(1)
    assert_frequencies(first, shares)
    assert_frequencies(second[first == 4], [0, 0.25, 0, 0.75, 0, 0])


DRAWS = {
    "rand": lambda **more: treadle.rand(99, **more),
    "rand in half": lambda **more: treadle.rand(99, dtype=treadle.float16, **more),
    "randint": lambda **more: treadle.randint(1000, (99,), **more),
    "randperm": lambda **more: treadle.randperm(99, **more),
    "uniform_": lambda device, **more: treadle.empty(99, device=device).uniform_(-0.1, 0.7, **more),
    "bernoulli_": lambda device, **more: treadle.empty(99, device=device).bernoulli_(0.3, **more),
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_generator_gives_the_same_draws_on_every_device_and_leaves_the_default_alone(name, device):
    draw = DRAWS[name]
    treadle.manual_seed(7)
    own = draw(device=device, generator=treadle.Generator().manual_seed(7))
    assert own.tolist() == draw(device="cpu").tolist()
    assert own.tolist() != draw(device="cpu").tolist()


def test_filling_a_view_leaves_the_rest(device):
    x = treadle.zeros(3, 4, device=device)
    x[:, 1].uniform_(1, 2)
    assert (x != 0).tolist() == [[False, True, False, False]] * 3


def test_a_parameter_is_filled_only_without_grad():
    weight = treadle.randn(3, requires_grad=True)
    assert weight.is_leaf and weight.requires_grad
    with pytest.raises(RuntimeError, match="leaf"):
        weight.normal_()
    with treadle.no_grad():
        assert weight.normal_(5, 0).tolist() == [5, 5, 5]


def test_a_draw_fuses_with_what_follows(device):
    treadle.synchronize()
    before = treadle.stats()["kernels"]
    noise = treadle.randn(1000, device=device) * 2 + treadle.rand(1000, device=device)
    treadle.synchronize()
    assert treadle.stats()["kernels"] - before == 1
    assert noise.shape == (1000,)


def test_exponential_and_integer_fills(device):
    draws = treadle.empty(COUNT, device=device)
    assert_distributed_as(values(draws.exponential_(3)), lambda x: 1 - np.exp(-3 * x))
    assert_frequencies(draws.random_(2, 5).long() - 2, [1 / 3] * 3)
