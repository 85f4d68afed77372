import math
from statistics import NormalDist

import numpy as np
import scipy.special

from . import BOOL, FLOATING, FULL, REAL, Op, T, case, elementwise, inexact, raises, within
from .analysis import SPECIAL, function, positive, unit

pairs = case(T.of(np.c_[SPECIAL], grad=False), T.of(SPECIAL, grad=False)).only(*FULL)


@np.vectorize(otypes=[float])
def erfinv(y):
    if not abs(y) < 1:
        return y * np.inf if abs(y) == 1 else np.nan
    return NormalDist().inv_cdf((y + 1) / 2) / np.sqrt(2)


def logit(p, eps=None):
    p = p if eps is None else p.clip(eps, 1 - eps)
    return np.log(p / (1 - p))


OPS = [
    function("asinh", np.arcsinh, dtypes=BOOL + REAL, aliases=["arcsinh"]),
    function("acosh", np.arccosh, within(1.1, 5), BOOL + REAL, ["arccosh"]),
    function("atanh", np.arctanh, unit, BOOL + REAL, ["arctanh"]),
    function("erfc", np.vectorize(math.erfc, otypes=[float]), dtypes=BOOL + REAL),
    function("lgamma", lambda x: scipy.special.gammaln(np.where(np.isinf(x), np.inf, x)), positive, BOOL + REAL),
    function("digamma", scipy.special.digamma, positive, BOOL + REAL),
    function("erfinv", erfinv, within(-0.999, 0.999), BOOL + REAL),
    function("deg2rad", np.deg2rad, dtypes=BOOL + REAL),
    function("rad2deg", np.rad2deg, dtypes=BOOL + REAL),
    Op(
        "logit",
        logit,
        [*elementwise(within(0.05, 0.95)), case(T(9, low=-0.2, high=1.2), 0.125), case(T.of([0, 1, 2], grad=False))],
        errors=[raises(NotImplementedError, "complex64", T(2, dtype="complex64"))],
    ),
    Op("logaddexp", np.logaddexp, [*elementwise(T, T), pairs, case(T.of([1, 900]), T.of([1, 899])).only(*FULL)]),
    Op(
        "xlogy",
        inexact(lambda x, y: np.where((x == 0) & (y == y), 0, x * np.log(y))),
        [*elementwise(T, positive), case(2, positive(3)), case(T(3), 2), pairs],
        REAL,
    ),
    Op(
        "copysign",
        inexact(np.copysign),
        [*elementwise(T, T), case(T(3), -0.0), case(T(3, 1), T.of(SPECIAL, grad=False)).only(*FLOATING)],
        REAL,
    ),
]
