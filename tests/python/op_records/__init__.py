"""The table of op records. Each module here has a list `OPS`, and is found by itself:

    OPS = [
        Op("exp", inexact(np.exp), elementwise(T), dtypes=ALL),
        Op("linalg.inv", np.linalg.inv, [case(T(2, 3, 3, then=lambda a: a + 5 * np.eye(3))), case(T(0, 0))],
           dtypes=FULL + COMPLEX, errors=[raises(RuntimeError, "square", T(2, 3))]),
    ]

`test_ops.py` runs each case in each dtype and on each device. It checks values, shapes and dtypes against the
reference, strided inputs, the method, in-place and `out=` forms that exist, two orders of derivatives against finite
differences, and the errors. `test_ops_peer.py` holds all that against PyTorch. One record: `pytest -k linalg.inv`.

Give every op an empty and a 0-dim case where it takes one, and keep the sizes small.
"""

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

BOOL = ("bool",)
INTEGER = ("uint8", "int8", "int16", "int32", "int64")
HALF = ("float16", "bfloat16")
FULL = ("float32", "float64")
COMPLEX = ("complex64", "complex128")
FLOATING = HALF + FULL
REAL = INTEGER + FLOATING
NUMERIC = REAL + COMPLEX
ALL = BOOL + NUMERIC


class T:
    """A tensor argument of the dtype under test, or of a fixed `dtype`, with seeded values in [low, high).

    Floats are well apart from one another. Unsigned integers start at 0 or above. `then` maps the NumPy array to the
    one to use. With `grad=False` no derivative is asked for.
    """

    def __init__(self, *shape, low=-3, high=3, dtype=None, then=None, grad=True):
        self.shape, self.low, self.high, self.dtype, self.then, self.grad = shape, low, high, dtype, then, grad
        self.values = None

    @classmethod
    def of(cls, values, dtype=None, grad=True):
        """A tensor with the given values."""
        spec = cls(*np.shape(values), dtype=dtype, grad=grad)
        spec.values = np.asarray(values)
        return spec

    def __repr__(self):
        return f"T{list(self.shape)}" + (f":{self.dtype}" if self.dtype else "")


def index(*shape, high, low=0):
    """An int64 tensor with values in [low, high)."""
    return T(*shape, low=low, high=high, dtype="int64")


def mask(*shape):
    return T(*shape, dtype="bool")


@dataclass(frozen=True)
class DType:
    """A dtype argument; without a name, the one under test. As `dtype=`, it is also the dtype expected back."""

    name: str | None = None


@dataclass(frozen=True)
class Device:
    """The device under test, as an argument."""


@dataclass(frozen=True)
class Case:
    args: tuple
    kwargs: dict
    dtypes: Sequence[str] | None = None
    result_dtype: str | None = None
    differentiable: bool = True
    difference: str = ""

    def only(self, *dtypes):
        """Runs in these of the record's dtypes alone: `.only(*FULL)`."""
        return replace(self, dtypes=dtypes)

    def gives(self, dtype):
        """States the dtype of the first result, where the rule in `Op` does not hold."""
        return replace(self, result_dtype=dtype)

    def kinked(self):
        """Finite differences do not apply (ties, infinities). Gradients are still compared with PyTorch's."""
        return replace(self, differentiable=False)

    def differs(self, why):
        """Deliberately unlike PyTorch, and so not compared with it."""
        return replace(self, difference=why)


def case(*args, **kwargs):
    """One call. `T`, `DType` and `Device` may stand anywhere, in lists and tuples too."""
    return Case(args, kwargs)


@dataclass(frozen=True)
class Failure:
    kind: type[Exception]
    pattern: str
    call: Case

    def differs(self, why):
        return replace(self, call=self.call.differs(why))


def raises(kind, pattern, /, *args, **kwargs):
    """A call that raises `kind`, with a message that matches `pattern`, or if that is empty names the op. Tensors are
    float32 if the op takes that."""
    return Failure(kind, pattern, Case(args, kwargs))


@dataclass(frozen=True)
class Op:
    #: The path below `treadle`: "add", "Tensor.view", "nn.functional.gelu", "linalg.det". What follows a space only
    #: tells several records of one op apart.
    name: str
    #: Takes the case's arguments, with NumPy arrays for tensors (floats as float64 or complex128), and returns an
    #: array or a sequence of them. A bool or integer result must have the dtype it returns. A floating or complex one
    #: must have the precision under test, or single precision when integers are under test. None: no reference.
    reference: Callable | None
    cases: Sequence[Case]
    dtypes: Sequence[str] = FLOATING
    errors: Sequence[Failure] = ()
    #: `call(torch, *args, **kwargs)` runs in place of the op, say to multiply factors that are not unique back
    #: together. `torch` is Treadle or PyTorch.
    call: Callable | None = None
    #: How many orders of derivatives exist.
    derivatives: int = 2
    #: Multiplies the tolerances, for an op that adds up many roundings.
    tolerance: float = 1
    #: The values depend on the random stream, so only shapes and dtypes are compared with PyTorch's.
    random: bool = False
    #: Other paths of the same op, which must give the same results.
    aliases: Sequence[str] = field(default=())
    #: Why the whole op is deliberately unlike PyTorch's.
    differs: str = ""
    #: Its results may lie in memory in another order than PyTorch's.
    has_own_strides: bool = False

    @property
    def path(self):
        return self.name.split()[0]


def elementwise(*makers, **kwargs):
    """Cases for an elementwise op with one tensor for each maker (`T`, or `within(0, 1)`): equal shapes with a ragged
    vector tail, broadcasting, 0-dim and empty."""
    shapes = [[(37,)] * 3, [(2, 3, 4), (3, 1), (4,)], [()] * 3, [(0, 3), (1, 3), (3,)]]
    return [case(*(make(*shape) for make, shape in zip(makers, group)), **kwargs) for group in shapes]


def within(low, high, **options):
    """Makes `T`s with values in [low, high)."""
    return lambda *shape: T(*shape, low=low, high=high, **options)


def inexact(function):
    """A reference that sees bool and integer arrays as float64."""

    def convert(value):
        return value.astype(np.float64) if isinstance(value, np.ndarray) and value.dtype.kind in "biu" else value

    return lambda *args, **kwargs: function(*map(convert, args), **kwargs)


def all_records():
    modules = (importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return [op for module in modules for op in getattr(module, "OPS", ())]
