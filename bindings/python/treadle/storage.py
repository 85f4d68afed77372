"""The bytes that a tensor and its views share."""

from __future__ import annotations

import copy
import operator
import os
import weakref
from collections.abc import Iterator
from typing import Any

from treadle import _C
from treadle._C import Tensor

__all__ = ["TypedStorage", "UntypedStorage"]

#: By the identity of the storage, so that all its views give one object.
_known: weakref.WeakValueDictionary[int, UntypedStorage] = weakref.WeakValueDictionary()


class UntypedStorage:
    """A number of bytes, or the bytes of a sequence of integers."""

    #: A tensor of no elements, which keeps the storage alive and follows it when it grows or moves.
    _anchor: Tensor
    filename: str | None = None

    def __new__(cls, size_or_data: Any = 0, *, device: Any = "cpu") -> UntypedStorage:
        if hasattr(size_or_data, "__index__") and not hasattr(size_or_data, "__len__"):
            return _storage_of(_C.function.zeros(size_or_data, dtype=_C.uint8, device=device))
        return _storage_of(_C.tensor(list(size_or_data), dtype=_C.uint8, device=device))

    @classmethod
    def from_file(cls, filename: Any, shared: bool = False, nbytes: int = 0) -> UntypedStorage:
        """The first `nbytes` of a file. Writes reach the file only if it is `shared`, which also makes it."""
        if nbytes < 0:
            raise ValueError(f"from_file: `nbytes` must not be negative, but is {nbytes}")
        try:
            descriptor = os.open(filename, os.O_RDWR | os.O_CREAT if shared else os.O_RDONLY, 0o600)
        except OSError as error:
            raise RuntimeError(f"from_file: unable to open {os.fspath(filename)!r}: {error.strerror}") from error
        if nbytes and not shared:
            return _UnreadFile.over(descriptor, os.fsdecode(filename), nbytes)
        try:
            storage = _storage_of(_C.map_shared(descriptor, nbytes)) if nbytes else UntypedStorage()
        finally:
            os.close(descriptor)
        storage.filename = os.fsdecode(filename) if shared else None
        return storage

    def _bytes(self) -> Tensor:
        return _C.storage_bytes(self._anchor)

    def _elements(self) -> Tensor:
        """The bytes in the dtype that they were written in, which a copy keeps."""
        return _C.whole_storage(self._bytes())

    def _slice(self, start: int, stop: int) -> UntypedStorage:
        return _storage_of(_C.storage_within(self._bytes()[start:stop]))

    def nbytes(self) -> int:
        return self._bytes().numel()

    def size(self) -> int:
        return self.nbytes()

    def element_size(self) -> int:
        return 1

    @property
    def device(self) -> _C.device:
        return self._bytes().device

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    def data_ptr(self) -> int:
        """The address of the first byte, for comparing with another's. A write may move it."""
        return self._bytes().data_ptr()

    def tolist(self) -> list[int]:
        return self._bytes().tolist()

    def untyped(self) -> UntypedStorage:
        return self

    def clone(self) -> UntypedStorage:
        return _storage_of(self._elements().clone())

    def to(self, *, device: Any, non_blocking: bool = False) -> UntypedStorage:
        return _storage_of(self._elements().to(device))

    def cpu(self) -> UntypedStorage:
        return self.to(device="cpu")

    def cuda(self, device: Any = None, non_blocking: bool = False) -> UntypedStorage:
        return _storage_of(self._elements().cuda(device))

    def copy_(self, source: UntypedStorage, non_blocking: bool = False) -> UntypedStorage:
        if source.nbytes() != self.nbytes():
            raise RuntimeError(f"copy_: the size does not match: {source.nbytes()} bytes into {self.nbytes()}")
        self._bytes().copy_(source._bytes())
        return self

    def fill_(self, value: int) -> UntypedStorage:
        self._bytes().fill_(value)
        return self

    def resizable(self) -> bool:
        return not _C.is_exposed(self._bytes())

    def resize_(self, size: int) -> UntypedStorage:
        """Adds zeros at the end."""
        if size < self.nbytes():
            raise NotImplementedError("resize_: a storage cannot shrink, since its tensors would lie outside it")
        _C.grow_storage(self._bytes(), size)
        return self

    def share_memory_(self) -> UntypedStorage:
        """Moves a storage on the CPU to memory that other processes can be given."""
        if self.device.type == "cpu":
            _C.share_with_processes(self._bytes())
        return self

    def is_shared(self) -> bool:
        return _C.shared_descriptor(self._bytes()) >= 0

    def __len__(self) -> int:
        return self.nbytes()

    def __iter__(self) -> Iterator[int]:
        return iter(self.tolist())

    def __getitem__(self, key: int | slice) -> Any:
        if not isinstance(key, slice):
            return self._bytes()[operator.index(key)].item()
        start, stop, step = key.indices(self.nbytes())
        if step != 1:
            raise RuntimeError(f"a slice of a storage must have a step of 1, not {step}")
        return self._slice(start, max(start, stop))

    def __setitem__(self, key: int | slice, value: int) -> None:
        self._bytes()[key] = operator.index(value)

    def __copy__(self) -> UntypedStorage:
        return self.clone()

    def __deepcopy__(self, memo: dict[int, Any]) -> UntypedStorage:
        return self.clone()

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _storage_of, (self._bytes(),)

    def __repr__(self) -> str:
        rows = ["...\n"] if self.device.type == "meta" else [f" {byte}\n" for byte in self]
        return f"{''.join(rows)}[torch.storage.UntypedStorage(device={self.device}) of size {len(self)}]"


