from math import inf, nan

import numpy as np

from . import ALL, BOOL, COMPLEX, FLOATING, FULL, REAL, DType, Op, T, case, raises

ROWS = [[1.0, nan, 3.0, nan], [-inf, -inf, -inf, -inf], [2.0, inf, 0.0, inf]]


def along(function):
    """A NumPy reduction with PyTorch's keywords, and its way of taking a scalar for a vector."""

    def reference(x, dim=None, keepdim=False, **more):
        return function(x, axis=dim if x.ndim else None, keepdims=keepdim, **more)

    return reference


def one_dim(make=T):
    return [
        case(make(3, 4, 5), 1),
        case(make(3, 37), dim=-1, keepdim=True),
        case(make(19, 3), dim=0),
        case(make(3, 1), 1),
        case(make(), 0),
        case(make(0, 3), 1),
        case(T.of(ROWS, grad=False), 1).only(*FLOATING),
        case(T.of(np.repeat(ROWS, 10, 1), grad=False), 1).only(*FULL),
    ]


def whole(make=T):
    return [case(make(3, 4)), case(make())]


several_dims = [case(T(3, 4, 5), (0, 2)), case(T(2, 3, 4, 2), dim=(-1, 1), keepdim=True), case(T(2, 3), (1, 0))]
of_nothing = [case(T(0, 3)), case(T(0, 3), 0), case(T(2, 0), 1, True)]
large = [case(T(3, 4100, grad=False), 1).only("float64", "int64"), case(T(4100, 3, grad=False), 0).only("float64")]
ties = [case(T.of([[1, 1, 0], [0, 1, 0]]), 1).kinked(), case(T.of([[1, 1, 0], [0, 1, 0]])).kinked()]
converting = [case(T(3, 4), 1, dtype=DType("float64")).only(*BOOL, *REAL)]
bad_dim = raises(IndexError, "2", T(2, 3), 2)
repeated_dim = raises(RuntimeError, "1", T(2, 3), (1, -1))
empty_dim = raises(IndexError, "1", T(2, 0), 1)
empty_whole = raises(RuntimeError, "", T(0))


def with_indices(value, position):
    return lambda x, *args, **kwargs: (along(value)(x, *args, **kwargs), along(position)(x, *args, **kwargs))


def truth(function):
    return lambda x, *args, **kwargs: along(function)(x, *args, **kwargs).astype(
        x.dtype if x.dtype == "uint8" else bool
    )


def extremes(name, value, position):
    dtypes = BOOL + REAL
    return [
        Op(f"a{name}", along(value), [*whole(), *one_dim(), *several_dims, *ties], dtypes, [bad_dim, empty_dim]),
        Op(f"arg{name}", along(position), [*whole(), *one_dim(), *ties, *large], REAL, [bad_dim, empty_dim]),
        Op(name, value, [*whole(), ties[1]], dtypes, [empty_whole]),
        Op(f"{name} along", with_indices(value, position), [*one_dim(), ties[0]], dtypes, [bad_dim, empty_dim]),
    ]


def near_one(*shape):
    return T(*shape, low=0.5, high=1.1)


everything = [*whole(), *one_dim(), *several_dims, *of_nothing]

OPS = [
    Op("sum", along(np.sum), [*everything, *large, *converting], ALL, [bad_dim, repeated_dim]),
    Op(
        "mean",
        along(lambda x, dtype=None, **over: x.sum(**over) / np.ones(x.shape).sum(**over)),
        [*whole(), *one_dim(), *several_dims, *(call.kinked() for call in of_nothing), *large, *converting],
        FLOATING + COMPLEX,
        [bad_dim, raises(RuntimeError, "int64", T(2, dtype="int64"))],
    ),
    Op(
        "prod",
        along(np.prod),
        [
            *whole(),
            *one_dim(near_one),
            *of_nothing,
            *converting,
            case(T.of([[2, 0, 3], [0, 5, 0], [1, 2, 3]]), 1),
        ],
        ALL,
        [bad_dim],
        tolerance=2,
    ),
    *extremes("max", np.max, np.argmax),
    *extremes("min", np.min, np.argmin),
    Op("all", truth(np.all), everything, ALL, [bad_dim], derivatives=0),
    Op("any", truth(np.any), everything, ALL, [bad_dim], derivatives=0),
    Op(
        "count_nonzero",
        lambda x, dim=None: np.int64(np.count_nonzero(x, dim)),
        [*whole(), case(T(3, 4), 1), case(T(2, 3, 4), (0, 2)), case(T(0, 2), 0)],
        ALL,
        [bad_dim],
        derivatives=0,
    ),
    Op(
        "Tensor.sum_to_size",
        lambda x, *size: x.sum(0).sum(1, keepdims=True),
        [case(T(2, 3, 4), 3, 1), case(T(2, 3, 4), (3, 1))],
        FULL,
        [raises(RuntimeError, r"\[2\]", T(2, 3), 2)],
    ),
]
