import math

import numpy as np
import pytest

import treadle
from treadle.distributions import Bernoulli, Categorical, Normal, Uniform

# A class, its parameters, a value, and there the log-probability, the entropy, the mean and the variance.
EXAMPLES = [
    ("Normal", {"loc": 1.0, "scale": 2.0}, 3.0, -2.112086, 2.112086, 1, 4),
    ("Uniform", {"low": -1.0, "high": 3.0}, 0.0, -math.log(4), math.log(4), 1, 4 / 3),
    ("Bernoulli", {"probs": 0.25}, 0.0, math.log(0.75), 0.562335, 0.25, 0.1875),
    ("Bernoulli", {"logits": -math.log(3)}, 1.0, math.log(0.25), 0.562335, 0.25, 0.1875),
    ("Categorical", {"probs": [1.0, 0.0, 3.0]}, 2, math.log(0.75), 0.562335, math.nan, math.nan),
    ("Categorical", {"logits": [5, -math.inf, 5 + math.log(3)]}, 0, math.log(0.25), 0.562335, math.nan, math.nan),
]
each_example = pytest.mark.parametrize("example", EXAMPLES, ids=lambda e: f"{e[0]}-{next(iter(e[1]))}")


def make(library, example, device="cpu"):
    """A batch of two like distributions, their parameters, and a value."""
    name, numbers, value = example[:3]
    parameters = {key: library.tensor([x, x], device=device, requires_grad=True) for key, x in numbers.items()}
    return getattr(library.distributions, name)(**parameters), parameters, library.tensor(value, device=device)


@each_example
def test_values(example, device):
    distribution, _, value = make(treadle, example, device)
    found = distribution.log_prob(value), distribution.entropy(), distribution.mean, distribution.variance
    np.testing.assert_allclose([x.tolist() for x in found], [[x, x] for x in example[3:]], rtol=1e-5)


@each_example
def test_samples_follow_the_density(example, device):
    distribution, _, _ = make(treadle, example, device)
    assert distribution.sample().shape == distribution.batch_shape == (2,)
    assert distribution.sample((0,)).shape == (0, 2)
    draws = distribution.sample((100, 200))
    assert draws.shape == (100, 200, 2)
    assert not draws.requires_grad
    assert -distribution.log_prob(draws).mean().item() == pytest.approx(example[4], abs=0.02)
    if not math.isnan(example[5]):
        assert draws.mean().item() == pytest.approx(example[5], abs=0.05)


@each_example
@pytest.mark.peer
def test_gradients_agree_with_pytorch(example):
    import torch

    def gradients(library):
        distribution, parameters, value = make(library, example)
        text = repr(distribution)
        distribution.sample()
        (distribution.log_prob(value) + 2 * distribution.entropy()).sum().backward()
        return text, [parameter.grad.tolist() for parameter in parameters.values()]

    (text, found), (expected_text, expected) = gradients(treadle), gradients(torch)
    assert text == expected_text
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def test_each_row_of_a_batch_has_its_own_classes(device):
    assert Categorical(treadle.eye(3, device=device)).sample((2,)).tolist() == [[0, 1, 2]] * 2


def test_rsample_is_differentiable(device):
    scale = treadle.full((5,), 2.0, device=device, requires_grad=True)
    for distribution in (Normal(0, scale), Uniform(0, scale)):
        draw = distribution.rsample()
        assert treadle.allclose(treadle.autograd.grad(draw.sum(), scale)[0], draw / 2)
    with pytest.raises(NotImplementedError, match="rsample"):
        Bernoulli(0.5).rsample()


def test_cumulative_probabilities():
    assert Normal(1, 2).cdf(treadle.tensor(3.0)).item() == pytest.approx(0.841345)
    assert Uniform(1, 5).cdf(treadle.tensor(2.0)).item() == 0.25


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Normal(0, 0), "`scale` must be positive"),
        (lambda: Normal(math.nan, 1), "`loc`"),
        (lambda: Normal([0.0], 1), "list"),
        (lambda: Normal(0, 1).log_prob(0.5), "must be a tensor"),
        (lambda: Normal(treadle.zeros(2), 1).log_prob(treadle.zeros(3)), r"\[3\].*\[2\]"),
        (lambda: Uniform(1, 1), "less than `high`"),
        (lambda: Uniform(0, 1).log_prob(treadle.tensor(2.0)), "between"),
        (lambda: Bernoulli(), "either"),
        (lambda: Bernoulli(0.5, 0.0), "either"),
        (lambda: Bernoulli(1.5), "between 0 and 1"),
        (lambda: Bernoulli(0.5).log_prob(treadle.tensor(0.5)), "0 or 1"),
        (lambda: Categorical(treadle.tensor(1.0)), "dimension of classes"),
        (lambda: Categorical(treadle.zeros(2)), "not all 0"),
        (lambda: Categorical(treadle.tensor([2.0, -1.0])), "not negative"),
        (lambda: Categorical(logits=treadle.tensor([0, math.nan])), "`logits`"),
        (lambda: Categorical(treadle.ones(2)).log_prob(treadle.tensor(2)), "from 0 to 1"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_validation_can_be_turned_off():
    assert Uniform(0, 1, validate_args=False).log_prob(treadle.tensor(2.0)).item() == -math.inf


def test_divergences_and_independent_events(lib):
    kinds = lib.distributions
    narrow, wide = kinds.Normal(lib.zeros(3, 2), 1.0), kinds.Normal(lib.ones(3, 2), 2.0)
    divergence = math.log(2) + 2 / 8 - 1 / 2
    assert kinds.kl_divergence(narrow, wide)[0].tolist() == pytest.approx([divergence] * 2)

    pairs, wide_pairs = kinds.Independent(narrow, 1), kinds.Independent(wide, 1)
    assert (pairs.batch_shape, pairs.event_shape, pairs.rsample((4,)).shape) == ((3,), (2,), (4, 3, 2))
    assert pairs.log_prob(lib.zeros(2)).tolist() == pytest.approx([-math.log(math.tau)] * 3)
    assert kinds.kl_divergence(pairs, wide_pairs).tolist() == pytest.approx([2 * divergence] * 3)

    sure, even = (kinds.Categorical(logits=lib.tensor([0, logit])) for logit in (-math.inf, 0.0))
    assert [kinds.kl_divergence(*pair).item() for pair in ((sure, even), (even, sure))] == pytest.approx(
        [math.log(2), math.inf]
    )
    with pytest.raises(NotImplementedError):
        kinds.kl_divergence(narrow, even)
