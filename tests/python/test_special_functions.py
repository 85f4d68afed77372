"""The special functions over their whole domains, the transforms of every length, and the rarer random draws."""

import numpy as np
import pytest
import scipy.special as exact
import scipy.stats

import treadle
from treadle import fft, special

INF, NAN = np.inf, np.nan
SIZES = np.concatenate([np.geomspace(1e-30, 1e30, 400), np.linspace(0.01, 30, 800)])
EVERYWHERE = np.concatenate([SIZES, -SIZES])
CHANCES = np.concatenate([np.geomspace(1e-300, 0.5, 600), 1 - np.geomspace(1e-15, 0.5, 200), np.linspace(0.01, 0.99)])


def within(limit, points=EVERYWHERE):
    return points[abs(points) < limit]


def assert_accurate(function, reference, *arguments, ulps, scale=None):
    """The error is relative, or with `scale`, relative to that where it is larger."""
    for dtype in (np.float32, np.float64):
        given = [np.asarray(argument, dtype) for argument in np.broadcast_arrays(*arguments)]
        with np.errstate(all="ignore"):
            wanted = reference(*(x.astype(float) for x in given))
            got = function(*map(treadle.tensor, given)).numpy().astype(float)
            limits = np.finfo(dtype)
            size = np.maximum(abs(wanted), scale(*given) if scale else limits.tiny / limits.eps)
            errors = np.where(got == wanted.astype(dtype), 0, abs(got - wanted) / size / limits.eps)
        worst = np.argmax(errors)
        assert errors.flat[worst] <= ulps, f"{dtype.__name__} at {[x.flat[worst] for x in given]}: {got.flat[worst]}"


@pytest.mark.parametrize(
    ("name", "reference", "points", "ulps"),
    [
        ("i0", exact.i0, within(700), 16),
        ("i1", exact.i1, within(700), 16),
        ("i0e", exact.i0e, EVERYWHERE, 16),
        ("i1e", exact.i1e, EVERYWHERE, 16),
        ("modified_bessel_k0", exact.k0, SIZES, 32),
        ("modified_bessel_k1", exact.k1, SIZES, 32),
        ("scaled_modified_bessel_k0", exact.k0e, SIZES, 32),
        ("scaled_modified_bessel_k1", exact.k1e, SIZES, 32),
        ("erfcx", exact.erfcx, EVERYWHERE[EVERYWHERE > -4], 16),
        ("ndtri", exact.ndtri, CHANCES, 16),
        ("erfinv", exact.erfinv, np.concatenate([CHANCES, -CHANCES]), 16),
        ("log_ndtr", exact.log_ndtr, within(1e15, EVERYWHERE[EVERYWHERE < 3]), 16),
        # In these tails, one unit in the last place of the argument is hundreds in the result.
        ("erfcx", exact.erfcx, -np.linspace(4, 26), 700),
        ("log_ndtr", exact.log_ndtr, np.linspace(3, 37), 1400),
        ("ndtr", exact.ndtr, within(38), 1400),
    ],
)
def test_relative_error(name, reference, points, ulps):
    assert_accurate(getattr(special, name), reference, points, ulps=ulps)


@pytest.mark.parametrize(
    ("name", "reference", "points"),
    [
        ("bessel_j0", lambda x: exact.jv(0, x), within(1e6)),
        ("bessel_j1", lambda x: exact.jv(1, x), within(1e6)),
        ("bessel_y0", lambda x: exact.yv(0, x), within(1e6, SIZES)),
        ("bessel_y1", lambda x: exact.yv(1, x), within(1e6, SIZES)),
    ],
)
def test_error_beside_the_amplitude(name, reference, points):
    assert_accurate(getattr(special, name), reference, points, ulps=32, scale=lambda x: (1 + abs(x)) ** -0.5)


def test_airy():
    assert_accurate(special.airy_ai, lambda x: exact.airy(x)[0], within(30), ulps=400, scale=lambda x: (x < 0) + 1e-30)


def test_zeta_and_polygamma():
    starts = within(1e6, SIZES[SIZES > 1e-3])[::8]
    assert_accurate(special.zeta, exact.zeta, np.c_[[1.001, 1.5, 2, 3.7, 12, 40]], starts, ulps=64)
    for n in (1, 2, 5, 12):
        assert_accurate(lambda x, n=n: special.polygamma(n, x), lambda x, n=n: exact.polygamma(n, x), starts, ulps=32)


@pytest.mark.parametrize("name", ["gammainc", "gammaincc"])
def test_incomplete_gamma(name):
    shapes = np.c_[[1e-12, 1e-4, 0.3, 0.99, 1, 1.9, 2.5, 7, 19.9, 20.1, 55, 1000]]
    ratios = [1e-9, 0.01, 0.3, 0.49, 0.51, 0.8, 0.99, 1, 1.01, 1.2, 1.49, 1.51, 2, 4]
    limits = np.hstack([shapes * ratios, np.broadcast_to([0.5, 1.99, 2, 3, 30, 500], (len(shapes), 6))])
    assert_accurate(getattr(special, name), getattr(exact, name), shapes, limits, ulps=1e4)
    assert_accurate(getattr(special, name), getattr(exact, name), 1e9, 1e9 + np.linspace(-1e5, 1e5, 9), ulps=1e4)


