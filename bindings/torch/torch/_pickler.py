"""Pickles Treadle's values as calls of the functions that rebuild PyTorch's."""

from __future__ import annotations

import collections
import importlib
import io
import pickle
from typing import Any, NamedTuple

from treadle import _C, Tensor, _types, nn
from treadle.serialization import _torch_modules
from treadle.serialization._torch_pickle import STORAGE_DTYPES

#: By key: all the elements of a storage, and the dtype that the file gives them.
Storages = dict[str, tuple[Tensor, _C.dtype]]

_STORAGE_NAMES = {getattr(_C, dtype): name for name, dtype in STORAGE_DTYPES.items()}
#: A class or a function is named by the first of these that has it, since PyTorch may define it in another file.
_PACKAGES = (".nn", "", ".nn.functional", ".optim", ".optim.lr_scheduler", ".utils.data", ".distributions", ".amp")


class _Global(NamedTuple):
    """A name of PyTorch's, which need not exist here."""

    module: str
    name: str

    def __call__(self) -> None:
        """Pickle only writes a call of what is callable."""


class _Storage(NamedTuple):
    reference: tuple[Any, ...]


def _rebuilder(name: str) -> _Global:
    return _Global("torch._utils", f"_rebuild_{name}")


def _name_in_pytorch(obj: Any) -> _Global | None:
    if isinstance(obj, _C.dtype | _types.memory_format):
        return _Global("torch", str(obj).removeprefix("torch."))
    name = getattr(obj, "__name__", None) if callable(obj) and not isinstance(obj, nn.Module) else None
    if not isinstance(name, str) or (getattr(obj, "__module__", None) or "treadle").partition(".")[0] != "treadle":
        return None
    if obj is nn.Parameter:
        return _Global("torch.nn.parameter", name)
    found = (each for each in _PACKAGES if vars(importlib.import_module(f"treadle{each}")).get(name) is obj)
    return next((_Global(f"torch{package}", name) for package in found), None)


class _Translation:
    """Mixed into a pickler that is written in Python, since the one in C writes only names that it can import."""

    storages: Storages
    is_zip: bool
    _keys: dict[int, str]
    write: Any
    _alive: list[Tensor]

    def persistent_id(self, obj: Any) -> Any:
        return obj.reference if type(obj) is _Storage else None

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        if name := obj if type(obj) is _Global else _name_in_pytorch(obj):
            self.write(pickle.GLOBAL + f"{name.module}\n{name.name}\n".encode())
        else:
            super().save(obj, save_persistent_id)  # type: ignore[misc]

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, _types.layout):
            return _Global("torch.serialization", "_get_layout"), (str(obj),)
        if isinstance(obj, Tensor) and obj.layout is not _types.strided:
            return _rebuilder("sparse_tensor"), (obj.layout, obj.__reduce_ex__(2)[1][1])
        if isinstance(obj, Tensor) and type(obj).__reduce_ex__ is Tensor.__reduce_ex__:
            return self._reduce_tensor(obj)
        if isinstance(obj, nn.Module):
            return self._reduce_module(obj)
        if type(obj) is _C.Size:
            return _C.Size, (tuple(obj),)
        return NotImplemented

    def _reduce_module(self, module: nn.Module) -> Any:
        reduced: Any = module.__reduce_ex__(2)
        if len(reduced) < 3 or not _torch_modules.is_own_state(reduced[2]):
            return reduced
        return (*reduced[:2], _torch_modules.in_pytorchs_form(module, reduced[2]), *reduced[3:])

    def _reduce_tensor(self, x: Tensor) -> tuple[Any, ...]:
        state = vars(x)
        if isinstance(x, nn.Parameter):
            arguments = (Tensor._make_subclass(Tensor, x), x.requires_grad, collections.OrderedDict())
            return (
                (_rebuilder("parameter_with_state"), (*arguments, state))
                if state
                else (_rebuilder("parameter"), arguments)
            )
        cls = Tensor if type(x) is nn.Buffer else type(x)
        rebuild, arguments = self._reduce_plain(Tensor._make_subclass(Tensor, x), x.requires_grad)
        if cls is Tensor and not state:
            return rebuild, arguments
        return _Global("torch._tensor", "_rebuild_from_type_v2"), (rebuild, cls, arguments, state)

    def _reduce_plain(self, x: Tensor, requires_grad: bool) -> tuple[_Global, Any]:
        if x.is_meta:
            return _rebuilder("meta_tensor_no_storage"), (x.dtype, tuple(x.shape), x.stride(), requires_grad)
        x = x.resolve_conj().resolve_neg()
        storage, stored_dtype = self._storage_of(x)
        view = (storage, x.storage_offset(), tuple(x.shape), x.stride(), requires_grad, collections.OrderedDict())
        return (
            (_rebuilder("tensor_v2"), view) if stored_dtype == x.dtype else (_rebuilder("tensor_v3"), (*view, x.dtype))
        )

    def _storage_of(self, x: Tensor) -> tuple[_Storage, _C.dtype]:
        key = self._keys.setdefault(_C.storage_identity(x), str(len(self._keys)))
        if key not in self.storages:
            elements = _C.whole_storage(x)
            has_class = x.dtype in _STORAGE_NAMES and elements.nbytes % x.itemsize == 0
            self.storages[key] = elements, x.dtype if has_class else _C.uint8
            self._alive.append(x)  # or its identity could be another's later
        elements, dtype = self.storages[key]
        place = "cpu" if x.device.type == "remote" else str(x.device)
        reference = ("storage", _Global("torch", _STORAGE_NAMES[dtype]), key, place, elements.nbytes // dtype.itemsize)
        return _Storage(reference if self.is_zip else (*reference, None)), dtype


def pickled(obj: object, pickle_module: Any, protocol: int, is_zip: bool) -> tuple[bytes, Storages]:
    base = pickle._Pickler if pickle_module is pickle else pickle_module.Pickler
    if not issubclass(base, pickle._Pickler):
        raise NotImplementedError(f"save: the `pickle_module` {pickle_module.__name__} is not supported; dill is")
    program = io.BytesIO()
    pickler = type("Pickler", (_Translation, base), {})(program, protocol)
    pickler.storages, pickler.is_zip, pickler._keys, pickler._alive = {}, is_zip, {}, []
    pickler.dump(obj)
    return program.getvalue(), pickler.storages
