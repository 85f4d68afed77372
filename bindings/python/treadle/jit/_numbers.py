"""Sizes and items of tensors, as a traced function sees them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from treadle import _C
from treadle._C import Tensor, function


class Number(_C.TracedNumber):
    """A size, an element of a tensor, or a number computed from those, that the program works out again at each run.

    It stays one through arithmetic, and as an argument of an op or a subscript. To compare it, or to convert it to a
    plain number, gives the program a guard. After its trace it is just its value.
    """

    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance(x.size(0), int)` true. A real subclass of int would be converted without a guard."""
        return type(self._value)

    def __repr__(self) -> str:
        return repr(self._shown())

    def __format__(self, format_spec: str) -> str:
        return format(self._shown(), format_spec)

    def _shown(self) -> Any:
        """Printing needs no guard, but the digits of an element may be a key, as in `heads[str(task.item())]`."""
        may_be_key = type(self._value) is int and _C.is_tracing() and _C.trace_is_read(self)
        return self._pinned() if may_be_key else self._value

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        return operator.index(self._pinned())

    def __int__(self) -> int:
        return int(self._pinned())

    def __float__(self) -> float:
        return float(self._pinned())

    def __hash__(self) -> int:
        return hash(self._pinned())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self._value), (self._pinned(),)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        import numpy

        return numpy.array(self._pinned(), dtype)

    def __getattr__(self, name: str) -> Any:
        getattr(self._value, name)  # Asking for what is not there needs no guard.
        return getattr(self._pinned(), name)

    def __pos__(self) -> Any:
        return self

    def __neg__(self: Any) -> Any:
        return -1 * self

    def __abs__(self: Any) -> Any:
        return self if self >= 0 else -self

    def __invert__(self: Any) -> Any:
        return -1 - self

    def __floor__(self) -> Any:
        return _C.trace_compute("number_floor", "floor({0})", self) if _C.is_tracing() else math.floor(self._value)

    def __ceil__(self) -> Any:
        return _C.trace_compute("number_ceil", "ceil({0})", self) if _C.is_tracing() else math.ceil(self._value)

    def __trunc__(self: Any) -> Any:
        return self.__floor__() if self >= 0 else self.__ceil__()

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._pinned(), digits)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self


def _value_of(number: Any) -> Any:
    return number._value if type(number) is Number else number


def _pinned(number: Any) -> Any:
    return number._pinned() if type(number) is Number else number


def _define(name: str, op: Callable[..., Tensor], record: Callable[[Any, Any, Any], Any] | None) -> None:
    """Gives `Number` the operator `name`. `op` applies it to a tensor, and `record(a, b, result)` to numbers."""
    plain = getattr(operator, f"__{name}__")

    def apply(a: Any, b: Any) -> Any:
        if isinstance(a, Tensor) or isinstance(b, Tensor):
            return op(a, b)
        if not (record and _C.is_tracing() and isinstance(a, (int, float)) and isinstance(b, (int, float))):
            return plain(_pinned(a), _pinned(b))
        return record(a, b, plain(_value_of(a), _value_of(b)))

    setattr(Number, f"__{name}__", apply)
    if hasattr(int, f"__r{name}__"):
        setattr(Number, f"__r{name}__", lambda self, other: apply(other, self))


def _arithmetic(row: str, symbol: str) -> Callable[[Any, Any, Any], Any]:
    return lambda a, b, _result: _C.trace_compute(f"number_{row}", f"({{}} {symbol} {{}})", a, b)


def _comparison(relation: str, opposite: str) -> Callable[[Any, Any, Any], Any]:
    def record(a: Any, b: Any, holds: bool) -> bool:
        _C.trace_guard(a, relation if holds else opposite, b)
        return holds

    return record


for _name, _row, _symbol in (
    ("add", "add", "+"),
    ("sub", "sub", "-"),
    ("mul", "mul", "*"),
    ("truediv", "div", "/"),
    ("floordiv", "floor_divide", "//"),
    ("mod", "remainder", "%"),
    ("pow", "pow", "**"),
):
    _define(_name, getattr(function, _row), _arithmetic(_row, _symbol))
for _name, _relation, _opposite in (
    ("eq", "==", "!="),
    ("ne", "!=", "=="),
    ("lt", "<", ">="),
    ("le", "<=", ">"),
    ("gt", ">", "<="),
    ("ge", ">=", "<"),
):
    _define(_name, getattr(function, _name), _comparison(_relation, _opposite))
for _name, _row in (("and",) * 2, ("or",) * 2, ("xor",) * 2, ("lshift", "left_shift"), ("rshift", "right_shift")):
    _define(_name, getattr(function, f"bitwise_{_row}"), None)
