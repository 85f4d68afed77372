"""The records hold ordinary points. `test_special_functions.py` has the tails and the poles."""

import numpy as np
import scipy.special as exact

from . import FULL, Op, T, case, elementwise, inexact, raises, within

DTYPES = ("int32", "bfloat16", *FULL)
wide, positive, chance = within(-12, 12), within(0.2, 12), within(0.02, 0.98)


def of_one(name, reference, make=wide, dtypes=DTYPES, **more):
    return Op(name, inexact(reference), [case(make(37)), case(make()), case(make(0, 3))], dtypes, **more)


def without_derivative(name, reference, make=wide):
    # PyTorch's Bessel functions are good to about seven digits, even in float64.
    cases = [case(make(37)).only("int32", "float32"), case(make(3, 2)).only("float64").differs("more exact")]
    return Op(f"special.{name}", inexact(reference), cases, ("int32", *FULL), derivatives=0)


def polynomial(name, reference, make=T):
    def of_degree(x, n):
        return np.where(n < 0, 0, reference(np.maximum(n, 0).astype(int), x))

    cases = [case(make(9), 4), case(make(3), 0), case(make(5, 1), T.of([-1, 0, 1, 2, 5.5])), case(make(0), 2)]
    return Op(f"special.{name}", of_degree, cases, FULL, derivatives=0, tolerance=4)


def chebyshev(kind):
    sign = {"v": -1, "w": 1}.get(kind)
    if sign is None:
        return getattr(exact, f"eval_cheby{kind}")
    return lambda n, x: exact.eval_chebyu(n, x) + sign * exact.eval_chebyu(n - 1, x)


def shifted(function):
    return lambda n, x: function(n, 2 * x - 1)


OPS = [
    of_one("i0", exact.i0, aliases=["special.i0"]),
    of_one("special.i1", exact.i1),
    of_one("special.i0e", exact.i0e, within(-12, 11)),
    of_one("special.i1e", exact.i1e, within(-12, 11)),
    without_derivative("modified_bessel_i0", exact.i0),
    without_derivative("modified_bessel_i1", exact.i1),
    without_derivative("bessel_j0", exact.j0),
    without_derivative("bessel_j1", exact.j1),
    without_derivative("bessel_y0", exact.y0, positive),
    without_derivative("bessel_y1", exact.y1, positive),
    without_derivative("modified_bessel_k0", exact.k0, positive),
    without_derivative("modified_bessel_k1", exact.k1, positive),
    without_derivative("scaled_modified_bessel_k0", exact.k0e, positive),
    without_derivative("scaled_modified_bessel_k1", exact.k1e, positive),
    without_derivative("spherical_bessel_j0", lambda x: np.sinc(x / np.pi)),
    without_derivative("airy_ai", lambda x: exact.airy(x)[0]),
    of_one("special.erfcx", exact.erfcx, within(-2, 9)),
    of_one("special.ndtr", exact.ndtr, T),
    of_one("special.log_ndtr", exact.log_ndtr),
    of_one("special.ndtri", exact.ndtri, chance, FULL),
    of_one("special.entr", exact.entr, positive),
    Op(
        "special.xlog1py",
        inexact(exact.xlog1py),
        [*elementwise(T, positive), case(2, positive(3)), case(T.of([0, 0, 1]), T.of([-1, np.nan, -1])).kinked()],
        FULL,
    ),
    of_one("sinc", np.sinc, within(-3, 2), ("int32", *FULL, "complex128"), aliases=["special.sinc"]),
    Op("sinc at 0", np.sinc, [case(T.of([0, 1e-3, -0.03]))], FULL, differs="PyTorch's derivative cancels there"),
    Op(
        "polygamma",
        inexact(exact.polygamma),
        [case(1, positive(9)), case(0, positive()), case(3, positive(2, 2)), case(2, positive(0))],
        ("int32", "float32"),
        [raises(RuntimeError, "order", -1, T(2))],
        aliases=["special.polygamma"],
    ),
    Op(
        "Tensor.polygamma",
        lambda x, n: exact.polygamma(n, x),
        [case(T.of([0.7, -0.4, -2.3, 30]), n) for n in (1, 2, 3)],
        ["float64"],
        differs="PyTorch's trigamma is good to only nine digits",
    ),
    Op(
        "mvlgamma",
        inexact(exact.multigammaln),
        [case(within(2, 9)(2, 3), 3), case(positive(), 1)],
        DTYPES,
        [raises(RuntimeError, "at least 1", T(2), 0)],
        aliases=["special.multigammaln"],
    ),
    *(
        Op(name, reference, elementwise(within(0.2, 12, grad=False), positive), FULL, tolerance=20, aliases=[alias])
        for name, reference, alias in [
            ("igamma", exact.gammainc, "special.gammainc"),
            ("igammac", exact.gammaincc, "special.gammaincc"),
        ]
    ),
    Op(
        "special.zeta",
        inexact(exact.zeta),
        [*elementwise(within(1.2, 6, grad=False), within(0.5, 9)), case(3, T.of([-1.3, -0.2]))],
        FULL,
    ),
    *(polynomial(f"chebyshev_polynomial_{kind}", chebyshev(kind), within(-1.2, 1.2)) for kind in "tuvw"),
    *(polynomial(f"shifted_chebyshev_polynomial_{kind}", shifted(chebyshev(kind)), chance) for kind in "tuvw"),
    polynomial("hermite_polynomial_h", exact.eval_hermite),
    polynomial("hermite_polynomial_he", exact.eval_hermitenorm),
    polynomial("laguerre_polynomial_l", exact.eval_laguerre),
    polynomial("legendre_polynomial_p", exact.eval_legendre),
]
