"""The ops whose results are tensors or tuples, depending on their arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from treadle._C import Tensor, function, linalg, private


def nonzero(input: Tensor, *, out: Tensor | None = None, as_tuple: bool = False) -> Any:
    """The coordinates of the elements that are not zero: a row for each, or a vector for each dimension."""
    if not as_tuple:
        return function.argwhere(input, out=out)
    if out is not None:
        raise TypeError("nonzero: `out` cannot be used with as_tuple=True")
    return function.where(input)


def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or slices along `dim`, always in ascending order.

    They are followed, where asked for, by the position among them of each one of `input`, and by how often each occurs.
    """
    results = private.unique(input, return_inverse, return_counts, dim)
    return results if len(results) > 1 else results[0]


def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """As `unique`, but only neighbours are merged, and nothing is sorted."""
    results = private.unique_consecutive(input, return_inverse, return_counts, dim)
    return results if len(results) > 1 else results[0]


def histogramdd(
    input: Tensor,
    bins: int | Sequence[Any],
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Any:
    """The histogram of points `[..., n]`, and its edges in each of the n dimensions.

    `bins` holds their edges or their counts. `range` holds a low and a high end for each, and is that of the points by
    default.
    """
    from treadle.return_types import _define

    if isinstance(bins, Sequence) and any(isinstance(edges, Tensor) for edges in bins):
        hist, *edges = private.histogramdd_with_edges(input, bins, weight, density)
    else:
        counts = bins if isinstance(bins, Sequence) else [bins] * input.size(-1)
        hist, *edges = private.histogramdd(input, counts, range, weight, density)
    return _define("histogramdd", ("hist", "bin_edges"))(hist, tuple(edges))


def lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    """`linalg.lu_factor_ex`, under its older name. The last result comes only with `get_infos`."""
    return tuple(linalg.lu_factor_ex(A, pivot=pivot))[: 3 if get_infos else 2]


def _each(op: Callable[[Tensor], Tensor], tensors: tuple[Any, ...]) -> Any:
    given = tensors[0] if len(tensors) == 1 else tensors
    return tuple(map(op, given)) if isinstance(given, tuple | list) else op(given)


def atleast_1d(*tensors: Any) -> Any:
    """A scalar as a vector, and any other tensor as it is. Several give a tuple."""
    return _each(function.atleast_1d, tensors)


def atleast_2d(*tensors: Any) -> Any:
    """A scalar or a vector as a row, and any other tensor as it is. Several give a tuple."""
    return _each(function.atleast_2d, tensors)


def atleast_3d(*tensors: Any) -> Any:
    """As `atleast_2d`, with a last dimension added to a matrix."""
    return _each(private.atleast_3d, tensors)
