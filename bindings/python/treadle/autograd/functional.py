"""Derivatives of a function of a tensor, or of a tuple of them, at one point."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from treadle import _tree, autograd
from treadle._C import Tensor, function
from treadle._grad_mode import enable_grad

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]


def _tupled(values: Any) -> tuple[Tensor, ...]:
    tensors = values if isinstance(values, tuple) else (values,)
    if not all(isinstance(x, Tensor) for x in tensors):
        raise TypeError(f"expected a tensor or a tuple of tensors, but got {values!r}")
    return tensors


def _like(model: Any, values: Any) -> Any:
    return tuple(values) if isinstance(model, tuple) else values[0]


def _finished(results: Any, create_graph: bool) -> Any:
    return results if create_graph else _tree.tree_map(Tensor.detach, results)


def _evaluate(func: Callable[..., Any], inputs: Any, create_graph: bool) -> tuple[list[Tensor], Any]:
    own = [x.clone() if create_graph and x.requires_grad else x.detach().requires_grad_() for x in _tupled(inputs)]
    return own, func(*own)


def _weights(v: Any, tensors: Any) -> tuple[Tensor, ...]:
    if v is None and [x.numel() for x in tensors] != [1]:
        raise RuntimeError("`v` can only be None where it stands for one tensor of one element")
    weights = (function.ones_like(tensors[0]),) if v is None else _tupled(v)
    given, wanted = ([tuple(x.shape) for x in each] for each in (weights, tensors))
    if given != wanted:
        raise RuntimeError(f"`v` has the shapes {given}, but must have the shapes {wanted}")
    return weights


def _pull_back(outputs: Any, inputs: Any, weights: Any, create_graph: bool, strict: bool) -> list[Tensor]:
    varying = [(y, weight) for y, weight in zip(outputs, weights) if y.requires_grad]
    found: Any = [None] * len(inputs)
    if varying:
        ys, gradients = zip(*varying)
        found = autograd.grad(ys, inputs, gradients, retain_graph=True, create_graph=create_graph, allow_unused=True)
    if strict and (len(varying) < len(outputs) or any(gradient is None for gradient in found)):
        raise RuntimeError("an output is independent of an input, which strict=True refuses")
    return [function.zeros_like(x) if gradient is None else gradient for x, gradient in zip(inputs, found)]


def _push_forward(outputs: Any, inputs: Any, tangents: Any, create_graph: bool, strict: bool) -> list[Tensor]:
    """By two backward passes, so that a `Function` needs no `jvp`."""
    seeds = [function.zeros_like(y).requires_grad_() for y in outputs]
    return _pull_back(_pull_back(outputs, inputs, seeds, True, strict), seeds, tangents, create_graph, strict)


def _gradient(result: Any, inputs: Any, strict: bool) -> list[Tensor]:
    if not isinstance(result, Tensor) or result.numel() != 1:
        raise RuntimeError("the function must return one tensor of one element")
    return _pull_back([result], inputs, [function.ones_like(result)], True, strict)


@enable_grad()
def vjp(func: Any, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> tuple[Any, Any]:
    """`func(*inputs)`, and `v` times its Jacobian."""
    own, result = _evaluate(func, inputs, create_graph)
    product = _pull_back(_tupled(result), own, _weights(v, _tupled(result)), create_graph, strict)
    return _finished((result, _like(inputs, product)), create_graph)


@enable_grad()
def jvp(func: Any, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> tuple[Any, Any]:
    """`func(*inputs)`, and its Jacobian times `v`."""
    own, result = _evaluate(func, inputs, create_graph)
    product = _push_forward(_tupled(result), own, _weights(v, own), create_graph, strict)
    return _finished((result, _like(result, product)), create_graph)


@enable_grad()
def vhp(func: Any, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> tuple[Any, Any]:
    """`func(*inputs)`, which is one number, and `v` times its Hessian."""
    own, result = _evaluate(func, inputs, create_graph)
    product = _pull_back(_gradient(result, own, strict), own, _weights(v, own), create_graph, strict)
    return _finished((result, _like(inputs, product)), create_graph)


@enable_grad()
def hvp(func: Any, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> tuple[Any, Any]:
    """`func(*inputs)`, which is one number, and its Hessian times `v`."""
    own, result = _evaluate(func, inputs, create_graph)
    product = _push_forward(_gradient(result, own, strict), own, _weights(v, own), create_graph, strict)
    return _finished((result, _like(inputs, product)), create_graph)


@enable_grad()
def jacobian(
    func: Any,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """For each output, and within that each input, a block of the output's shape followed by the input's."""
    from treadle.func import jacfwd, vmap

    if strategy == "forward-mode":
        count = len(_tupled(inputs))
        blocks = jacfwd(func, tuple(range(count)) if isinstance(inputs, tuple) else 0)(*_tupled(inputs))
        return _finished(blocks, create_graph)
    if strategy != "reverse-mode":
        raise ValueError(f"`strategy` must be 'reverse-mode' or 'forward-mode', not {strategy!r}")
    own, result = _evaluate(func, inputs, create_graph)

    def blocks_of(y: Tensor) -> Any:
        positions = function.arange(y.numel(), device=y.device)

        def row(position: Tensor) -> list[Tensor]:
            return _pull_back([y], own, [(positions == position).to(y.dtype).view(y.shape)], create_graph, strict)

        at_once = vectorize or y.numel() == 0
        rows = vmap(row)(positions) if at_once else map(function.stack, zip(*map(row, positions)))
        return _like(inputs, [block.reshape(y.shape + x.shape) for block, x in zip(rows, own)])

    return _finished(_like(result, list(map(blocks_of, _tupled(result)))), create_graph)


def hessian(
    func: Any,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The Jacobian of the gradient of `func`, which returns one number."""

    def gradient(*own: Tensor) -> Any:
        return _like(inputs, _gradient(func(*own), own, strict))

    return jacobian(gradient, inputs, create_graph, strict, vectorize, outer_jacobian_strategy)
