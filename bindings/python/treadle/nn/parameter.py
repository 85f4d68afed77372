"""Tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

import treadle
from treadle import Tensor

__all__ = ["Buffer", "Parameter"]


class Parameter(Tensor):
    """A tensor that is trained. It shares the elements of `data`."""

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Parameter:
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

    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Buffer:
        data = treadle.empty(0) if data is None else data
        buffer = Tensor._make_subclass(cls, data, data.requires_grad)
        buffer.persistent = persistent
        return buffer
