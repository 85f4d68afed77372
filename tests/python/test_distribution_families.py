"""Every distribution against its own density, integrated numerically, against its draws, and against PyTorch."""

import contextlib
import itertools
import math

import numpy as np
import pytest
import scipy.special

import treadle
from distribution_records import ALL, CONTINUOUS, DISCRETE, VECTORS, each, make
from treadle import distributions as d

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
DRAWS = 20_000


def array(tensor):
    return np.array(tensor.tolist())


def offered(distribution, name, *args):
    with contextlib.suppress(NotImplementedError):
        found = getattr(distribution, name)
        return found(*args) if callable(found) else found


def quadrature(distribution):
    """Points all over the support, as [points, batch], and the volume that each stands for."""
    if distribution.support.is_discrete:
        finite = distribution.has_enumerate_support
        return (distribution.enumerate_support(False) if finite else treadle.arange(200)[:, None]).double(), 1
    support = (
        d.constraints.interval(-math.pi, math.pi) if isinstance(distribution, d.VonMises) else distribution.support
    )
    onto, reach = d.biject_to(support), 12 if support is d.constraints.real else 3.7
    t = treadle.linspace(-reach, reach, 8001, dtype=treadle.float64)[:, None]
    points = onto(t.sinh())
    return points, onto.log_abs_det_jacobian(t.sinh(), points).exp() * t.cosh() * (2 * reach / 8000)


@each(CONTINUOUS + DISCRETE)
def test_statistics_are_those_of_the_density(record):
    distribution, _ = make(treadle, record)
    points, volumes = quadrature(distribution)
    logs = distribution.log_prob(points)
    x, logs, masses = array(points), np.nan_to_num(array(logs)), array(logs.exp() * volumes)
    np.testing.assert_allclose(masses.sum(0), 1, atol=1e-4)
    mean = (masses * x).sum(0)
    expected = {"mean": mean, "variance": (masses * (x - mean) ** 2).sum(0), "entropy": -(masses * logs).sum(0)}
    for name in () if record[0] == "VonMises" else expected:
        if (found := offered(distribution, name)) is not None and found.isfinite().all():
            np.testing.assert_allclose(array(found), expected[name], rtol=2e-4, atol=1e-4, err_msg=name)
    if (mode := offered(distribution, "mode")) is not None and mode.isfinite().all():
        assert (array(distribution.log_prob(mode)) >= logs.max(0) - 1e-9).all()

    # Kolmogorov and Smirnov's distance, at a level that one seed in a million would pass by chance.
    below = masses.cumsum(0) - (0 if distribution.support.is_discrete else masses / 2)
    draws = np.sort(array(distribution.sample((DRAWS,))), 0)
    for column, places in enumerate(np.broadcast_to(x, below.shape).T):
        seen = np.searchsorted(draws[:, column], places, "right") / DRAWS
        assert np.abs(seen - below[:, column]).max() < 2.7 / math.sqrt(DRAWS)
    if (cdf := offered(distribution, "cdf", points)) is not None:
        np.testing.assert_allclose(array(cdf), below, atol=1e-4)
    levels = treadle.tensor([[0.01], [0.5], [0.8]], dtype=treadle.float64)
    if (quantiles := offered(distribution, "icdf", levels)) is not None:
        np.testing.assert_allclose(array(distribution.cdf(quantiles)), array(levels.expand(3, 2)), rtol=1e-8)


@each(VECTORS)
def test_draws_of_vectors_have_the_stated_moments(record, device):
    distribution, _ = make(treadle, record, device)
    draws = distribution.sample((DRAWS,))
    assert distribution.support.check(draws).all()
    samples = {"mean": draws, "variance": (draws - draws.mean(0)) ** 2, "entropy": -distribution.log_prob(draws)}
    for name, sample in samples.items():
        if (found := offered(distribution, name)) is not None:
            assert ((found - sample.mean(0)).abs() <= 5 * sample.std(0) / math.sqrt(DRAWS)).all(), name


@each([record for record in CONTINUOUS + VECTORS if record[0] not in ("VonMises", "Uniform", "Pareto")])
def test_gradients_of_draws_agree_with_those_of_the_density(record):
    """Both estimate the derivative of the mean of a function, as all the parameters grow in proportion."""
    distribution, parameters = make(treadle, record)
    if not distribution.has_rsample or distribution.support.is_discrete:
        return

    def slope(value):
        gradients = treadle.autograd.grad(value / DRAWS, parameters, retain_graph=True, allow_unused=True)
        return sum((g * p).sum().item() for g, p in zip(gradients, parameters) if g is not None)

    draws = distribution.rsample((DRAWS,))
    scores = (draws / 4).atan().square().reshape(DRAWS, 2, -1).sum(-1)
    by_density = ((scores - scores.mean(0)).detach() * distribution.log_prob(draws.detach())).sum()
    assert slope(scores.sum()) == pytest.approx(slope(by_density), rel=0.08, abs=0.25 * scores.std(0).sum().item())


