import numpy as np

from . import BOOL, COMPLEX, FLOATING, FULL, HALF, INTEGER, Op, T, case, elementwise, inexact, raises, within
from .analysis import INF, NAN, SPECIAL

SOME = ("int32", "float16", *FULL)
EDGES = T.of([*SPECIAL, 5e-324, 1e-40, -1e308], grad=False)
PAIRS = case(T.of(np.c_[SPECIAL], grad=False), T.of(SPECIAL, grad=False)).only(*FULL)


def of_one(name, reference, dtypes=SOME + COMPLEX, **more):
    return Op(name, reference, [*elementwise(T), case(EDGES).only(*FULL)], dtypes, **more)


def frexp(x):
    mantissa, exponent = np.frexp(x)
    return mantissa, exponent.astype(np.int32)


def nextafter(dtype):
    def reference(x, y):
        return np.nextafter(x.astype(dtype), y.astype(dtype)).astype(float)

    # The tolerance would hide the step.
    cases = [*elementwise(T, T), case(T.of(np.c_[SPECIAL]), T.of(SPECIAL))]
    return Op(f"nextafter {dtype}", reference, cases, [dtype], derivatives=0, tolerance=0)


def fake_quantize(x, scale, zero_point, *rest):
    *axis, low, high = rest
    if axis:
        scale, zero_point = (part.reshape(-1, *[1] * (x.ndim - 1 - axis[0])) for part in (scale, zero_point))
    return (np.clip(np.round(x / scale) + zero_point, low, high) - zero_point) * scale


def fills(name, *args):
    return Op(f"Tensor.{name}", None, [case(T(2, 3), *args), case(T(0), *args)], FULL, derivatives=0, random=True)


OPS = [
    of_one("positive", np.positive, errors=[raises(RuntimeError, "bool", T(2, dtype="bool"))]),
    Op(
        "sgn",
        np.sign,
        [*(call.only("int32", "float16", *COMPLEX) for call in elementwise(T)), case(T.of([0.0, -2], grad=False))],
        SOME + COMPLEX,
    ),
    of_one("conj_physical", np.conj),
    of_one("isreal", np.isreal),
    of_one("isposinf", np.isposinf, BOOL + SOME),
    of_one("isneginf", np.isneginf, BOOL + SOME),
    of_one("signbit", np.signbit, SOME),
    Op("frexp", frexp, [*elementwise(T), case(T.of([*SPECIAL, -1e308], grad=False)).only(*FULL)], FLOATING),
    *map(nextafter, ("float16", *FULL)),
    Op(
        "rsub",
        lambda x, y, alpha=1: y - alpha * x,
        [*elementwise(T, T), case(T(3), 2, alpha=3)],
        SOME + COMPLEX,
    ),
    Op("ldexp", lambda x, y: x * 2.0**y, elementwise(T, T), FULL),
    Op(
        "ldexp by integers",
        np.ldexp,
        [case(T(4), T(4, dtype="int32")), case(T.of([2.0**-140, 0, INF], grad=False), T.of([200, 900, -900], "int32"))],
        FULL,
    ),
    Op(
        "heaviside",
        lambda x, y: np.where(x == 0, y, x > 0).astype(x.dtype),
        [*elementwise(T, T), case(T.of([0, -1, 2]), T(3))],
        SOME,
        [raises(RuntimeError, "same dtype", T(2), T(2, dtype="int64"))],
        derivatives=0,
    ),
    *(
        Op(
            name,
            getattr(np, name),
            [*elementwise(T, T), PAIRS, case(T.of([1, NAN]), T.of([1, 2])).only(*FULL).kinked()],
            SOME,
        )
        for name in ("fmax", "fmin")
    ),
    Op(
        "float_power",
        np.float_power,
        [call.gives("float64") for call in [*elementwise(within(1, 3), T), case(T(3), 2), case(2, T(3))]],
        ("int32", *FULL),
    ),
    Op("logaddexp2", inexact(np.logaddexp2), [*elementwise(T, T), PAIRS], HALF + FULL),
    *(
        Op(
            name,
            getattr(np, name),
            [
                *elementwise(within(-11, 12), within(-11, 12)),
                case(T.of([7540113804746346429, 0]), T.of([4660046610375530309, 0])).only("int64"),
            ][: 4 if name == "lcm" else 5],
            INTEGER,
            [raises(NotImplementedError, "integers", T(2, dtype="float32"), T(2, dtype="float32"))],
        )
        for name in ("gcd", "lcm")
    ),
    Op(
        "fake_quantize_per_tensor_affine",
        fake_quantize,
        [case(T(4, 5), 0.25, 3, 0, 9).kinked(), case(T(0), 0.5, 0, -2, 2).kinked()],
        FULL,
        [raises(RuntimeError, "quant_min", T(2), 0.5, 0, 3, 1)],
    ),
    Op(
        "fake_quantize_per_channel_affine",
        fake_quantize,
        [case(T(2, 3, 4), T.of([0.5, 0.25, 1], grad=False), T.of([0, 2, -1], "int32"), 1, -4, 4).kinked()],
        ["float32"],
    ),
    Op(
        "poisson",
        None,
        [case(T(9, low=0, high=30)), case(T(low=1, high=2)), case(T(0))],
        FULL,
        [raises(RuntimeError, "negative", T.of([-1]))],
        derivatives=0,
        random=True,
    ),
    fills("cauchy_"),
    fills("geometric_", 0.3),
    fills("log_normal_"),
]
