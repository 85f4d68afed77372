"""Derivatives of functions. Each call differentiates by inputs of its own, so nested ones cannot be confused."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from treadle import _C, _tree, autograd
from treadle._C import Tensor, function
from treadle._grad_mode import enable_grad
from treadle.autograd._forward_level import ForwardLevel, is_recorded
from treadle.func._vmap import vmap

_Argnums = int | tuple[int, ...]


def _tensors_of(tree: Any, name: str, role: str) -> tuple[list[Tensor], _tree.TreeSpec]:
    leaves, spec = _tree.tree_flatten(tree)
    for leaf in leaves:
        if not isinstance(leaf, Tensor):
            raise RuntimeError(f"{name}: the {role} must be tensors, but one is a {type(leaf).__name__}")
    if not leaves:
        raise RuntimeError(f"{name}: the {role} hold no tensor")
    return leaves, spec


def _split_aux(result: Any, has_aux: bool, name: str) -> tuple[Any, Any]:
    if has_aux and not (isinstance(result, tuple) and len(result) == 2):
        raise RuntimeError(f"{name}: with `has_aux`, the function must return a pair (output, aux)")
    return result if has_aux else (result, None)


class _Linearized:
    """One call of a function, with its graph."""

    def __init__(self, name: str, func: Callable[..., Any], primals: tuple[Any, ...], has_aux: bool) -> None:
        self.name = name
        given, self.input_spec = _tensors_of(primals, name, "differentiated arguments")
        outer = is_recorded()
        with enable_grad():
            self.inputs = [x.clone() if outer and x.requires_grad else x.detach().requires_grad_() for x in given]
            self._own_leaves = [x for x in self.inputs if x.is_leaf]
            versions = [x._version for x in self.inputs]
            result, self._aux = _split_aux(func(*self.input_spec.unflatten(self.inputs)), has_aux, name)
        if versions != [x._version for x in self.inputs]:
            raise RuntimeError(f"{name}: the function wrote to a differentiated argument; let it write to a clone")
        self.outputs, self.output_spec = _tensors_of(result, name, "function's results")

    def _is_followed(self, tensors: Sequence[Tensor]) -> bool:
        return is_recorded() and _C.has_other_leaves(tensors, self._own_leaves)

    def _released(self, tree: Any) -> Any:
        """Without the history that only this call has a use for."""
        return _tree.tree_map_only(Tensor, lambda x: x if self._is_followed([x]) else x.detach(), tree)

    def value(self) -> Any:
        return self._released(self.output_spec.unflatten(self.outputs))

    def aux(self) -> Any:
        return self._released(self._aux)

    def pull_back(self, cotangents: Sequence[Tensor], retain_graph: bool) -> list[Tensor]:
        varying = [(y, g) for y, g in zip(self.outputs, cotangents) if y.requires_grad]
        if not varying:
            return [function.zeros_like(x) for x in self.inputs]
        outputs, weights = zip(*varying)
        followed = self._is_followed(outputs + weights)
        found = autograd.grad(outputs, self.inputs, weights, retain_graph or followed, followed, materialize_grads=True)
        return self._released(list(found))


def _of_chosen(
    func: Callable[..., Any], argnums: _Argnums, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """`func` as a function of the arguments at `argnums` alone, and those."""
    numbers = argnums if isinstance(argnums, tuple) else (argnums,)
    if not numbers or not all(isinstance(i, int) and -len(args) <= i < len(args) for i in numbers):
        raise RuntimeError(f"`argnums` is {argnums!r}, but must name some of the {len(args)} positional arguments")
    positions = [i % len(args) for i in numbers]
    if len(set(positions)) < len(positions):
        raise RuntimeError(f"`argnums` is {argnums!r}, which names an argument twice")

    def partial(*chosen: Any) -> Any:
        replaced = dict(zip(positions, chosen))
        return func(*(replaced.get(i, arg) for i, arg in enumerate(args)), **kwargs)

    return partial, tuple(args[i] for i in positions)


def _as_asked(per_argument: tuple[Any, ...], argnums: _Argnums) -> Any:
    return per_argument if isinstance(argnums, tuple) else per_argument[0]


def grad_and_value(func: Callable[..., Any], argnums: _Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that gives `grad(func)` and what `func` returns."""

    @functools.wraps(func, updated=())
    def both(*args: Any, **kwargs: Any) -> Any:
        call = _Linearized("grad", *_of_chosen(func, argnums, args, kwargs), has_aux)
        if not call.output_spec.is_leaf() or call.outputs[0].dim() != 0 or call.outputs[0].is_complex():
            raise RuntimeError("grad: the function must return one real tensor of no dimensions; see vjp and jacrev")
        value = (call.value(), call.aux()) if has_aux else call.value()
        gradients = call.pull_back([function.ones_like(call.outputs[0])], retain_graph=False)
        return _as_asked(call.input_spec.unflatten(gradients), argnums), value

    return both


