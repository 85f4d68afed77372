"""A function of one example, as one of many."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from treadle import _C, _tree
from treadle._C import Tensor, function


def _spread(dims: Any, tree: Any, name: str) -> list[int | None]:
    """One dimension for each leaf of `tree`. An item of `dims` holds for the whole part of `tree` at its place."""
    given, spec = _tree.tree_flatten(dims)
    try:
        parts = spec.flatten_up_to(tree)
    except ValueError as error:
        raise ValueError(f"vmap: `{name}` is {dims!r}, which does not fit the values: {error}") from None
    if not all(dim is None or isinstance(dim, int) for dim in given):
        raise ValueError(f"vmap: `{name}` must hold integers or None, but is {dims!r}")
    return [dim for dim, part in zip(given, parts) for _ in _tree.tree_leaves(part)]


def _example_count(leaves: list[Any], dims: list[int | None]) -> int:
    sizes = []
    for leaf, dim in zip(leaves, dims):
        if dim is None:
            continue
        if not isinstance(leaf, Tensor):
            raise ValueError(f"vmap: cannot map over a {type(leaf).__name__}; give it None in `in_dims`")
        if not -leaf.dim() <= dim < leaf.dim():
            raise ValueError(f"vmap: `in_dims` names dimension {dim} of a tensor that has {leaf.dim()}")
        sizes.append(leaf.size(dim))
    if not sizes:
        raise ValueError("vmap: there is no tensor to map over")
    if len(set(sizes)) > 1:
        raise ValueError(f"vmap: the mapped dimensions must have the same size, but have the sizes {sizes}")
    return sizes[0]


def _stacked(level: _C.Level, result: Any, dim: int | None) -> Any:
    if dim is None:
        if isinstance(result, Tensor) and level.varies(result):
            raise ValueError("vmap: `out_dims` is None for a result that differs between the examples")
        return result
    if not isinstance(result, Tensor):
        raise ValueError(f"vmap: the function must return tensors, not {type(result).__name__}")
    return level.stack(result, dim)


def _call_batched(
    call: Callable[[list[Any]], Any], leaves: list[Any], dims: list[int | None], out_dims: Any, randomness: str
) -> tuple[list[Any], list[int | None], _tree.TreeSpec]:
    level = _C.Level(_example_count(leaves, dims), randomness)
    try:
        examples = [x if dim is None else level.batch(x, dim) for x, dim in zip(leaves, dims)]
        result = call(examples)
        for x, example, dim in zip(leaves, examples, dims):
            if dim is not None and example._version:
                x.copy_(level.stack(example, dim))
        results, spec = _tree.tree_flatten(result)
        if isinstance(result, Tensor) and isinstance(out_dims, tuple) and len(out_dims) == 1:
            (out_dims,) = out_dims
        result_dims = _spread(out_dims, result, "out_dims")
        return [_stacked(level, x, dim) for x, dim in zip(results, result_dims)], result_dims, spec
    finally:
        level.close()


def _with_one_example(x: Tensor, dim: int) -> Tensor:
    return x.sum(dim, keepdim=True, dtype=x.dtype)


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """`func` for every slice of its arguments along `in_dims`, all at once, with the results stacked along `out_dims`.

    `randomness` says what the examples get of a random op: an "error", the "same" numbers, or "different" ones.
    `chunk_size` bounds the examples that run together.
    """
    if chunk_size is not None and chunk_size <= 0:
        raise ValueError(f"vmap: `chunk_size` must be positive, not {chunk_size}")

    @functools.wraps(func, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, spec = _tree.tree_flatten(args)
        dims = _spread(tuple(in_dims) if isinstance(in_dims, list) else in_dims, args, "in_dims")
        count = _example_count(leaves, dims)
        state = _C.default_generator.get_state() if chunk_size and randomness == "same" else None

        def run(cut: Callable[[Tensor, int], Tensor]) -> tuple[list[Any], list[int | None], _tree.TreeSpec]:
            if state is not None:
                _C.default_generator.set_state(state)
            chunk = [x if dim is None else cut(x, dim) for x, dim in zip(leaves, dims)]
            return _call_batched(lambda each: func(*spec.unflatten(each), **kwargs), chunk, dims, out_dims, randomness)

        if count == 0:
            results, result_dims, result_spec = run(_with_one_example)
            results = [x if dim is None else x.narrow(dim, 0, 0) for x, dim in zip(results, result_dims)]
        elif chunk_size is None or count <= chunk_size:
            results, _, result_spec = run(lambda x, _dim: x)
        else:
            chunks = [
                run(functools.partial(Tensor.narrow, start=start, length=min(chunk_size, count - start)))
                for start in range(0, count, chunk_size)
            ]
            _, result_dims, result_spec = chunks[0]
            pieces = zip(*(results for results, _, _ in chunks))
            results = [parts[0] if dim is None else function.cat(parts, dim) for parts, dim in zip(pieces, result_dims)]
        return result_spec.unflatten(results)

    return mapped
