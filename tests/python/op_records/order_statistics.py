import warnings

import numpy as np
import scipy.stats

from . import FULL, Op, T, case, raises

SOME = ("int32", "bfloat16", *FULL)
NAN, INF = np.nan, np.inf
HOLES = T.of([[3, NAN, 1, 2, 0], [NAN, 5, NAN, 4, 7]])


def picked(x, dim, keepdim, choose):
    """`choose` gives a position for a line."""
    positions = np.expand_dims(np.apply_along_axis(choose, dim, np.atleast_1d(x)), dim)
    results = np.take_along_axis(np.atleast_1d(x), positions, dim), positions
    return results if keepdim and x.ndim else [result.squeeze(dim) for result in results]


def kthvalue(x, k, dim=-1, keepdim=False):
    return picked(x, dim, keepdim, lambda line: line.argsort()[k - 1])


def mode(x, dim=-1, keepdim=False):
    return picked(x, dim, keepdim, lambda line: np.flatnonzero(line == scipy.stats.mode(line).mode)[-1])


def nanmedian(x, dim=None, keepdim=False):
    if dim is None:
        return nanmedian(x.ravel(), 0)[0]
    return picked(x, dim, keepdim, lambda line: line.argsort()[max((line == line).sum() - 1, 0) // 2])


def quantile(name):
    def reference(x, q, dim=None, keepdim=False, interpolation="linear"):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return getattr(np, name)(x, q, dim, keepdims=keepdim, method=interpolation)

    cases = [
        case(T(3, 6), 0.3),
        case(T(), 0.5),
        case(T(2, 6, 3), T.of([0.1, 0.75]), 1, True),
        case(HOLES, 0.3, 1).kinked(),
    ]
    cases += [case(T(2, 6), 0.35, 1, interpolation=way) for way in ("lower", "higher", "nearest", "midpoint")]
    errors = [raises(RuntimeError, "0 to 1", T(3), q) for q in (1.5, T.of([0.5, -1]))]
    return Op(
        name, reference, cases, FULL, [*errors, raises(RuntimeError, "one element", T(0), 0.5)], has_own_strides=True
    )


def running(name, extreme):
    def reference(x, dim):
        lines = np.atleast_1d(x)
        values = extreme.accumulate(lines, dim)
        positions = np.where((lines == values) | (lines != lines), np.indices(lines.shape)[dim], 0)
        return values.reshape(x.shape), np.maximum.accumulate(positions, dim).reshape(x.shape)

    cases = [case(T(3, 11), 1), case(T(6, 2), 0), case(T(), 0), case(T(0, 2), 0), case(HOLES, 1).only(*FULL).kinked()]
    return Op(name, reference, cases, ("bool", *SOME), [raises(IndexError, "", T(2), 1)])


def unique_consecutive(x, return_inverse=False, return_counts=False, dim=None):
    rows = x.ravel() if dim is None else np.moveaxis(x, dim, 0)
    is_first = np.array([i == 0 or (rows[i] != rows[i - 1]).any() for i in range(len(rows))], bool)
    inverse = is_first.cumsum() - 1
    results = [np.moveaxis(rows[is_first], 0, dim or 0), inverse.reshape(x.shape if dim is None else -1)]
    return results[: 1 + return_inverse] + [np.bincount(inverse)] * return_counts


OPS = [
    Op(
        "kthvalue",
        kthvalue,
        [case(T(3, 5), 2), case(T(4, 2), 4, 0, True), case(T(), 1), case(HOLES, 3).kinked()],
        FULL,
        [raises(RuntimeError, "`k`", T(3), 4), raises(IndexError, "empty", T(0), 1)],
    ),
    Op(
        "mode",
        mode,
        [case(T.of([[1, 3, 3, 1, 2], [4, 0, 2, 2, 2]])).kinked(), case(T.of([[5], [1], [2]]), 0, True), case(T())],
        SOME,
        [raises(IndexError, "empty", T(2, 0))],
    ),
    Op(
        "nanmedian",
        nanmedian,
        [case(T(3, 4)), case(T(3, 4), 1), case(T(), 0), case(HOLES).kinked(), case(HOLES, 1, True).kinked()],
        FULL,
    ),
    quantile("quantile"),
    quantile("nanquantile"),
    Op("msort", lambda x: np.sort(x, 0), [case(T(4, 3)), case(T(0))], FULL),
    running("cummax", np.maximum),
    running("cummin", np.minimum),
    Op(
        "logcumsumexp",
        lambda x, dim: np.logaddexp.accumulate(np.atleast_1d(x), dim).reshape(x.shape),
        [
            case(T(3, 11), 1),
            case(T(6, 2), 0),
            case(T(), 0),
            case(T(0, 2), 0),
            case(T.of([-900, -901, -INF, -INF, 900, 2]), 0).only("float64").kinked(),
        ],
        ("bfloat16", *FULL),
    ),
    Op(
        "unique_consecutive",
        unique_consecutive,
        [
            case(T.of([[1, 1, 2], [2, 3, 1]]), True, True),
            case(T.of([[1, 1, 2], [2, 2, 1]]), True, True, 1),
            case(T(), return_counts=True),
            case(T(0), True, True),
            case(T.of([1, NAN, NAN])).only(*FULL),
        ],
        SOME,
        derivatives=0,
        has_own_strides=True,
    ),
]
