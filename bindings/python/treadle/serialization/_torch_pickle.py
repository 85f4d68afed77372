"""The pickles inside `torch.save`'s files. A table stands in for PyTorch's functions, even in a trusted file."""

from __future__ import annotations

from collections.abc import Callable
from typing import IO, Any

import treadle
from treadle import _C
from treadle._absent import absence
from treadle._C import Tensor
from treadle._types import _Constant
from treadle.nn import Module, Parameter
from treadle.serialization import _objects, _torch_modules
from treadle.serialization._unpickler import Unpickler
from treadle.sparse import _creation

STORAGE_DTYPES = {
    "BoolStorage": "bool",
    "ByteStorage": "uint8",
    "CharStorage": "int8",
    "ShortStorage": "int16",
    "IntStorage": "int32",
    "LongStorage": "int64",
    "HalfStorage": "float16",
    "BFloat16Storage": "bfloat16",
    "FloatStorage": "float32",
    "DoubleStorage": "float64",
    "ComplexFloatStorage": "complex64",
    "ComplexDoubleStorage": "complex128",
}


def _tensor(storage: Tensor, offset: int, shape: Any, strides: Any, *more: Any) -> Tensor:
    requires_grad, _hooks, flags = (*more, None, None, None)[:3]
    tensor = _C.checked_view(storage, shape, strides, offset)
    if flags and flags.get("conj"):
        tensor = tensor.conj()
    if flags and flags.get("neg"):
        tensor = -tensor
    return tensor.requires_grad_(bool(requires_grad))


def _tensor_over_bytes(storage: Tensor, offset: int, shape: Any, strides: Any, *more: Any) -> Tensor:
    """For the dtypes that have no class of storage."""
    requires_grad, hooks, dtype, *flags = more
    storage = storage.view(_C.uint8)
    whole_elements = storage[: len(storage) - len(storage) % dtype.itemsize]
    return _tensor(whole_elements.view(dtype), offset, shape, strides, requires_grad, hooks, *flags)


def _with_attributes(tensor: Tensor, attributes: dict[str, Any] | None) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"attributes are given to a {type(tensor).__name__}")
    vars(tensor).update(attributes or {})
    return tensor


def _of_class(make: Callable[..., Tensor], cls: type | None, arguments: Any, state: Any) -> Tensor:
    tensor = make(*arguments)
    return _with_attributes(
        tensor if cls in (None, Tensor) else Tensor._make_subclass(cls, tensor, tensor.requires_grad), state
    )


def _on_meta(dtype: _C.dtype, shape: Any, strides: Any, requires_grad: bool) -> Tensor:
    return treadle.empty_strided(shape, strides, dtype=dtype, device="meta", requires_grad=requires_grad)


def _layout(name: str) -> Any:
    """One that Treadle lacks stays a name, for the error of the tensor that has it."""
    return {str(each): each for each in (treadle.strided, treadle.sparse_coo, treadle.sparse_csr)}.get(name, name)


def _parameter(data: Tensor, requires_grad: bool, _hooks: Any, attributes: Any = None) -> Tensor:
    return _with_attributes(Parameter(data, requires_grad), attributes)


class _Blank:
    """Before PyTorch 0.4, a tensor or a Variable was made empty and then given its state."""

    def __new__(cls) -> Any:
        return treadle.empty(0, device="cpu")


class _BlankParameter:
    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Any:
        return Parameter(_Blank() if data is None else data, requires_grad)


_TORCH: dict[str, Any] = {
    "torch.Size": _C.Size,
    "torch.Tensor": None,
    "torch.autograd.variable.Variable": _Blank,
    "torch.device": _C.device,
    "torch.nn.parameter.Parameter": _BlankParameter,
    "torch._tensor._rebuild_from_type_v2": _of_class,
    "torch._utils._rebuild_meta_tensor_no_storage": _on_meta,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch._utils._rebuild_sparse_tensor": lambda layout, parts: _creation.rebuild(str(layout), parts),
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_tensor_v3": _tensor_over_bytes,
    "torch.serialization._get_layout": _layout,
    "torch.storage.UntypedStorage": _C.uint8,
    "torch.torch_version.TorchVersion": str,
    **{str(dtype): dtype for dtype in vars(_C).values() if isinstance(dtype, _C.dtype)},
    **{f"torch.{storage}": getattr(treadle, name) for storage, name in STORAGE_DTYPES.items()},
    **{f"torch.{storage.replace('Storage', 'Tensor')}": _Blank for storage in STORAGE_DTYPES},
}

#: Gives the flat tensor of a storage from its key, dtype, number of elements and the name of its device.
FetchStorage = Callable[[str, _C.dtype, int, str], Tensor]


def as_text(value: Any) -> Any:
    """A name of PyTorch's own, which Python 2 wrote and `encoding="bytes"` has left as it was."""
    return value.decode() if isinstance(value, bytes) else value


class TorchUnpickler(Unpickler):
    def __init__(self, file: IO[bytes], name: str, fetch: FetchStorage, trusted: bool, options: dict[str, Any]):
        super().__init__(file, name, trusted, options)
        self._fetch = fetch
        self._storages: dict[str, Tensor] = {}
        #: In the tar layout, the storages and tensors that were read before the pickle, by their numbers.
        self.numbered: dict[int, Tensor] = {}

    def find_class(self, module: str, name: str) -> Any:
        qualified = f"{'torch' if module == 'torch.cuda' else module}.{name}"
        if qualified == "torch.Tensor" and self._trusted:
            return Tensor
        if qualified in _TORCH:
            return _TORCH[qualified]
        if module.partition(".")[0] != "torch" or qualified in self._allowed:
            return super().find_class(module, name)
        found = _torch_modules.counterpart(module, name)
        if found is None:
            raise NotImplementedError(f"load: {self._name} needs PyTorch's own {qualified}. {absence('that')}")
        if self._trusted or isinstance(found, _Constant) or any(found is each for each in self._allowed.values()):
            return found
        raise _objects.untrusted(self._name, f"a call of {qualified}")

    def persistent_load(self, reference: Any) -> Tensor:
        if not isinstance(reference, tuple):
            return self.numbered[int(reference)]
        if as_text(reference[0]) == "module":  # a class, with its source for PyTorch to compare
            return reference[1]
        _kind, dtype, key, origin, count, *view = map(as_text, reference)
        if key not in self._storages:
            self._storages[key] = self._fetch(key, dtype, count, origin)
        if not any(view):
            return self._storages[key]
        _view_key, offset, length = view[0]
        return _tensor(self._storages[key], offset, [length], [1])

    def _set_state(self, target: Any, state: Any) -> bool:
        if isinstance(target, Module) and _torch_modules.is_pytorchs_state(state):
            self.stack[-1] = _torch_modules.in_own_form(state)
            return False
        if type(target) not in (Tensor, Parameter) or not isinstance(state, tuple):
            return super()._set_state(target, state)
        # A Variable had (data, grad, hooks, requires_grad, volatile), and a tensor its storage and its layout.
        data, requires_grad = (state[0], state[3]) if len(state) == 5 else (_tensor(*state), False)
        target.requires_grad_(False).data = data
        target.requires_grad_(bool(requires_grad))
        return True
