"""Gradients: the backward pass, and derivatives of one's own."""

from __future__ import annotations

import contextlib
import importlib
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from treadle import _C
from treadle._C import Tensor
from treadle._grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled
from treadle.autograd.function import Function
from treadle.autograd.gradcheck import gradcheck, gradgradcheck

__all__ = [
    "Function",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "inference_mode",
    "is_anomaly_check_nan_enabled",
    "is_anomaly_enabled",
    "no_grad",
    "set_anomaly_enabled",
    "set_detect_anomaly",
    "set_grad_enabled",
]


def __getattr__(name: str) -> Any:
    if name in ("forward_ad", "functional", "graph", "profiler"):
        return importlib.import_module(f"treadle.autograd.{name}")
    raise AttributeError(f"module 'treadle.autograd' has no attribute {name!r}")


def _listed(tensors: Tensor | Iterable[Tensor | None] | None) -> list[Any]:
    if tensors is None:
        return []
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def backward(
    tensors: Tensor | Iterable[Tensor],
    grad_tensors: Tensor | Iterable[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensor | Iterable[Tensor] | None = None,
) -> None:
    """Adds the gradients of `tensors` to the `grad` of `inputs`, or of every leaf."""
    targets = _listed(inputs)
    if inputs is not None and not targets:
        raise RuntimeError("backward: `inputs` is empty")
    _C.backward(_listed(tensors), _listed(grad_tensors), targets, retain_graph, bool(create_graph))


def grad(
    outputs: Tensor | Iterable[Tensor],
    inputs: Tensor | Iterable[Tensor],
    grad_outputs: Tensor | Iterable[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradients of `outputs` with respect to `inputs`. No `grad` attribute changes."""
    if not only_inputs:
        raise NotImplementedError("grad: `only_inputs` is not supported")
    targets = _listed(inputs)
    if is_grads_batched:
        return _batched_grad(
            outputs, targets, grad_outputs, retain_graph, create_graph, allow_unused, materialize_grads
        )
    unused = bool(allow_unused or materialize_grads)
    found = _C.grad(_listed(outputs), _listed(grad_outputs), targets, retain_graph, bool(create_graph), unused)
    if materialize_grads:
        return tuple(_C.function.zeros_like(x) if gradient is None else gradient for x, gradient in zip(targets, found))
    return found


def _batched_grad(
    outputs: Any, inputs: list[Tensor], weights: Any, retain: bool | None, create: bool, unused: Any, materialize: bool
) -> tuple[Any, ...]:
    from treadle.func import vmap

    def present(*each: Tensor) -> dict[int, Tensor]:
        found = grad(outputs, inputs, each, retain, create, allow_unused=unused, materialize_grads=materialize)
        return {i: gradient for i, gradient in enumerate(found) if gradient is not None}

    return tuple(map(vmap(present)(*_listed(weights)).get, range(len(inputs))))


_anomaly_mode = (False, True)


def is_anomaly_enabled() -> bool:
    return _anomaly_mode[0]


def is_anomaly_check_nan_enabled() -> bool:
    return _anomaly_mode[1]


def set_anomaly_enabled(enabled: bool, check_nan: bool = True) -> None:
    global _anomaly_mode
    _anomaly_mode = (enabled, check_nan)
    _C.detect_anomalies(enabled, enabled and check_nan)


class set_detect_anomaly:
    """Makes a backward pass raise at the first derivative that gives NaN, on every thread. Each one is then waited for.

    An error in a derivative then shows where this thread called its op. It takes effect at once. As a scope, it puts
    the old setting back afterwards.
    """

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._outer = _anomaly_mode
        set_anomaly_enabled(bool(mode), bool(check_nan))

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_exception: object) -> None:
        set_anomaly_enabled(*self._outer)


@contextlib.contextmanager
def detect_anomaly(check_nan: bool = True) -> Iterator[None]:
    """`set_detect_anomaly(True)` for a scope."""
    with set_detect_anomaly(True, check_nan):
        yield


class _AnyTensor(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_AnyTensor):
    """The old spelling of `data.detach().requires_grad_(requires_grad)`. Every tensor is an instance of it."""

    def __new__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Any:
        if volatile:
            warnings.warn("Variable: `volatile` has no effect; use `with no_grad():`", stacklevel=2)
        return data.detach().requires_grad_(requires_grad)