@pytest.mark.parametrize(
    ("function", "arguments", "wanted"),
    [
        (special.i0, [[0, INF, -INF, NAN]], [1, INF, INF, NAN]),
        (special.i1, [[0, -INF, 1000]], [0, -INF, INF]),
        (special.i0e, [[INF]], [0]),
        (special.bessel_j0, [[0, INF, NAN]], [1, 0, NAN]),
        (special.bessel_y0, [[0, -1, INF]], [-INF, NAN, 0]),
        (special.bessel_y1, [[0, -1]], [-INF, NAN]),
        (special.modified_bessel_k0, [[0, -1, INF]], [INF, NAN, 0]),
        (special.modified_bessel_k1, [[0, -1, INF]], [INF, NAN, 0]),
        (special.airy_ai, [[INF, 200, -INF, NAN]], [0, 0, 0, NAN]),
        (special.erfcx, [[INF, -INF, -30, -1e200, NAN]], [0, INF, INF, INF, NAN]),
        (special.ndtri, [[0, 0.5, 1, -0.1, 1.1, NAN]], [-INF, 0, INF, NAN, NAN, NAN]),
        (special.log_ndtr, [[-INF, INF, NAN]], [-INF, 0, NAN]),
        (special.entr, [[0, -1, INF, NAN]], [0, -INF, -INF, NAN]),
        (special.zeta, [[1, 0.5, 2, 2.5, 2, INF, 2], [1, 1, -3, -0.5, INF, 1, NAN]], [INF, NAN, INF, NAN, 0, 1, NAN]),
        (lambda x: special.polygamma(2, x), [[0, -3, INF, NAN]], [-INF, -INF, 0, NAN]),
        (special.gammainc, [[0, 0, 1, 1, INF, -1, INF], [0, 1, 0, INF, 1, 1, INF]], [NAN, 1, 0, 1, 0, NAN, NAN]),
        (special.gammaincc, [[0, 1, 1, INF, NAN], [1, 0, INF, 1, 1]], [0, 1, 0, 1, NAN]),
    ],
)
def test_poles_and_limits(function, arguments, wanted):
    got = function(*(treadle.tensor(values, dtype=treadle.float64) for values in arguments))
    np.testing.assert_allclose(got.numpy(), wanted, rtol=1e-15)


@pytest.mark.parametrize("length", [1, 2, 3, 13, 64, 210, 1009, 4096, 20011, 30000])
def test_transforms_of_every_kind_of_length(length):
    """Alone, as rows and as columns, which fill vectors in different ways."""
    rng = np.random.default_rng(length)
    for shape, dim in [((length,), 0), ((5, length), 1), ((2, length, 19 if length < 5000 else 2), 1)]:
        x, z = rng.normal(size=shape), rng.normal(size=shape) + 1j * rng.normal(size=shape)
        for name, given in [("fft", z), ("ifft", z), ("rfft", x), ("irfft", z)]:
            wanted = getattr(np.fft, name)(given, length, dim, "ortho")
            for dtype, tolerance in [(given.dtype, 1e-13), ("F" if given is z else "f", 2e-5)]:
                got = getattr(fft, name)(treadle.tensor(given.astype(dtype)), length, dim, "ortho")
                assert abs(got.numpy() - wanted).max() < tolerance


def test_nan_stays_in_its_own_signal():
    signals = treadle.ones(6, 8)
    signals[2, 3] = NAN
    assert fft.rfft(signals).isnan().any(1).tolist() == [False, False, True, False, False, False]


@pytest.mark.parametrize("rate", [0.0, 0.3, 9.9, 10, 47, 1e6, 1e15])
@pytest.mark.parametrize("is_batched", [False, True])
def test_poisson_draws_follow_their_distribution(rate, is_batched):
    treadle.manual_seed(0)
    draw = treadle.vmap(treadle.poisson, randomness="different") if is_batched else treadle.poisson
    counts = draw(treadle.full((2, 10_000), rate, dtype=treadle.float64)).numpy().ravel()
    bounds = np.floor(rate + np.linspace(-3, 3, 25) * rate**0.5)
    assert abs((counts <= np.c_[bounds]).mean(1) - scipy.stats.poisson.cdf(bounds, rate)).max() < 0.012


@pytest.mark.parametrize(
    ("name", "parameters", "distribution"),
    [
        ("cauchy_", (1, 2), scipy.stats.cauchy(1, 2)),
        ("geometric_", (0.2,), scipy.stats.geom(0.2)),
        ("log_normal_", (0.5, 0.7), scipy.stats.lognorm(0.7, scale=np.exp(0.5))),
    ],
)
def test_fills_follow_their_distributions(name, parameters, distribution):
    treadle.manual_seed(0)
    draws = getattr(treadle.empty(20_000), name)(*parameters).numpy()
    bounds = distribution.ppf(np.linspace(0.01, 0.99, 25))
    assert abs((draws <= np.c_[bounds]).mean(1) - distribution.cdf(bounds)).max() < 0.012


@pytest.mark.parametrize(("dtype", "value"), [(np.float64, 5e-324), (np.float32, -1e-40)])
def test_frexp_of_a_subnormal_number(dtype, value):
    assert tuple(part.item() for part in treadle.tensor(dtype(value)).frexp()) == np.frexp(dtype(value))


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("columns", [3, 16, 37])
def test_transforms_of_columns_in_whole_and_broken_bundles(dtype, columns):
    x = np.random.default_rng(0).normal(size=(3, 13, 2 * columns)).view(complex).astype(dtype)
    np.testing.assert_allclose(fft.fft2(treadle.tensor(x)).numpy(), np.fft.fft2(x), atol=500 * np.finfo(dtype).eps)
