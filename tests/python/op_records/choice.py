from math import inf, nan

import numpy as np

from . import ALL, BOOL, FLOATING, FULL, REAL, Op, T, case, elementwise, mask, raises
from .arithmetic import SPECIAL, mismatch, special, special_pairs

ties = case(T.of([1, 2, 3]), T.of([1, 0, 3])).kinked()
specials = T.of(SPECIAL, grad=False)


def clamp(x, min=None, max=None):
    x = x if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


OPS = [
    Op(
        "where",
        np.where,
        [*elementwise(mask, T, T), case(mask(5), T(5), -inf).only(*FLOATING), case(mask(5), 2, T(5)).only(*REAL)],
        ALL,
        [
            raises(RuntimeError, "bool", T(2), T(2), T(2)),
            raises(RuntimeError, "300", mask(2), T(2, dtype="uint8"), 300),
        ],
    ),
    Op("where numbers", np.where, [case(mask(5), 1.5, 0), case(mask(5), 1, 0), case(mask(5), True, False)], BOOL),
    Op("Tensor.where", lambda x, condition, y: np.where(condition, x, y), elementwise(T, mask, T), ALL),
    Op(
        "masked_fill",
        lambda x, where, value: np.where(where, np.asarray(value).astype(x.dtype), x),
        [
            case(T(3, 4), mask(4), 1),
            case(T(3, 4), mask(3, 1), T()),
            case(T(4), mask(3, 4), 2.5),
            case(T(4), mask(4), -inf).only(*FLOATING),
            case(T(), mask(), 0),
            case(T(0, 2), mask(2), 0),
        ],
        ALL,
        [
            raises(RuntimeError, "bool", T(2), T(2), 0),
            raises(RuntimeError, r"\[2\]", T(2), mask(2), T(2)),
            raises(RuntimeError, "float16", T(2, dtype="float16"), mask(2), -1e9),
        ],
    ),
    Op("maximum", np.maximum, [*elementwise(T, T), special_pairs, ties], BOOL + REAL, [mismatch]),
    Op("minimum", np.minimum, [*elementwise(T, T), special_pairs, ties], BOOL + REAL, [mismatch]),
    Op("max of two", np.maximum, [*elementwise(T, T), ties], BOOL + REAL),
    Op("min of two", np.minimum, [*elementwise(T, T), ties], BOOL + REAL),
    Op(
        "clamp",
        clamp,
        [
            *elementwise(T, min=0, max=2),
            *elementwise(T, T, T),
            case(T(9), 1),
            case(T(9), max=1),
            case(T(9), max=T(9)),
            case(T(9), 2, 1),
            case(T(9), 0.5, 1.5),
            case(T.of([0, 1, 2, 3]), 1, 2).kinked(),
            case(T.of([0, 1, 2, 3]), T.of([1]), T.of([2])).kinked(),
            case(specials, -1, 1).only(*FLOATING),
            case(specials, nan).only(*FLOATING),
        ],
        REAL,
        [raises(RuntimeError, "min", T(2)), raises(RuntimeError, "int8", T(2, dtype="int8"), 200)],
        aliases=["clip"],
    ),
    Op("relu", lambda x: np.maximum(x, 0), [*elementwise(T), special, case(T.of([0, 1])).kinked()], REAL),
    Op(
        "nan_to_num",
        np.nan_to_num,
        [
            *elementwise(T),
            case(specials).only("float64"),
            case(T.of(SPECIAL), nan=2.0, posinf=9.0, neginf=-9.0).only(*FULL),
        ],
        BOOL + REAL,
    ),
]
