"""Sparse tensors from their parts, and from dense ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle import _C, _types
from treadle._absent import absence
from treadle._C import Tensor, function, private
from treadle._functions import as_tensor
from treadle.sparse._tensor import SparseTensor


def _finished(result: SparseTensor, requires_grad: bool) -> SparseTensor:
    private.sparse_check(result._indices(), result._values(), result.shape)
    return result._with(result._values().detach()).requires_grad_() if requires_grad else result


def _extent(indices: Tensor) -> list[int]:
    return (indices.amax(-1) + 1).tolist() if indices.numel() else [0] * len(indices)


def sparse_coo_tensor(
    indices: Any = None,
    values: Any = None,
    size: Sequence[int] | None = None,
    *,
    dtype: _C.dtype | None = None,
    device: Any = None,
    pin_memory: bool = False,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> Tensor:
    """The tensor that has `values[k]` at `indices[:, k]`, and zeros elsewhere. Values with one index add up.

    By default it is as small as the indices allow. Given only a size, it has no entries. Indices are always checked.
    """
    if values is None:
        size = indices if size is None else size
        indices, values = function.empty(len(size), 0), function.empty(0)
    values = as_tensor(values, dtype, device)
    values = values.unsqueeze(0) if values.dim() == 0 else values
    indices = as_tensor(indices, _C.int64, values.device)
    if indices.dim() != 2:
        raise RuntimeError(f"sparse_coo_tensor: `indices` must be [dimensions, entries], not {list(indices.shape)}")
    size = [*_extent(indices), *values.shape[1:]] if size is None else size
    return _finished(SparseTensor.of(indices, values, size, is_coalesced=bool(is_coalesced)), requires_grad)


def sparse_csr_tensor(
    crow_indices: Any,
    col_indices: Any,
    values: Any,
    size: Sequence[int] | None = None,
    *,
    dtype: _C.dtype | None = None,
    device: Any = None,
    pin_memory: bool = False,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
) -> Tensor:
    """The matrix whose row `i` has the entries from `crow_indices[i]` up to `crow_indices[i + 1]`."""
    values = as_tensor(values, dtype, device)
    starts, columns = (as_tensor(part, _C.int64, values.device) for part in (crow_indices, col_indices))
    if starts.dim() != 1 or columns.dim() != 1:
        raise NotImplementedError("sparse_csr_tensor: the indices must be vectors; batches are not supported")
    size = [len(starts) - 1, *_extent(columns[None]), *values.shape[1:]] if size is None else size
    if len(starts) != size[0] + 1 or starts[0] != 0 or starts[-1] != len(columns) or (starts.diff() < 0).any():
        raise RuntimeError(f"sparse_csr_tensor: `crow_indices` must rise from 0 to {len(columns)} in {size[0]} steps")
    indices = function.stack([function.repeat_interleave(starts.diff(), output_size=len(columns)), columns])
    return _finished(SparseTensor.of(indices, values, size, layout=_types.sparse_csr), requires_grad)


def from_dense(dense: Tensor, sparse_dim: int) -> SparseTensor:
    """With an entry for each slice over the later dimensions that is not all zeros."""
    if not min(dense.dim(), 1) <= sparse_dim <= dense.dim():
        raise RuntimeError(f"to_sparse: `sparse_dim` is {sparse_dim}, but the shape is {list(dense.shape)}")
    is_kept = (dense != 0).unsqueeze(-1).flatten(sparse_dim).any(-1)
    return SparseTensor.of(is_kept.nonzero().T.contiguous(), dense[is_kept], dense.shape, is_coalesced=True)


def rebuild(layout: str, parts: Sequence[Any]) -> Tensor:
    """From the parts that PyTorch's files have too. Stored pickles call this by name, so it must not move."""
    if layout == "torch.sparse_csr":
        return sparse_csr_tensor(*parts, requires_grad=as_tensor(parts[2]).requires_grad)
    if layout != "torch.sparse_coo":
        raise NotImplementedError(absence(f"the layout {layout}"))
    indices, values, size, *flags = parts
    return sparse_coo_tensor(indices, values, size, requires_grad=values.requires_grad, is_coalesced=any(flags))
