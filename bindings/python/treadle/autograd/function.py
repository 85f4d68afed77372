"""Ops whose derivative is written in Python."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any

from treadle import _C
from treadle._C import Tensor, function
from treadle._grad_mode import no_grad

__all__ = ["Function", "FunctionCtx", "once_differentiable"]


class _Depth(threading.local):
    of_forward = 0


_depth = _Depth()


def _is_in_function() -> bool:
    """Whether this thread is running the `forward` of a `Function`."""
    return _depth.of_forward > 0


class FunctionCtx:
    """What `forward` leaves for `backward`. It takes any attribute."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Any, ...] = ()
        self._dirty: tuple[Tensor, ...] = ()
        self._constant: tuple[Tensor, ...] = ()
        self._materializes = True
        self._saved_for_forward: tuple[Any, ...] = ()

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        for tensor in tensors:
            if tensor is not None and not isinstance(tensor, Tensor):
                raise TypeError(f"save_for_backward can only save tensors, not {type(tensor).__name__}")
        self.saved_tensors = tensors

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Names the `saved_tensors` of `jvp`."""
        if _C.count_forward_levels(0):
            self._saved_for_forward = tensors

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Names the inputs that `forward` wrote to, and returns."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        self._constant = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """Whether the gradient of an unused output reaches `backward` as zeros, and not as None."""
        self._materializes = value


def _holds(tensors: tuple[Tensor, ...], wanted: object) -> bool:
    return any(tensor is wanted for tensor in tensors)


def _may_need_grad(x: Tensor) -> bool:
    """A program may be asked for gradients that its example did not need."""
    return x.requires_grad or (_C.is_tracing() and (x.dtype.is_floating_point or x.dtype.is_complex))


def _type_of(x: Any) -> Any:
    return isinstance(x, Tensor) and (x.shape, x.dtype, x.device)


def _zeros(like: Any) -> Tensor | None:
    return function.zeros(like[0], dtype=like[1], device=like[2]) if like else None


def _run_rule(rule: Callable[..., Any], ctx: FunctionCtx, types: list[Any], given: Any, saved: Any) -> list[Any]:
    ctx.saved_tensors = saved
    try:
        results = rule(ctx, *(_zeros(like) if x is None and ctx._materializes else x for x, like in zip(given, types)))
    finally:
        ctx.saved_tensors = ()
    return list(results) if isinstance(results, (tuple, list)) else [results]


def _run_backward(
    cls: type[Function], ctx: FunctionCtx, inputs: list[Any], outputs: list[Any], gradients: Any, saved: Any
) -> list[Any]:
    if _C.is_transposing():
        # Only the transpose of this pass will count, and that is `jvp`.
        def transpose(tangents: Any, _saved: Any) -> list[Any]:
            return _run_rule(cls.jvp, ctx, inputs, tangents, ctx._saved_for_forward)

        return list(_C.with_derivative(f"{cls.__name__}Jvp", gradients, list(map(_zeros, inputs)), [], transpose))
    listed = _run_rule(cls.backward, ctx, outputs, gradients, saved)
    while len(listed) > len(ctx.needs_input_grad) and listed[-1] is None:
        listed.pop()
    return listed


def _run_forward(cls: type[Function], ctx: FunctionCtx, args: tuple[Any, ...]) -> Any:
    _depth.of_forward += 1
    try:
        with no_grad():
            if cls.setup_context is Function.setup_context:
                return cls.forward(ctx, *args)
            result = cls.forward(*args)
            cls.setup_context(ctx, args, result)
            return result
    finally:
        _depth.of_forward -= 1


def _positional(cls: type[Function], args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    takes_ctx = cls.setup_context is Function.setup_context
    if takes_ctx and not kwargs:
        return args
    bound = inspect.signature(cls.forward).bind(*[None][:takes_ctx], *args, **kwargs)
    bound.apply_defaults()
    if bound.kwargs:
        raise TypeError(f"{cls.__name__}.apply: `forward` cannot have keyword-only parameters: {list(bound.kwargs)}")
    return bound.args[takes_ctx:]


class Function:
    """Subclass it with static `forward(ctx, *inputs)` and `backward(ctx, *gradients)`, and call `apply`."""

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a Function must define forward")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        """If this is defined, it fills `ctx`, and `forward` does not get one."""

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise NotImplementedError("a Function must define backward to be differentiated")

    @staticmethod
    def jvp(ctx: Any, *grad_inputs: Any) -> Any:
        raise NotImplementedError("a Function must define jvp to be differentiated in forward mode")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        args = _positional(cls, args, kwargs)
        inputs = [arg if isinstance(arg, Tensor) else None for arg in args]
        ctx = FunctionCtx(tuple(x is not None and _may_need_grad(x) for x in inputs))
        result = _run_forward(cls, ctx, args)

        values = result if isinstance(result, tuple) else (result,)
        outputs = [x if isinstance(x, Tensor) and not _holds(ctx._constant, x) else None for x in values]
        # What is saved of a dirty input is its new value, which gets a storage of its own to outlast the write below.
        renewed = {id(x): x.detach().clone() for x in ctx._dirty}
        saved, ctx.saved_tensors = [renewed.get(id(x), x) for x in ctx.saved_tensors], ()
        ctx._dirty = ctx._constant = ()
        backward = functools.partial(_run_backward, cls, ctx, list(map(_type_of, args)), list(map(_type_of, values)))
        attached = _C.with_derivative(
            f"{cls.__name__}Backward", inputs, [renewed.get(id(x), x) for x in outputs], saved, backward
        )
        results = tuple(
            value if new is None else value.copy_(new) if id(value) in renewed else new
            for value, new in zip(values, attached)
        )
        return results if isinstance(result, tuple) else results[0]


class _Undifferentiable(Function):
    """Passes on its first argument, and raises if a gradient comes back on its way to the others."""

    @staticmethod
    def forward(ctx: Any, result: Tensor, *sources: Any) -> Tensor:
        return result

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise RuntimeError("trying to differentiate twice a function that was marked with @once_differentiable")


def once_differentiable(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a `backward` that autograd cannot follow, so that a second derivative raises and is not wrong."""

    @functools.wraps(fn)
    def backward(ctx: Any, *gradients: Any) -> Any:
        with no_grad():
            result = fn(ctx, *gradients)
        values = result if isinstance(result, tuple) else (result,)
        return tuple(x if x is None else _Undifferentiable.apply(x, *gradients, *ctx.saved_tensors) for x in values)

    return backward