@pytest.mark.parametrize(("dtype", "tolerance"), [(treadle.float32, 2e-4), (treadle.float64, 1e-6)])
def test_a_gamma_draw_keeps_its_quantile(dtype, tolerance):
    shape = treadle.logspace(-1.5, 3, 200, dtype=dtype).requires_grad_()
    draws = d.Gamma(shape, 1).rsample()
    a, x = shape.detach().double(), draws.detach().double()
    slope = (treadle.igamma(a * (1 - 1e-5), x) - treadle.igamma(a * (1 + 1e-5), x)) / (2e-5 * a)
    expected, kept = slope / d.Gamma(a, 1).log_prob(x).exp(), x > 1e-30
    found = treadle.autograd.grad(draws.sum(), shape)[0]
    np.testing.assert_allclose(array(found[kept]), array(expected[kept]), rtol=tolerance)


def test_extreme_parameters_give_valid_draws(device):
    shares = d.Dirichlet(treadle.full((3,), 1e-4, device=device)).sample((3000,))
    assert d.constraints.simplex.check(shares).all()
    np.testing.assert_allclose(array(shares.mean(0)), 1 / 3, atol=0.05)
    counts = treadle.tensor([0, 65, 1e3, 1e9, 70, 70], dtype=treadle.float64, device=device)
    binomial = d.Binomial(counts, counts.new_tensor([0.5, 0.9, 0.01, 0.3, 0, 1]))
    draws = binomial.sample((4000,))
    assert ((draws.mean(0) - binomial.mean).abs() <= 0.08 * binomial.stddev).all()
    np.testing.assert_allclose(array(draws.var(0)), array(binomial.variance), rtol=0.12)


@each(ALL)
def test_expanding_keeps_the_density(record):
    distribution, _ = make(treadle, record)
    value, larger = distribution.sample(), distribution.expand((3, 2))
    assert type(larger) is type(distribution)
    assert larger.sample((4,)).shape == (4, 3, 2, *distribution.event_shape)
    assert larger.sample((0,)).shape == (0, 3, 2, *distribution.event_shape)
    np.testing.assert_allclose(array(larger.log_prob(value)), [distribution.log_prob(value).tolist()] * 3)


@pytest.mark.peer
@each(ALL)
def test_matches_pytorch(record, torch):
    draws = make(treadle, record)[0].sample((3,))

    def observe(library):
        distribution, parameters = make(library, record)
        value = library.tensor(draws.tolist(), dtype=getattr(library, str(draws.dtype).split(".")[1]))
        seen = {
            name: offered(distribution, name) for name in ("mean", "mode", "variance", "entropy", "enumerate_support")
        }
        seen |= {name: offered(distribution, name, value) for name in ("log_prob", "cdf")}
        seen |= dict(enumerate(library.autograd.grad(seen["log_prob"].sum(), parameters)))
        facts = distribution.batch_shape, distribution.event_shape, distribution.has_rsample
        # For these two, PyTorch's shows fewer of the parameters.
        shown = record[0] if record[0] in ("InverseGamma", "Wishart") else repr(distribution)
        return seen, (*facts, distribution.support.event_dim, set(distribution.arg_constraints), shown)

    (ours, our_facts), (theirs, their_facts) = observe(treadle), observe(torch)
    assert our_facts == their_facts
    # PyTorch has this mode wrong, this cdf as a straight line near 1/2, and Bessel's functions to 7 digits, of which
    # this gradient keeps 5.
    inexact = [("Kumaraswamy", "mode"), ("ContinuousBernoulli", "cdf"), ("VonMises", 1)]
    for name, expected in theirs.items():
        if expected is not None and (record[0], name) not in inexact:
            np.testing.assert_allclose(array(ours[name]), array(expected), rtol=2e-6, atol=1e-7, err_msg=name)


def pairs_with_a_rule(library):
    for first, second in itertools.product(ALL, repeat=2):
        p, q = make(library, first)[0], make(library, second, stretch=0.9)[0]
        if p.event_shape == q.event_shape:
            with contextlib.suppress(NotImplementedError):
                yield (first[0], second[0], str(first), str(second)), p, q, library.distributions.kl_divergence(p, q)


def test_divergences_are_means_of_log_ratios():
    for names, p, q, divergence in pairs_with_a_rule(treadle):
        draws = p.sample((4000,))
        if divergence.isfinite().all():
            ratios = p.log_prob(draws) - q.log_prob(draws)
            bound = 5 * ratios.std(0) / math.sqrt(len(draws)) + 1e-9
            # A Gumbel's left tail makes the mean that of very rare draws.
            assert names[1] == "Gumbel" or ((divergence - ratios.mean(0)).abs() <= bound).all(), names


@pytest.mark.peer
def test_divergences_match_pytorch(torch):
    ours = {names: divergence for names, _, _, divergence in pairs_with_a_rule(treadle)}
    for names, _, _, expected in pairs_with_a_rule(torch):
        assert names in ours, names
        if names[0] != "Wishart":  # PyTorch's is not the mean of the log ratio
            np.testing.assert_allclose(array(ours[names]), array(expected), rtol=1e-6, atol=1e-8, err_msg=str(names))


def test_von_mises_has_the_exact_gradient_of_its_normaliser():
    concentration = treadle.tensor([0.5, 4.0], dtype=treadle.float64, requires_grad=True)
    d.VonMises(treadle.zeros_like(concentration), concentration).log_prob(treadle.zeros(2)).sum().backward()
    expected = 1 - scipy.special.i1([0.5, 4.0]) / scipy.special.i0([0.5, 4.0])
    np.testing.assert_allclose(array(concentration.grad), expected, rtol=1e-12)
