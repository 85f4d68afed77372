"""One level of forward mode. A dual is a tensor whose graph leads to one of the level's inputs."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from typing import Any

from treadle import _C, _tree
from treadle._C import Tensor
from treadle._grad_mode import enable_grad
from treadle.autograd.function import _is_in_function
from treadle.overrides import TorchFunctionMode

_WRITES = re.compile(r"__(setitem|i(add|sub|mul|truediv|floordiv|mod|pow))__|.*[^_]_")


def is_recorded() -> bool:
    """Whether something outside may want a derivative of what is computed now."""
    return _C.is_grad_enabled() or _C.count_forward_levels(0) > 0


def _for_tangents_only(x: Tensor) -> Tensor:
    def backward(gradients: Any, _saved: Any) -> Any:
        return gradients if _C.is_transposing() else [None]

    return _C.with_derivative("NoGradBackward", [x], [x.detach()], [], backward)[0] if x.requires_grad else x


class _TangentsIgnoreNoGrad(TorchFunctionMode):
    """`no_grad` stops gradients but not tangents, and here both travel through the graph."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _C.is_grad_enabled() or _is_in_function():
            return func(*args, **kwargs)
        if all(x.is_leaf for x in _tree.tree_leaves((args, kwargs)) if isinstance(x, Tensor)):
            return func(*args, **kwargs)
        name = func.__name__
        if _WRITES.fullmatch(name) or kwargs.get("out") is not None or kwargs.get("inplace"):
            raise NotImplementedError(f"{name}: forward mode cannot follow a write under no_grad; detach the operands")
        if name == "__get__" and func.__self__.__name__ not in ("T", "mT"):
            return func(*args, **kwargs)
        with enable_grad():
            args, kwargs = _tree.tree_map_only(Tensor, _for_tangents_only, (args, kwargs))
            return func(*args, **kwargs)


def _keep_value(x: Tensor) -> Any:
    """Forward mode allows later writes to what an op has read."""
    kept = _C.snapshot(x)
    return lambda: kept


class ForwardLevel:
    def __init__(self) -> None:
        self._is_followed = is_recorded()
        self._is_asked = False
        self._inputs: list[Tensor] = []
        self._tangents: list[Tensor] = []
        self._scopes = contextlib.ExitStack()

    def __enter__(self) -> ForwardLevel:
        _C.count_forward_levels(1)
        self._scopes.callback(_C.count_forward_levels, -1)
        _C.push_saved_hooks(_keep_value)
        self._scopes.callback(_C.pop_saved_hooks)
        self._scopes.enter_context(_TangentsIgnoreNoGrad())
        return self

    def __exit__(self, *_exception: object) -> None:
        self._scopes.close()

    def make_dual(self, primal: Tensor, tangent: Tensor) -> Tensor:
        if not (primal.is_floating_point() or primal.is_complex()):
            raise ValueError(f"only floating and complex tensors have tangents, not {primal.dtype}")
        if primal.shape != tangent.shape:
            raise RuntimeError(f"a tangent of shape {tuple(tangent.shape)} does not fit {tuple(primal.shape)}")
        with enable_grad():
            is_outer = self._is_followed and primal.requires_grad
            self._inputs.append(primal.clone() if is_outer else primal.detach().requires_grad_())
            self._tangents.append(tangent)
            return self._inputs[-1].clone()

    def _leads_outside(self, tensors: Sequence[Tensor]) -> bool:
        return self._is_followed and _C.has_other_leaves(tensors, [x for x in self._inputs if x.is_leaf])

    def primal_of(self, dual: Tensor) -> Tensor:
        return dual if self._leads_outside([dual]) else dual.detach()

    def without_tangent(self, dual: Tensor) -> Tensor:
        """`primal_of` for use while the level is open."""

        def backward(gradients: Any, _saved: Any) -> Any:
            return [None] if self._is_asked else gradients

        if not self._leads_outside([dual]):
            return dual.detach()
        return _C.with_derivative("PrimalBackward", [dual], [dual.detach().clone()], [], backward)[0]

    def tangents_of(self, duals: Sequence[Tensor]) -> list[Tensor | None]:
        self._is_asked = True
        try:
            found = _C.tangents_of(duals, self._inputs, self._tangents, self._leads_outside([*duals, *self._tangents]))
        finally:
            self._is_asked = False
        return [None if tangent is None else self.without_tangent(tangent) for tangent in found]
