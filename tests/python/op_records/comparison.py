import numpy as np

from . import ALL, BOOL, COMPLEX, FLOATING, INTEGER, REAL, Op, T, case, elementwise, inexact, mask, raises
from .arithmetic import SPECIAL, mismatch, special, special_pairs

special_complex = case(T.of([complex(a, b) for a in SPECIAL for b in SPECIAL[-4:]])).only(*COMPLEX)


def comparison(name, reference, dtypes=BOOL + REAL, **more):
    cases = [*elementwise(T, T), case(T(9), 1), case(T(9), 1.25), special_pairs]
    return Op(name, reference, cases, dtypes, [mismatch], derivatives=0, **more)


def predicate(name, reference, dtypes=ALL):
    return Op(name, reference, [*elementwise(T), special, special_complex], dtypes, derivatives=0)


def logical(name, reference):
    cases = [*elementwise(T, T), special_pairs, case(T(9), mask(9))]
    return Op(name, reference, cases, ALL, [mismatch], derivatives=0)


def bitwise(name, reference):
    errors = [raises(RuntimeError, "float32", T(2, dtype="float32"), T(2, dtype="float32"))]
    return Op(name, reference, [*elementwise(T, T), case(T(9), 5).only(*INTEGER)], BOOL + INTEGER, errors)


near = [
    case(T(9), T(9), atol=1.5),
    case(T(9), T(9), rtol=0.6, atol=0.0),
    special_pairs,
    case(*special_pairs.args, equal_nan=True).only(*FLOATING),
]
mixed_dtypes = raises(RuntimeError, "float64", T(2), T(2, dtype="float64"))

OPS = [
    comparison("eq", np.equal, ALL),
    comparison("ne", np.not_equal, ALL, aliases=["not_equal"]),
    comparison("lt", np.less, aliases=["less"]),
    comparison("le", np.less_equal, aliases=["less_equal"]),
    comparison("gt", np.greater, aliases=["greater"]),
    comparison("ge", np.greater_equal, aliases=["greater_equal"]),
    predicate("isnan", np.isnan),
    predicate("isinf", np.isinf),
    predicate("isfinite", np.isfinite),
    Op("isclose", inexact(np.isclose), [*elementwise(T, T), *near], ALL, [mixed_dtypes], derivatives=0),
    Op("allclose", inexact(np.allclose), [*elementwise(T, T), *near], ALL, [mixed_dtypes], derivatives=0),
    Op(
        "equal",
        np.array_equal,
        [*elementwise(T, T), case(T.of([1, 0]), T.of([1, 0])), case(T(0), T(0)), case(T.of([1]), T.of(1))],
        ALL,
        derivatives=0,
    ),
    predicate("logical_not", np.logical_not),
    logical("logical_and", np.logical_and),
    logical("logical_or", np.logical_or),
    logical("logical_xor", np.logical_xor),
    Op("bitwise_not", np.invert, elementwise(T), BOOL + INTEGER, aliases=["Tensor.__invert__"]),
    bitwise("bitwise_and", np.bitwise_and),
    bitwise("bitwise_or", np.bitwise_or),
    bitwise("bitwise_xor", np.bitwise_xor),
]
