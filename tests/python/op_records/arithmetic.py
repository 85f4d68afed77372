import operator
from math import inf, nan

import numpy as np

from . import (
    ALL,
    BOOL,
    COMPLEX,
    FLOATING,
    FULL,
    INTEGER,
    NUMERIC,
    REAL,
    Op,
    T,
    case,
    elementwise,
    inexact,
    mask,
    raises,
    within,
)

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -1.5, 2.0, -3.0, 7.0, inf, -inf, nan]
special = case(T.of(SPECIAL, grad=False)).only(*FLOATING)
special_pairs = case(T.of(np.c_[SPECIAL], grad=False), T.of(SPECIAL, grad=False)).only(*FLOATING)
at_zero = case(T.of([0, 2])).kinked()
mismatch = raises(RuntimeError, r"\[2, 3\].*\[4\]|\[4\].*\[2, 3\]", T(2, 3), T(4))
by_zero = raises(RuntimeError, "[zZ]ero", T.of([4, 5], "int64"), T.of([2, 0], "int64"))


def nonzero(*shape):
    def signed(a):
        return a if a.dtype == bool else np.where(np.arange(a.size).reshape(a.shape) % 3, a, -a)

    return T(*shape, low=1, high=4, then=signed)


def with_numbers(make=T):
    return [
        case(make(5), 2).only(*NUMERIC),
        case(make(5), 0.75).only(*FLOATING, *COMPLEX),
        case(make(5), T.of(2, "uint8")).only("int32", *FLOATING, *COMPLEX),
    ]


def binary(name, reference, dtypes, right=T, cases=(), errors=(), **more):
    cases = [*elementwise(T, right), *with_numbers(), special_pairs, *cases]
    return Op(name, reference, cases, dtypes, [mismatch, *errors], **more)


def rounding(name, reference, **more):
    halves = case(T.of([-2.5, -0.5, 0.5, 1.5, 2.5, 1e4], grad=False)).only(*FLOATING)
    return Op(name, lambda x: reference(x).astype(x.dtype), [*elementwise(T), special, halves], REAL, **more)


def add(a, b, alpha=1):
    return a + (b if alpha == 1 else alpha * b)


def div(a, b, rounding_mode=None):
    if rounding_mode == "floor":
        return a // b
    quotient = inexact(np.divide)(a, b)
    return np.trunc(quotient).astype(a.dtype) if rounding_mode else quotient


def symbol(name, function, dtypes, right=T):
    """An operator, with a number on either side, and its augmented form."""
    augmented = getattr(operator, f"i{function.__name__.rstrip('_')}")
    reference = inexact(function) if function is operator.truediv else function

    def forms(function, a, b):
        return function(a, b), function(a, 3), function(3, b)

    def call(torch, a, b):
        return *forms(function, a, b), augmented(a.clone() if a.dtype == function(a, b).dtype else function(a, 1), b)

    return Op(
        f"Tensor.__{name}__",
        lambda a, b: (*forms(reference, a, b), reference(a, b)),
        [case(right(2, 3), right(3))],
        dtypes,
        call=call,
    )


