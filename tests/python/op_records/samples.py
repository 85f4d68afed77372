import numpy as np
import scipy.integrate

from . import COMPLEX, FULL, Op, T, case, inexact, raises


def rising(count):
    return T(count, then=np.sort)


def weights(*shape):
    return T(*shape, low=0.5, high=2)


def histc(x, bins, min=0, max=0):
    low, high = (min, max) if min != max else (x.min(), x.max())
    return np.histogram(x[x == x], bins, (low - (low == high), high + (low == high)))[0].astype(float)


def histogram(x, bins, range=None, weight=None, density=False):
    counts, edges = np.histogram(x, bins, range, weights=weight, density=density)
    return counts.astype(float), edges


def histogramdd(x, bins, range=None, weight=None, density=False):
    return np.histogramdd(x, bins, range and np.reshape(range, (-1, 2)), density, weight)


def renorm(x, p, dim, maxnorm):
    norms = (abs(x) ** p).sum(tuple(d for d in range(x.ndim) if d != dim), keepdims=True) ** (1 / p)
    return x * np.where(norms > maxnorm, maxnorm / (norms + 1e-7), 1)


def integral(name, reference, **more):
    cases = [case(T(3, 5)), case(T(4, 2), dx=0.5, dim=0), case(T(4, 2), rising(4), dim=0), case(T(2, 3), T(2, 3))]
    return Op(
        name,
        inexact(lambda y, x=None, dx=1.0, dim=-1: reference(y, x, dx, dim)),
        cases,
        ("int32", *FULL, "complex64"),
        [raises(RuntimeError, "points", T(3), T(2))],
        **more,
    )


def gradient(x, spacing=1, dim=None, edge_order=1):
    return np.gradient(x, *(spacing if isinstance(spacing, list) else [spacing]), axis=dim, edge_order=edge_order)


OPS = [
    Op(
        "histc",
        histc,
        [case(T(5, 8), 7), case(T(30), 4, -1, 2), case(T.of([2, 2]), 3), case(T.of([0, 1, np.nan, 4]), 4, 0, 4)],
        FULL,
        [raises(RuntimeError, "finite", T.of([1, np.inf]), 3), raises(RuntimeError, "`bins`", T(2), 0)],
        derivatives=0,
    ),
    Op(
        "histogram",
        histogram,
        [
            case(T(5, 8), 7),
            case(T(30), 4, range=(-1, 2), weight=weights(30), density=True),
            case(T.of([0, 1, 1.5, 4, 5]), T.of([0, 1, 4])),
            case(T(0), 2),
        ],
        FULL,
        derivatives=0,
    ),
    Op(
        "histogramdd",
        histogramdd,
        [
            case(T(30, 2), [3, 2]),
            case(T(30, 2), 2, range=[-2, 2, 0, 3], weight=weights(30), density=True),
            case(T(30, 2), [rising(3), rising(4)]),
        ],
        FULL,
        [raises(RuntimeError, "dimensions", T(5, 2), [3])],
        derivatives=0,
    ),
    Op(
        "cov",
        inexact(lambda x, correction=1, **weights: np.cov(x, ddof=correction, **weights)),
        [
            case(T(3, 6)),
            case(T(5), correction=0),
            case(T(2, 4), fweights=T.of([1, 3, 0, 2], "int64"), aweights=weights(4)).only(*FULL),
        ],
        ("int32", *FULL, *COMPLEX),
        [raises(RuntimeError, "negative", T(2, 2), fweights=T.of([1, -1], "int64"))],
    ),
    Op("corrcoef", np.corrcoef, [case(T(3, 6)).kinked(), case(T(5))], FULL + COMPLEX),
    Op(
        "renorm",
        renorm,
        [case(T(4, 3), 2, 0, 3), case(T(2, 3, 2), 1, 1, 6), case(T(0, 2), 2, 0, 1)],
        ("bfloat16", *FULL),
        [raises(RuntimeError, "2 dimensions", T(3), 2, 0, 1)],
    ),
    integral("trapezoid", scipy.integrate.trapezoid, aliases=["trapz"]),
    integral("cumulative_trapezoid", scipy.integrate.cumulative_trapezoid),
    Op(
        "gradient",
        inexact(gradient),
        [
            case(T(3, 4)),
            case(T(3, 4), spacing=[2, 0.5], edge_order=2),
            case(T(2, 5), spacing=[rising(5)], dim=1).only(*FULL),
            case(T(5, 2), spacing=[rising(5)], dim=0, edge_order=2).only(*FULL),
        ],
        ("int32", *FULL),
        [raises(RuntimeError, "more points", T(1))],
        tolerance=4,
        has_own_strides=True,
    ),
]
