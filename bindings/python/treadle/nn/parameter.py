"""Tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

import treadle
from treadle import _C, Tensor

__all__ = ["Buffer", "Parameter"]


class _OrMarkedSubclass(type):
    def __instancecheck__(cls, instance: object) -> bool:
        is_marked = cls is Parameter and isinstance(instance, Tensor) and getattr(instance, "_is_param", False)
        return is_marked or super().__instancecheck__(instance)


class Parameter(Tensor, metaclass=_OrMarkedSubclass):
    """A tensor that is trained. It shares the elements of `data`, and keeps its class if that overrides ops."""

    __torch_function__ = _C._disabled_torch_function_impl

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Parameter:
        if cls is Parameter and isinstance(data, Tensor) and _C.has_override(data):
            marked: Any = Tensor._make_subclass(type(data), data, requires_grad)
            vars(marked).update(vars(data), _is_param=True)
            return marked
        return Tensor._make_subclass(cls, treadle.empty(0) if data is None else data, requires_grad)

    def __deepcopy__(self, memo: dict[int, Any]) -> Parameter:
        """Unlike a plain tensor's, the copy has a storage of its own even if this one is a view."""
        copy = memo[id(self)] = Tensor._make_subclass(type(self), self.detach().clone(), self.requires_grad)
        vars(copy).update(deepcopy(vars(self), memo))
        return copy

    def __repr__(self) -> str:
        return "Parameter containing:\n" + super().__repr__()


class Buffer(Tensor):
    """A tensor that is moved with its module, and saved with it if it is `persistent`, but not trained."""

    __torch_function__ = _C._disabled_torch_function_impl
    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Buffer:
        data = treadle.empty(0) if data is None else data
        buffer = Tensor._make_subclass(cls, data, data.requires_grad)
        buffer.persistent = persistent
        return buffer
