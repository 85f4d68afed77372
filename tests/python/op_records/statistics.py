import numpy as np

from op_records import COMPLEX, FLOATING, FULL, INTEGER, DType, Op, T, case, inexact, raises

INEXACT = FLOATING + COMPLEX
INF = float("inf")


def spread(function):
    def reference(input, dim=None, unbiased=True, keepdim=False, *, correction=None):
        if isinstance(dim, bool):
            dim, unbiased = None, dim
        ddof = int(unbiased) if correction is None else correction
        return function(input, axis=dim if input.ndim else None, ddof=ddof, keepdims=keepdim)

    return reference


def with_mean(function):
    def reference(input, dim=None, unbiased=True, keepdim=False, *, correction=None):
        axis = None if isinstance(dim, bool) else dim
        return spread(function)(input, dim, unbiased, keepdim, correction=correction), input.mean(
            axis, keepdims=keepdim
        )

    return reference


def logsumexp(input, dim, keepdim=False):
    return np.log(np.exp(input).sum(axis=dim if input.ndim else None, keepdims=keepdim))


def vector_norm(x, ord=2, dim=None, keepdim=False, dtype=None):
    over = {"axis": dim if x.ndim else None, "keepdims": keepdim}
    if ord == 0:
        return (x != 0).sum(**over).astype(np.float64)
    if abs(ord) == INF:
        return (np.max if ord > 0 else np.min)(abs(x), **over)
    return (abs(x) ** ord).sum(**over) ** (1 / ord)


SPREAD_CASES = [
    case(T(37)),
    case(T(3, 5), 1),
    case(T(3, 5), False),
    case(T(3, 5), unbiased=False),
    case(T(3, 5), 0, False, True),
    case(T(3, 5), dim=-1, unbiased=False, keepdim=True),
    case(T(2, 3, 4), (0, 2), correction=2),
    case(T(2, 3), correction=0.5, keepdim=True),
    case(T(), correction=0).kinked(),
    case(T(0, 3), 1),
]
SPREAD_ERRORS = [
    raises(RuntimeError, "floating", T(3, dtype="int64")),
    raises(IndexError, "2", T(3, 3), 2),
]
ORDERS = (1, 3, 1.5, 0.5, -1, INF, -INF, 0)

OPS = [
    Op("var", spread(np.var), SPREAD_CASES, dtypes=INEXACT, errors=SPREAD_ERRORS),
    Op("std", spread(np.std), SPREAD_CASES, dtypes=INEXACT, errors=SPREAD_ERRORS),
    Op("var_mean", with_mean(np.var), [case(T(3, 5), False), case(T(2, 3), 1, correction=0, keepdim=True)], FULL),
    Op("std_mean", with_mean(np.std), [case(T(7)), case(T(3, 5), 0, False, True)], FULL),
    Op(
        "logsumexp",
        inexact(logsumexp),
        [
            case(T(3, 37), 1),
            case(T(2, 3, 4), (0, 2), keepdim=True),
            case(T(), 0),
            case(T(0, 3), 0),
            case(T(0, 3), 1),
            case(T.of([[-INF, -INF], [INF, 1], [-INF, 2]]), 1).only(*FLOATING).kinked(),
        ],
        dtypes=INEXACT + INTEGER,
        errors=[raises(IndexError, "2", T(3, 3), 2)],
    ),
    Op(
        "linalg.vector_norm",
        vector_norm,
        [
            case(T(37)),
            case(T(2, 3, 4), dim=(0, 2), keepdim=True),
            *(case(T(3, 4), order, 1) for order in ORDERS),
            case(T(4), dtype=DType("float64")).only(*FLOATING),
            case(T()),
            case(T(0, 3), dim=0),
            case(T(0, 3), INF, 1),
            *(case(T.of([[0, 0], [0, 2]]), order, 1).kinked() for order in (2, 3, 0.5, -1)),
        ],
        dtypes=INEXACT,
        tolerance=2,
        errors=[
            raises(RuntimeError, "floating", T(3, dtype="int64")),
            raises(RuntimeError, "order inf", T(0), INF),
            raises(RuntimeError, "narrower", T(3, dtype="float64"), dtype=DType("float32")),
        ],
    ),
]