def grad(func: Callable[..., Any], argnums: _Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """The gradient of `func` by its arguments at `argnums`. With `has_aux`, its second result is passed on."""
    both = grad_and_value(func, argnums, has_aux)

    @functools.wraps(func, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        gradients, value = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient


def vjp(func: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, and a function from gradients of that to those of `primals`."""
    call = _Linearized("vjp", func, primals, has_aux)

    def pull_back(cotangents: Any, retain_graph: bool = True) -> Any:
        weights, spec = _tensors_of(cotangents, "vjp", "cotangents")
        if spec != call.output_spec:
            raise RuntimeError(f"vjp: the cotangents have the structure {spec}, but the results {call.output_spec}")
        return call.input_spec.unflatten(call.pull_back(weights, retain_graph))

    return (call.value(), pull_back, call.aux()) if has_aux else (call.value(), pull_back)


def jvp(
    func: Callable[..., Any], primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False
) -> tuple[Any, ...]:
    """`func(*primals)`, and its derivative in the direction of `tangents`."""
    if not isinstance(primals, tuple):
        raise RuntimeError(f"jvp: `primals` must be a tuple of the function's arguments, not {type(primals).__name__}")
    points, spec = _tensors_of(primals, "jvp", "primals")
    directions, tangent_spec = _tensors_of(tangents, "jvp", "tangents")
    if spec != tangent_spec:
        raise RuntimeError(f"jvp: the primals have the structure {spec}, but the tangents {tangent_spec}")
    with ForwardLevel() as level:
        duals = list(map(level.make_dual, points, directions))
        with enable_grad():
            result, aux = _split_aux(func(*spec.unflatten(duals)), has_aux, "jvp")
        outputs, output_spec = _tensors_of(result, "jvp", "function's results")
    found = level.tangents_of(outputs)
    if strict and any(tangent is None for tangent in found):
        raise RuntimeError("jvp: a result does not depend on the primals, which `strict` refuses")
    for point, dual in zip(points, duals):
        if dual._version:
            point.copy_(level.primal_of(dual))
    filled = [function.zeros_like(y) if tangent is None else tangent for y, tangent in zip(outputs, found)]
    pair = output_spec.unflatten(map(level.primal_of, outputs)), output_spec.unflatten(filled)
    return (*pair, _tree.tree_map_only(Tensor, level.primal_of, aux)) if has_aux else pair


def _basis(tensors: Sequence[Tensor], name: str) -> list[Tensor]:
    """The unit vectors of all their elements together, along a new first dimension of each."""
    if any(x.is_complex() for x in tensors):
        raise RuntimeError(f"{name}: complex tensors have no one Jacobian; use view_as_real")
    total, first, blocks = sum(x.numel() for x in tensors), 0, []
    for x in tensors:
        rows = function.arange(-first, total - first, device=x.device).unsqueeze(1)
        blocks.append((rows == function.arange(x.numel(), device=x.device)).to(x.dtype).view(total, *x.shape))
        first += x.numel()
    return blocks


def jacrev(
    func: Callable[..., Any], argnums: _Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Callable[..., Any]:
    """The Jacobian of `func`, row by row, `chunk_size` rows at a time."""

    @functools.wraps(func, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        call = _Linearized("jacrev", *_of_chosen(func, argnums, args, kwargs), has_aux)
        rows = vmap(call.pull_back, chunk_size=chunk_size)(_basis(call.outputs, "jacrev"), retain_graph=True)
        by_output = zip(*(each.split([y.numel() for y in call.outputs]) for each in rows))
        result = call.output_spec.unflatten(
            _as_asked(call.input_spec.unflatten(block.reshape(y.shape + block.shape[1:]) for block in blocks), argnums)
            for y, blocks in zip(call.outputs, by_output)
        )
        return (result, call.aux()) if has_aux else result

    return jacobian


def jacfwd(
    func: Callable[..., Any], argnums: _Argnums = 0, has_aux: bool = False, *, randomness: str = "error"
) -> Callable[..., Any]:
    """The Jacobian of `func`, column by column."""

    @functools.wraps(func, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        partial, primals = _of_chosen(func, argnums, args, kwargs)
        inputs, spec = _tensors_of(primals, "jacfwd", "differentiated arguments")

        def column(directions: list[Tensor]) -> Any:
            return jvp(partial, primals, spec.unflatten(directions), has_aux=has_aux)[1:]

        def by_input(columns: Tensor) -> Any:
            blocks = columns.split([x.numel() for x in inputs], -1)
            shaped = (block.reshape(block.shape[:-1] + x.shape) for block, x in zip(blocks, inputs))
            return _as_asked(spec.unflatten(shaped), argnums)

        columns, *aux = vmap(column, out_dims=-1, randomness=randomness)(_basis(inputs, "jacfwd"))
        result = _tree.tree_map(by_input, columns)
        return (result, _tree.tree_map(lambda x: x[..., 0], aux[0])) if has_aux else result

    return jacobian


def hessian(func: Callable[..., Any], argnums: _Argnums = 0) -> Callable[..., Any]:
    """The Jacobian of the Jacobian of `func`."""
    return jacrev(jacrev(func, argnums), argnums)
