"""The ops whose result is a tensor or a tuple, depending on a flag."""

from __future__ import annotations

from typing import Any

from treadle._C import Tensor, function, private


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
