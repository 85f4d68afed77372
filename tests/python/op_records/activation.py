"""Activations and dropout."""

import math

import numpy as np

from op_records import COMPLEX, FLOATING, FULL, HALF, DType, Op, T, case, elementwise, raises, within

F = "nn.functional."
erf = np.vectorize(math.erf, otypes=[float])
FAR = T.of([-300.0, -40.0, 40.0, 300.0])
WIDE = [*elementwise(within(-7, 7)), case(FAR)]
NOT_FLOATING = raises(RuntimeError, "int64", T(3, dtype="int64"))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def log_softmax(x, dim=None, dtype=None):
    if x.size == 0 or x.ndim == 0:
        return x * 0.0
    dim = int(x.ndim in (2, 4)) if dim is None else dim
    shifted = x - x.max(dim, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(dim, keepdims=True))


def softmax(*args, **kwargs):
    return np.exp(log_softmax(*args, **kwargs))


def gelu(x, approximate="none"):
    if approximate == "tanh":
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * (1 + erf(x / math.sqrt(2)))


def softplus(x, beta=1, threshold=20):
    return np.where(x * beta > threshold, x, np.logaddexp(0, x * beta) / beta)


def elu(x, alpha=1):
    return np.where(x > 0, x, alpha * np.expm1(x))


def glu(x, dim=-1):
    value, gate = np.split(x, 2, dim)
    return value * sigmoid(gate)


def prelu(x, weight):
    return np.where(x > 0, x, x * weight.reshape([-1] + [1] * (x.ndim - 2)))


SOFTMAX_CASES = [
    case(T(3, 37), -1),
    case(T(2, 3, 4), 1),
    case(T(5, 2), dim=0),
    case(T(), 0),
    case(T(0, 3), 1),
    case(T(3, 0), 1),
    case(T(2, 3), 1, dtype=DType("float64")),
    case(T.of([[1e4, -1e4, 0.0], [-math.inf, 0.0, 1.0]]), 1).kinked(),
]
SOFTMAX_ERRORS = [raises(IndexError, "2", T(2, 3), 2), raises(RuntimeError, "int64", T(3, dtype="int64"), 0)]
IMPLICIT_DIM = [case(T(3)), case(T(2, 3)), case(T(2, 3, 2)), case(T(2, 3, 2), 2)]
BAD_PROBABILITY = raises(ValueError, "1.5", T(2, 3, 4), 1.5)


def dropout_record(name, *shapes):
    """Only what no draw decides; `test_nn_functional.py` has the rest."""
    options = ({"p": 0.0}, {"p": 1.0}, {"training": False})
    cases = [case(T(*shape), **option) for shape in shapes for option in options]
    return Op(F + name, lambda x, p=0, training=True: x * (1 - p), cases, errors=[BAD_PROBABILITY])


OPS = [
    Op("softmax", softmax, SOFTMAX_CASES, errors=SOFTMAX_ERRORS),
    Op("log_softmax", log_softmax, SOFTMAX_CASES, errors=SOFTMAX_ERRORS),
    Op(F + "softmax", softmax, IMPLICIT_DIM, dtypes=FULL),
    Op(F + "log_softmax", log_softmax, IMPLICIT_DIM, dtypes=FULL),
    Op(
        F + "gelu",
        gelu,
        [*WIDE, *elementwise(within(-7, 7), approximate="tanh"), case(FAR, approximate="tanh")],
        errors=[NOT_FLOATING, raises(RuntimeError, "cubic", T(2), approximate="cubic")],
    ),
    Op(F + "silu", lambda x: x * sigmoid(x), WIDE),
    Op(F + "silu complex", lambda x: x * sigmoid(x), elementwise(T), dtypes=COMPLEX, derivatives=0),
    Op(F + "mish", lambda x: x * np.tanh(softplus(x)), WIDE),
    Op(F + "softplus", softplus, [*WIDE, case(T(9), 2.0, 3.0)]),
    Op(F + "logsigmoid", lambda x: -np.logaddexp(0, -x), [*WIDE, case(T.of([0.0]))]),
    Op(F + "elu", elu, [*WIDE, case(T(9), 0.3), case(T.of([0.0]), 0.3).kinked()]),
    Op(F + "selu", lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772), WIDE),
    Op(F + "glu", glu, [case(T(3, 4)), case(T(2, 3), 0), case(T(0, 2))], errors=[raises(RuntimeError, "halve", T(3))]),
    Op(
        F + "leaky_relu",
        lambda x, slope=0.01: np.where(x > 0, x, x * slope),
        [*WIDE, case(T(9), -0.5), case(T.of([0.0])).kinked()],
        errors=[NOT_FLOATING],
    ),
    Op(
        F + "prelu",
        prelu,
        [case(T(5), T(1)), case(T(2, 3, 4), T(3)), case(T(0, 3), T(3))],
        errors=[raises(RuntimeError, "channel", T(2, 3), T(2))],
    ),
    Op(
        F + "hardtanh",
        lambda x, low=-1, high=1: np.clip(x, low, high),
        [*WIDE, case(T(9), -2, 1), case(T.of([-1.0, 1.0])).kinked()],
        dtypes=(*FLOATING, "int64"),
        errors=[raises(ValueError, "min_val", T(2), 1.0, 0.0)],
    ),
    Op(
        F + "relu6",
        lambda x: np.clip(x, 0, 6),
        [*WIDE, case(T.of([0.0, 6.0, math.nan])).only(*FLOATING).kinked()],
        dtypes=(*FLOATING, "int64"),
    ),
    Op(
        F + "hardsigmoid",
        lambda x: np.clip(x + 3, 0, 6) / 6,
        [
            *(item.only(*HALF, "float32") for item in WIDE),
            case(T(37, low=-7, high=7)).differs("PyTorch rounds the slope 1/6 to float32"),
        ],
    ),
    Op(F + "hardswish", lambda x: x * np.clip(x + 3, 0, 6) / 6, WIDE),
    dropout_record("dropout", (2, 3), (), (0, 2)),
    dropout_record("dropout1d", (2, 3), (2, 3, 4)),
    dropout_record("dropout2d", (2, 3, 2, 2)),
]
