"""The pickles inside `torch.save`'s files. The names that they call come from a table here, never an import."""

from __future__ import annotations

import collections
import pickle
import sys
from collections.abc import Callable
from typing import IO, Any, ClassVar

import treadle
from treadle import _C
from treadle._C import Tensor
from treadle.nn import Parameter
from treadle.serialization import _labels, _objects

_STORAGE_DTYPES = {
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


def _with_attributes(tensor: Tensor, attributes: dict[str, Any] | None) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"attributes are given to a {type(tensor).__name__}")
    vars(tensor).update(attributes or {})
    return tensor


def _parameter(data: Tensor, requires_grad: bool, _hooks: Any, attributes: Any = None) -> Tensor:
    return _with_attributes(Parameter(data, requires_grad), attributes)


def _numpy_dtype(description: str, _align: bool, _copy: bool) -> Any:
    return _labels.array_from_bytes(description, b"").dtype.newbyteorder("=")


def _numpy_array(_cls: object, _shape: Any, _type_code: Any) -> Any:
    return _labels.array_from_bytes("uint8", b"")


#: None of these can do more than build a value, whatever its arguments.
_SAFE: dict[str, Any] = {
    "builtins.bytearray": lambda data=b"": bytearray(memoryview(data)),
    "builtins.bytes": lambda: b"",
    "builtins.complex": complex,
    "builtins.dict": dict,
    "builtins.float": float,
    "builtins.frozenset": frozenset,
    "builtins.int": int,
    "builtins.list": list,
    "builtins.long": int,
    "builtins.set": set,
    "_codecs.encode": lambda text, _latin1: text.encode("latin1"),
    "collections.Counter": collections.Counter,
    "collections.OrderedDict": collections.OrderedDict,
    "collections.defaultdict": collections.defaultdict,
    "numpy.dtype": _numpy_dtype,
    "numpy.ndarray": None,
    "numpy._core.multiarray._reconstruct": _numpy_array,
    "numpy._core.multiarray.scalar": lambda element, data: _labels.array_from_bytes(element, data).reshape(())[()],
}
_TORCH: dict[str, Any] = {
    "torch.Size": _C.Size,
    "torch.Tensor": None,
    "torch.device": _C.device,
    "torch._tensor._rebuild_from_type_v2": lambda make, _cls, arguments, state: _with_attributes(
        make(*arguments), state
    ),
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch.torch_version.TorchVersion": str,
    **{f"torch.{name}": getattr(treadle, name) for name in _STORAGE_DTYPES.values()},
    **{f"torch.{storage}": getattr(treadle, name) for storage, name in _STORAGE_DTYPES.items()},
}

#: Gives the flat tensor of a storage from its key, dtype, number of elements and the name of its device.
FetchStorage = Callable[[str, _C.dtype, int, str], Tensor]


class TorchUnpickler(pickle._Unpickler):
    """The unpickler written in Python, since the one in C lets a file set any attribute of whatever it has built."""

    dispatch: ClassVar[dict[int, Any]] = dict(pickle._Unpickler.dispatch)
    stack: list[Any]

    def __init__(self, file: IO[bytes], name: str, fetch: FetchStorage, trusted: bool, options: dict[str, Any]):
        super().__init__(file, **{"encoding": "utf-8", **options})
        self._name = name
        self._fetch = fetch
        self._trusted = trusted
        self._storages: dict[str, Tensor] = {}

    def find_class(self, module: str, name: str) -> Any:
        qualified = f"{module}.{name}"
        if qualified in _TORCH:
            return _TORCH[qualified]
        if module.partition(".")[0] == "torch":
            raise NotImplementedError(
                f"load: {self._name} needs PyTorch's own {qualified}. From torch.save's files Treadle reads dense "
                "tensors of its own dtypes, and no modules: save the model's state_dict()"
            )
        if self._trusted:
            return super().find_class(module, name)
        modern = qualified.replace("__builtin__.", "builtins.").replace("numpy.core.", "numpy._core.")
        if modern not in _SAFE:
            raise _objects.untrusted(self._name, f"a call of {modern}")
        return _SAFE[modern]

    def persistent_load(self, reference: Any) -> Tensor:
        kind, dtype, key, origin, count, *view = reference
        if kind != "storage" or any(view):
            raise NotImplementedError(f"load: {self._name} holds a module, or a view as PyTorch 0.3 saved it")
        if key not in self._storages:
            self._storages[key] = self._fetch(key, dtype, count, origin)
        return self._storages[key]

    def _build(self) -> None:
        """Gives the object below the top of the stack the state on top of it."""
        state, target = self.stack[-1], self.stack[-2]
        numpy = sys.modules.get("numpy")
        if type(target) is collections.OrderedDict:
            pass  # the versions of PyTorch's layers
        elif self._trusted:
            return pickle._Unpickler.dispatch[pickle.BUILD[0]](self)  # type: ignore[arg-type]
        elif numpy and isinstance(target, numpy.dtype):
            # The rest of a dtype's state could make NumPy take bytes for pointers.
            if state[1] == ">" or target.kind in "Mm":
                raise _objects.untrusted(self._name, "NumPy times or big-endian numbers")
        elif numpy and isinstance(target, numpy.ndarray):
            _version, shape, element, is_fortran, data = state
            _labels.array_from_bytes(element, data).reshape(shape)  # checks the size
            if target.size:
                raise ValueError("an array is filled twice")
            target.__setstate__((1, shape, element, is_fortran, data))
        else:
            raise _objects.untrusted(self._name, f"the state of a {type(target).__name__}")
        self.stack.pop()

    dispatch[pickle.BUILD[0]] = _build
    # `torch.save` writes none of these. They go around `find_class`, or allocate a size that nothing has checked.
    del dispatch[pickle.EXT1[0]], dispatch[pickle.EXT2[0]], dispatch[pickle.EXT4[0]], dispatch[pickle.BYTEARRAY8[0]]
