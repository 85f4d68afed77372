from math import inf

import numpy as np

from . import ALL, BOOL, FLOATING, INTEGER, NUMERIC, REAL, Device, DType, Op, T, case, elementwise, raises
from .view import sizes

TYPED = {"dtype": DType(), "device": Device()}
HERE = {"device": Device()}
negative_size = raises(RuntimeError, "-1", (2, -1))


def made(function):
    """A NumPy factory that takes PyTorch's options, and computes in 64 bits whatever the dtype."""
    return lambda *args, dtype=None, device=None, **kwargs: function(*args, **kwargs)


def filled(name, value):
    """`empty` is zeroed, since only its shape and dtype are specified."""

    def zeroed(path):
        def call(torch, *args, **kwargs):
            return getattr(torch.Tensor if path.startswith("new") else torch, path)(*args, **kwargs).zero_()

        return call if name == "empty" else None

    cases = [case(2, 3, **TYPED), case((0, 2), **TYPED), case((), **TYPED), case([3], **HERE).gives("float32")]
    return [
        Op(name, made(lambda *size: np.full(sizes(size), value)), cases, ALL, [negative_size], zeroed(name)),
        Op(
            f"{name}_like",
            made(lambda x: np.full_like(x, value)),
            [*elementwise(T), case(T(2), dtype=DType("int16")).only(*REAL)],
            ALL,
            call=zeroed(f"{name}_like"),
            derivatives=0,
        ),
        Op(
            f"Tensor.new_{name}",
            made(lambda x, *size: np.full(sizes(size), value, x.dtype)),
            [case(T(2), 3, 4), case(T(2), ()), case(T(), (0, 2), dtype=DType("float64")).only(*REAL)],
            ALL,
            call=zeroed(f"new_{name}"),
            derivatives=0,
        ),
    ]


def converted(x, dtype):
    return x if np.dtype(dtype).kind in "cb" else x.real


def cast(method, dtype):
    cases = [case(T(*shape, low=0, high=100)).gives(dtype) for shape in [(37,), (), (0, 2)]]
    return Op(f"Tensor.{method}", lambda x: x, cases, BOOL + REAL, derivatives=2 if dtype == "float64" else 0)


OPS = [
    *filled("zeros", 0),
    *filled("ones", 1),
    *filled("empty", 0),
    Op(
        "full",
        made(np.full),
        [case((2, 3), 7, **TYPED), case((), 2.5, **TYPED), case((0,), 1, **TYPED)]
        + [case((2,), value, **HERE).only("float32") for value in (True, 2**60 + 1, -inf, 1 - 2j)],
        ALL,
        [raises(RuntimeError, "-1", (-1,), 0), raises(RuntimeError, "300", (2,), 300, dtype=DType("uint8"))],
    ),
    Op("full_like", made(np.full_like), [case(T(2, 3), 2.5), case(T(), 1), case(T(0), 1)], ALL, derivatives=0),
    Op("Tensor.new_full", lambda x, size, v: np.full(size, v, x.dtype), [case(T(2), (3, 1), 2.5)], ALL, derivatives=0),
    Op("Tensor.new_tensor", lambda x, data: np.array(data, x.dtype), [case(T(2), [[1, 0]])], ALL, derivatives=0),
    Op(
        "tensor",
        made(np.array),
        [case([[1, 0], [2, 3]], **TYPED), case(1, **TYPED), case([[], []], **TYPED)]
        + [case(data, **HERE).only("float32") for data in ([True], [True, 2], [1, 2.5], [2.5, 1j], [], 2**60 + 1)],
        ALL,
        [raises(ValueError, "", [[1, 2], [3]]), raises(TypeError, "text", "12")],
        call=lambda torch, *args, **kwargs: torch.tensor(*args, **kwargs),
    ),
    Op(
        "arange",
        made(np.arange),
        [
            case(5, **TYPED),
            case(2, 11, 3, **TYPED),
            case(9, 0, -2, **TYPED),
            case(3, 3, **TYPED),
            case(0, 1, 0.1, **TYPED).only(*FLOATING),
            *(case(*args, **HERE).only("float32") for args in [(4,), (2.5,), (1, 2, 0.25), (2**60, 2**60 + 3)]),
        ],
        REAL,
        [raises(RuntimeError, "step", 0, 1, 0), raises(RuntimeError, "step", 3, 1), raises(RuntimeError, "inf", inf)],
    ),
    Op(
        "linspace",
        made(lambda start, end, steps: np.linspace(start, end, steps)),
        [
            *(case(2, 10, steps, **TYPED) for steps in (0, 1, 2, 5)),
            case(0, 10, 4, **TYPED).only(*INTEGER),
            case(1, -0.3, steps=37, **HERE).only("float32"),
            case(1j, 2, 5, **HERE).only("complex64"),
        ],
        NUMERIC,
        [raises(RuntimeError, "steps", 0, 1, -1)],
    ),
    Op(
        "eye",
        made(np.eye),
        [case(3, **TYPED), case(2, 4, **TYPED), case(3, 1, **TYPED), case(0, **TYPED)],
        ALL,
        [raises(RuntimeError, "-1", -1)],
    ),
    Op("clone", np.copy, elementwise(T), ALL),
    Op("Tensor.contiguous", np.copy, elementwise(T), ALL),
    Op("Tensor.detach", np.copy, elementwise(T), ALL, call=lambda _, x: x.detach(), derivatives=0),
    Op(
        "Tensor.copy_",
        lambda x, source: np.broadcast_to(source, x.shape).astype(x.dtype),
        [*elementwise(T, T), case(T(4), T(4, low=0, dtype="float64"))],
        ALL,
        [raises(RuntimeError, r"\[3\]", T(2), T(3))],
    ),
    Op(
        "Tensor.fill_",
        np.full_like,
        [case(T(2, 3), 2.5), case(T(2, 3), T()), case(T(), 1), case(T(0), 1)],
        ALL,
        [raises(RuntimeError, r"\[2\]", T(2), T(2))],
    ),
    Op("Tensor.zero_", np.zeros_like, elementwise(T), ALL),
    Op(
        "Tensor.to",
        converted,
        [case(T(9, low=0, high=100), DType(name)).gives(name) for name in ALL],
        ALL,
        derivatives=0,
    ),
    Op("Tensor.to complex", converted, [case(T(3), DType("complex128")).gives("complex128")], ("float64",)),
    Op("Tensor.type_as", lambda x, like: x, [case(T(3), T(1, dtype="float64")).gives("float64")], REAL),
    cast("bool", "bool"),
    cast("int", "int32"),
    cast("long", "int64"),
    cast("half", "float16"),
    cast("bfloat16", "bfloat16"),
    cast("float", "float32"),
    cast("double", "float64"),
]
