"""Tensors over the memory of other objects."""

from __future__ import annotations

import sys
from typing import Any

from treadle import _C
from treadle._C import Tensor
from treadle._functions import as_tensor
from treadle.storage import UntypedStorage


def frombuffer(
    buffer: Any, *, dtype: _C.dtype, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Tensor:
    """A vector that shares the memory of a buffer from byte `offset` on. Memory that nothing can write to is copied."""
    try:
        data = memoryview(buffer)
    except TypeError:
        raise ValueError(f"frombuffer: a {type(buffer).__name__} does not have the buffer protocol") from None
    if not data.nbytes or not count:
        raise ValueError(f"frombuffer: neither the buffer's length ({data.nbytes}) nor `count` ({count}) may be 0")
    if not 0 <= offset < data.nbytes:
        raise ValueError(f"frombuffer: the offset {offset} lies outside the buffer's {data.nbytes} bytes")
    available = data.nbytes - offset
    size = available if count < 0 else count * dtype.itemsize
    if size > available or size % dtype.itemsize:
        wanted = "whole" if count < 0 else count
        raise ValueError(f"frombuffer: the {available} bytes after the offset do not hold {wanted} elements of {dtype}")
    return _C.buffer_bytes(data.cast("B")[offset : offset + size]).view(dtype).requires_grad_(requires_grad)


def from_file(
    filename: Any, shared: bool | None = None, size: int | None = 0, *, dtype: _C.dtype | None = None
) -> Tensor:
    """The first `size` elements of a file, which writes reach if it is `shared`."""
    dtype = dtype or _C.default_dtype()
    return UntypedStorage.from_file(filename, bool(shared), (size or 0) * dtype.itemsize)._bytes().view(dtype)


def empty_strided(size: Any, stride: Any, *, requires_grad: bool = False, **options: Any) -> Tensor:
    """A tensor with these strides, in a storage that just holds it."""
    tensor = _C.function.empty(0, **options)
    return tensor.set_(tensor, 0, size, stride).requires_grad_(requires_grad)


def is_storage(obj: object) -> bool:
    return isinstance(obj, UntypedStorage)


def _shared_view(obj: Any, dtype: _C.dtype | None) -> Tensor | None:
    """A tensor over the memory of `obj`, if it has any that can be written."""
    numpy = sys.modules.get("numpy")
    if isinstance(obj, Tensor):
        return obj
    if isinstance(obj, UntypedStorage):
        return obj._bytes().view(dtype or _C.uint8)
    if numpy and isinstance(obj, numpy.generic):
        return None
    if numpy and isinstance(obj, numpy.ndarray):
        tensor = as_tensor(obj, device="cpu")
        return tensor if not obj.size or _C.is_exposed(tensor) else None
    if hasattr(obj, "__dlpack__") or type(obj).__name__ == "PyCapsule":
        return _C.from_dlpack(obj)
    try:
        memoryview(obj)
    except TypeError:
        return None
    return frombuffer(obj, dtype=dtype or _C.default_dtype())


def asarray(
    obj: Any,
    *,
    dtype: _C.dtype | None = None,
    device: Any = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """A tensor of `obj` that shares its memory where it can. `copy` may demand a copy, or forbid one."""
    shared = _shared_view(obj, dtype)
    tensor = _C.tensor(obj, dtype=dtype, device=device) if shared is None else shared.to(device, dtype, copy=bool(copy))
    if copy is False and tensor is not shared:
        raise ValueError(f"asarray: copy=False, but this {type(obj).__name__} cannot be shared as {tensor.dtype}")
    if requires_grad is None or requires_grad == tensor.requires_grad:
        return tensor
    return tensor.requires_grad_() if requires_grad else tensor.detach()
