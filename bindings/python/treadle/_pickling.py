"""How a tensor is pickled: with a copy of its storage, or for `multiprocessing` with the storage itself."""

from __future__ import annotations

import os
import pickle
from types import FrameType
from typing import Any

from treadle import _C
from treadle._C import Tensor
from treadle.storage import _storage_of, _view_of

Layout = tuple[int, tuple[int, ...], tuple[int, ...]]


def rebuild(
    cls: type[Tensor] | None, data: bytes, device: str, dtype: _C.dtype, layout: Layout, wants_grad: bool
) -> Tensor:
    """Pickles call this by name, so it must not move."""
    elements = _C.from_bytes(data, _C.uint8 if len(data) % dtype.itemsize else dtype).to(device)
    return Tensor._make_subclass(cls or Tensor, _view_of(_storage_of(elements), dtype, *layout), wants_grad)


def _attach(
    cls: type[Tensor] | None, handle: Any, size: int, dtype: _C.dtype, layout: Layout, wants_grad: bool
) -> Tensor:
    descriptor = handle.detach()
    try:
        storage = _storage_of(_C.map_shared(descriptor, size))
    finally:
        os.close(descriptor)
    return Tensor._make_subclass(cls or Tensor, _view_of(storage, dtype, *layout), wants_grad)


def subclass_of(tensor: Tensor) -> type[Tensor] | None:
    """None for `Tensor` itself, which under the facade has a name that other processes may not know."""
    return None if type(tensor) is Tensor else type(tensor)


def is_for_another_process(caller: FrameType) -> bool:
    """Whether `multiprocessing` is pickling. To register with it instead, every program would have to import it."""
    return caller.f_globals.get("__name__") == "multiprocessing.reduction"


def _alone(tensor: Tensor) -> Tensor:
    """A copy with a storage of just its elements."""
    copy = Tensor._make_subclass(type(tensor), tensor.detach().clone(), tensor.requires_grad)
    vars(copy).update(vars(tensor))
    return copy


def reduce(tensor: Tensor, *, shares: bool) -> tuple[Any, ...]:
    if _C.is_negated(tensor):
        tensor = _alone(tensor)
    whole = _C.whole_storage(tensor)
    view = tensor.dtype, (tensor.storage_offset(), tuple(tensor.shape), tensor.stride()), tensor.requires_grad
    if shares and not tensor.is_leaf:
        raise RuntimeError("a tensor that is no leaf cannot take its history to another process; detach() it first")
    if not (shares and tensor.is_cpu and whole.numel()):
        return rebuild, (subclass_of(tensor), _C.to_bytes(whole), str(tensor.device), *view), vars(tensor) or None

    from multiprocessing.reduction import DupFd

    _C.share_with_processes(whole)
    return _attach, (subclass_of(tensor), DupFd(_C.shared_descriptor(whole)), whole.nbytes, *view), vars(tensor) or None


class ElementPickler(pickle.Pickler):
    """Leaves out the rest of a view's storage, which for a sample is often the whole data set."""

    def reducer_override(self, item: Any) -> Any:
        if not isinstance(item, Tensor) or item.nbytes >= _C.storage_bytes(item).numel():
            return NotImplemented
        return reduce(_alone(item), shares=False)
