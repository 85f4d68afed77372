"""Operators that are written in Python, with kernels for each device and derivatives of their own."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from typing import Any

from treadle._operators import ANY_DEVICE, Operator, operators

__all__ = ["Library", "custom_op", "define", "impl", "register_autograd", "register_fake", "register_kernel"]

_KEYS_FOR_ANY_DEVICE = ("", "default", "CompositeExplicitAutograd", "CompositeImplicitAutograd")
_DEVICE_TYPES = ("cpu", "cuda", "meta", "mps", "xla", "xpu")


def _named(op: str | Operator) -> Operator:
    if isinstance(op, Operator):
        return op
    if op not in operators:
        raise RuntimeError(f"operator {op} does not exist")
    return operators[op]


def _new(name: str) -> Operator:
    if not re.fullmatch(r"\w+::\w+", name):
        raise ValueError(f"an operator's name has the form namespace::name, without an overload, unlike {name!r}")
    operators[name] = Operator(name)
    return operators[name]


def custom_op(
    name: str,
    fn: Callable[..., Any] | None = None,
    /,
    *,
    mutates_args: Any,
    device_types: Any = None,
    schema: str | None = None,
    tags: Any = None,
) -> Any:
    """Makes `fn` the operator `ops.namespace.name`. `mutates_args`, `schema` and `tags` are for PyTorch's compiler."""
    if fn is None:
        return lambda fn: custom_op(name, fn, mutates_args=mutates_args, device_types=device_types)
    op = _new(name)
    op._signature, op.__doc__ = inspect.signature(fn), fn.__doc__
    op.register_kernel(device_types, fn)
    return op


def define(qualname: str, schema: str, *, lib: Library | None = None, tags: Any = ()) -> None:
    """An operator without kernels. They get the arguments as they are given, so each must have its own defaults."""
    _new(qualname)


def impl(qualname: str, types: Any, func: Callable[..., Any] | None = None, *, lib: Library | None = None) -> Any:
    """Gives an operator its kernel for types of device, or for dispatch keys such as "CPU"."""
    if func is None:
        return lambda func: impl(qualname, types, func)
    op = _named(qualname)
    if type(op) is not Operator:
        return func
    for key in [types] if isinstance(types, str) else types:
        if key not in _KEYS_FOR_ANY_DEVICE and key.lower() not in _DEVICE_TYPES:
            raise NotImplementedError(f"impl: the dispatch key {key!r} is not supported")
        op.register_kernel(ANY_DEVICE if key in _KEYS_FOR_ANY_DEVICE else key.lower(), func)
        op._is_composite |= key in ("", "CompositeImplicitAutograd")
    return func


def register_kernel(op: str | Operator, device_types: Any, func: Any = None, /, *, lib: Library | None = None) -> Any:
    return _named(op).register_kernel(device_types, func)


def register_fake(op: str | Operator, func: Any = None, /, *, lib: Library | None = None) -> Any:
    """What works out the results' shapes on the meta device."""
    return _named(op).register_fake if func is None else _named(op).register_fake(func)


def register_autograd(
    op: str | Operator, backward: Callable[..., Any], /, *, setup_context: Any = None, lib: Library | None = None
) -> None:
    _named(op).register_autograd(backward, setup_context=setup_context)


class Library:
    """`define` and `impl` within the namespace `ns`."""

    def __init__(self, ns: str, kind: str, dispatch_key: str = "") -> None:
        self.ns, self.kind, self.dispatch_key = ns, kind, dispatch_key

    def _qualified(self, name: str) -> str:
        return name if "::" in name else f"{self.ns}::{name}"

    def define(self, schema: str, alias_analysis: str = "", *, tags: Any = ()) -> str:
        name = schema.partition("(")[0].strip()
        _new(self._qualified(name))
        return name

    def impl(self, op_name: str | Operator, fn: Callable[..., Any], dispatch_key: str = "") -> None:
        name = op_name._name if isinstance(op_name, Operator) else self._qualified(op_name)
        impl(name, dispatch_key or self.dispatch_key, fn)