def _storage_of(tensor: Tensor) -> UntypedStorage:
    """Pickles call this by name, so it must not move."""
    storage = object.__new__(UntypedStorage)
    storage._anchor = _C.storage_bytes(tensor)[:0]
    return _known.setdefault(_C.storage_identity(tensor), storage)


class _UnreadFile(UntypedStorage):
    """Reads each slice as it is taken, since a mapped file would change under its tensors.

    The slices are still views: once the whole is needed, or two slices overlap, all of them move into it.
    """

    _descriptor: int
    _name: str
    _size: int
    _stamp: tuple[int, int]
    #: By their start and stop. None once the whole has been read.
    _slices: dict[tuple[int, int], UntypedStorage] | None

    @staticmethod
    def over(descriptor: int, name: str, size: int) -> _UnreadFile:
        """Takes over `descriptor`."""
        self = object.__new__(_UnreadFile)
        weakref.finalize(self, os.close, descriptor)
        self._descriptor, self._name, self._size, self._slices = descriptor, name, size, {}
        self._stamp = self._stamp_now()
        if self._stamp[0] < size:
            raise RuntimeError(f"from_file: {name!r} has {self._stamp[0]} bytes, which is smaller than {size}")
        return self

    def _stamp_now(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns

    def _read(self, start: int, stop: int) -> UntypedStorage:
        data = _C.read_file_range(self._descriptor, start, stop - start)
        if self._stamp_now() != self._stamp:
            raise RuntimeError(f"from_file: {self._name!r} has changed since it was opened")
        return _storage_of(data)

    def _bytes(self) -> Tensor:
        if self._slices is not None:
            self._anchor = self._read(0, self._size)._anchor
            _known[_C.storage_identity(self._anchor)] = self
            slices, self._slices = self._slices, None
            for (start, stop), taken in slices.items():
                _C.move_storage(taken._bytes(), self._slice(start, stop)._bytes())
        return super()._bytes()

    def _slice(self, start: int, stop: int) -> UntypedStorage:
        if self._slices is not None and (start, stop) in self._slices:
            return self._slices[start, stop]
        if self._slices is None or any(start < end and begin < stop for begin, end in self._slices):
            return super()._slice(start, stop)
        self._slices[start, stop] = self._read(start, stop)
        return self._slices[start, stop]

    def nbytes(self) -> int:
        return super().nbytes() if self._slices is None else self._size

    @property
    def device(self) -> _C.device:
        return _C.device("cpu")


class TypedStorage:
    """The older form of a storage, which counts in elements of a dtype."""

    def __init__(self, *, wrap_storage: UntypedStorage, dtype: _C.dtype, _internal: bool = False) -> None:
        self._untyped_storage, self.dtype = wrap_storage, dtype

    def _tensor(self) -> Tensor:
        return _view_of(self.untyped(), self.dtype, 0, [self.size()], [1])

    def untyped(self) -> UntypedStorage:
        return self._untyped_storage

    def size(self) -> int:
        return self.nbytes() // self.element_size()

    def element_size(self) -> int:
        return self.dtype.itemsize

    def nbytes(self) -> int:
        return self.untyped().nbytes()

    @property
    def device(self) -> _C.device:
        return self.untyped().device

    def data_ptr(self) -> int:
        return self.untyped().data_ptr()

    def is_shared(self) -> bool:
        return self.untyped().is_shared()

    def tolist(self) -> list[Any]:
        return self._tensor().tolist()

    def __len__(self) -> int:
        return self.size()

    def __getitem__(self, position: int) -> Any:
        return self._tensor()[operator.index(position)].item()

    def __setitem__(self, key: int | slice, value: Any) -> None:
        self._tensor()[key] = value


def _view_of(storage: UntypedStorage, dtype: _C.dtype, offset: int, shape: Any, strides: Any) -> Tensor:
    return _C.function.empty(0, dtype=dtype, device=storage.device).set_(storage, offset, shape, strides)


def _deep_copy(tensor: Tensor, memo: dict[int, Any]) -> Tensor:
    """The same view of a copy of the storage, which the copies of its other views share."""
    if _C.is_tracing() or _C.is_negated(tensor):  # a trace knows of no storages
        return tensor.detach().clone()
    storage = copy.deepcopy(_storage_of(tensor), memo)
    return _view_of(storage, tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride())