OPS = [
    Op(
        "neg",
        np.negative,
        [*elementwise(T), special],
        NUMERIC,
        [raises(RuntimeError, "bool", mask(2))],
        aliases=["negative"],
    ),
    Op("abs", np.abs, [*elementwise(T), special, at_zero], NUMERIC, aliases=["absolute"]),
    Op("sign", lambda x: x if x.dtype == bool else np.sign(np.nan_to_num(x)), [*elementwise(T), special], BOOL + REAL),
    Op("reciprocal", inexact(np.reciprocal), [*elementwise(nonzero), special], ALL),
    Op("square", np.square, [*elementwise(T), special], NUMERIC),
    binary(
        "add",
        add,
        ALL,
        cases=[case(T(2, 3), T(3), alpha=2).only(*NUMERIC), case(T(3), 2, alpha=-0.5).only(*FLOATING)],
        errors=[raises(RuntimeError, "alpha", T(2, dtype="int64"), T(2, dtype="int64"), alpha=0.5)],
    ),
    binary(
        "sub",
        lambda a, b, alpha=1: a - alpha * b,
        NUMERIC,
        cases=[case(T(2, 3), T(3), alpha=2)],
        errors=[raises(RuntimeError, "bool", mask(2), mask(2)), raises(RuntimeError, "bool", T(2), mask(2))],
        aliases=["subtract"],
    ),
    binary("mul", np.multiply, ALL, cases=[case(T(3), 2 - 1j).only(*FULL, *COMPLEX)], aliases=["multiply"]),
    binary(
        "div",
        div,
        ALL,
        nonzero,
        [case(T(37), nonzero(37), rounding_mode=mode).only(*INTEGER, *FULL) for mode in ("floor", "trunc")],
        [raises(RuntimeError, "nearest", T(2), T(2), rounding_mode="nearest")],
        aliases=["divide", "true_divide"],
    ),
    binary("floor_divide", np.floor_divide, INTEGER + FULL, nonzero, errors=[by_zero], derivatives=0),
    binary("remainder", np.remainder, REAL, nonzero, errors=[by_zero]),
    binary("fmod", np.fmod, REAL, nonzero, errors=[by_zero]),
    Op(
        "pow",
        lambda a, b: a**b,
        [
            *elementwise(within(0.3, 3), within(0, 3)),
            *(case(T(7), exponent) for exponent in (0, 1, 2, 3, 4)),
            *(case(T(7, low=0.3), e).only(*FLOATING, *COMPLEX) for e in (0.5, -0.5, -1, -2, 1.7)),
            case(2, T(7, low=0)),
            case(T.of([0.0, 0.0, 0.0, 2.0]), T.of([0.0, 1.0, 2.0, 0.0])).only(*FULL).kinked(),
            *(case(T.of([0.0, 1.0]), exponent).only(*FULL).kinked() for exponent in (0, 1, 2, 0.5)),
            special_pairs.only(*FULL),
        ],
        NUMERIC,
        [mismatch, raises(RuntimeError, "negative", T(2, dtype="int64"), -1)],
    ),
    Op(
        "lerp",
        lambda a, b, weight: a + weight * (b - a),
        [*elementwise(T, T, within(0, 1)), case(T(5), T(5), 0.25), case(T(5), T(5), 1.5)],
        FLOATING + COMPLEX,
        [raises(RuntimeError, "float64", T(2), T(2, dtype="float64"), 0.5)],
    ),
    Op(
        "addcmul",
        lambda x, a, b, value=1: x + value * a * b,
        [*elementwise(T, T, T), case(T(5), T(5), T(5), value=2)],
        NUMERIC,
    ),
    Op(
        "addcdiv",
        lambda x, a, b, value=1: x + value * a / b,
        [*elementwise(T, T, nonzero), case(T(5), T(5), nonzero(5), value=-0.5)],
        FLOATING + COMPLEX,
    ),
    rounding("floor", np.floor),
    rounding("ceil", np.ceil),
    rounding("trunc", np.trunc),
    rounding("fix", np.trunc),
    rounding("round", np.round),
    Op("round decimals", np.round, [case(T(9, low=-99, high=99), decimals=d) for d in (2, -1)], FULL),
    Op("Tensor.__neg__", lambda x: (-x, +x, abs(x)), elementwise(T), NUMERIC, call=lambda _, x: (-x, +x, abs(x))),
    symbol("add", operator.add, NUMERIC),
    symbol("sub", operator.sub, NUMERIC),
    symbol("mul", operator.mul, NUMERIC),
    symbol("truediv", operator.truediv, NUMERIC, nonzero),
    symbol("mod", operator.mod, INTEGER + FULL, nonzero),
    symbol("floordiv", operator.floordiv, INTEGER, nonzero),
    symbol("pow", operator.pow, NUMERIC, within(0.5, 3)),
    symbol("and", operator.and_, INTEGER),
    symbol("or", operator.or_, INTEGER),
    symbol("xor", operator.xor, INTEGER),
]
