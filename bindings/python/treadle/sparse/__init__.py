"""Tensors that store only some of their elements, and ops whose cost follows those."""

from __future__ import annotations

from collections.abc import Sequence

from treadle import _C
from treadle._C import Tensor
from treadle.sparse._creation import sparse_coo_tensor
from treadle.sparse._tensor import SparseTensor, product

__all__ = ["FloatTensor", "addmm", "mm", "sum"]


def FloatTensor(indices: Tensor, values: Tensor, size: Sequence[int] | None = None) -> Tensor:
    """An older spelling of `sparse_coo_tensor`."""
    return sparse_coo_tensor(indices, values, size)


def mm(mat1: Tensor, mat2: Tensor) -> Tensor:
    """The dense product of a sparse and a dense matrix. The sparse one has a gradient only where it has entries."""
    if mat1.dim() != 2 or mat2.dim() != 2:
        raise RuntimeError(f"mm: expects two matrices, not the shapes {list(mat1.shape)} and {list(mat2.shape)}")
    return product(mat1, mat2)


def addmm(mat: Tensor, mat1: Tensor, mat2: Tensor, *, beta: complex = 1, alpha: complex = 1) -> Tensor:
    """`beta * mat + alpha * mm(mat1, mat2)`. If `beta` is 0, the values of `mat` are ignored."""
    result = mm(mat1, mat2) * alpha
    return result.add(mat.expand_as(result), alpha=beta) if beta != 0 else result


def sum(input: Tensor, dim: int | Sequence[int] | None = None, dtype: _C.dtype | None = None) -> Tensor:
    """The sum over `dim`, or over all. It is dense if no sparse dimension is left."""
    if not isinstance(input, SparseTensor):
        raise NotImplementedError("sum: expects a sparse tensor")
    return input.sum(dim, dtype=dtype)
