import math

import numpy as np

from . import ALL, BOOL, COMPLEX, FLOATING, FULL, REAL, Op, T, case, elementwise, inexact, raises, within

INF, NAN = math.inf, math.nan
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 1e-30, 100.0, -100.0, 1e10, -1e10, INF, -INF, NAN]


def function(name, reference, make=T, dtypes=ALL, aliases=()):
    cases = [*elementwise(make), case(T.of(SPECIAL, grad=False)).only(*FLOATING)]
    if make is T or make is positive:
        on_axes, tiny = T.of([0.5, 2, 0.5j]), T.of(1e-4 + 1e-4j, grad=False)
        cases += [case(on_axes).only(*COMPLEX), case(tiny).only(*COMPLEX)]
    return Op(name, inexact(reference), cases, dtypes, aliases=aliases)


def of_two(name, reference, dtypes, *cases, **more):
    special = case(T.of(np.c_[SPECIAL], grad=False), T.of(SPECIAL, grad=False)).only(*FULL)
    return Op(name, inexact(reference), [*elementwise(T, T), special, *cases], dtypes, **more)


positive = within(0.2, 5)
unit = within(-0.9, 0.9)

OPS = [
    function("sqrt", np.sqrt, positive),
    function("rsqrt", lambda x: 1 / np.sqrt(x), positive),
    function("exp", np.exp),
    function("exp2", np.exp2),
    function("expm1", np.expm1),
    function("log", np.log, positive),
    function("log2", np.log2, positive),
    function("log10", np.log10, positive),
    function("log1p", np.log1p, within(-0.8, 5)),
    function("sin", np.sin),
    function("cos", np.cos),
    function("tan", np.tan, within(-1.4, 1.4)),
    function("asin", np.arcsin, unit, aliases=["arcsin"]),
    function("acos", np.arccos, unit, aliases=["arccos"]),
    function("atan", np.arctan, aliases=["arctan"]),
    function("sinh", np.sinh),
    function("cosh", np.cosh),
    function("tanh", np.tanh),
    function("erf", np.vectorize(math.erf, otypes=[float]), dtypes=BOOL + REAL),
    function("sigmoid", lambda x: 1 / (1 + np.exp(-x))),
    of_two(
        "atan2",
        np.arctan2,
        BOOL + REAL,
        case(T.of([0, 0]), T.of([0, 1])).kinked(),
        aliases=["arctan2"],
        errors=[raises(RuntimeError, r"atan2.*\[2\].*\[3\]", T(2), T(3))],
    ),
    of_two("hypot", np.hypot, FLOATING),
]
