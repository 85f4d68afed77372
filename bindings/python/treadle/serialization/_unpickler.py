"""Reads a pickle that is not trusted. The names that it calls come from tables, never from an import."""

from __future__ import annotations

import collections
import functools
import pickle
import sys
from typing import IO, Any, ClassVar

from treadle import _C
from treadle._C import Tensor
from treadle.nn import Parameter
from treadle.serialization import _allowed, _labels, _objects
from treadle.sparse import _creation


def _numpy_dtype(description: str | bytes, _align: bool, _copy: bool) -> Any:
    return _labels.array_from_bytes(description, b"").dtype.newbyteorder("=")


def _numpy_array(_cls: object, _shape: Any, _type_code: Any) -> Any:
    return _labels.array_from_bytes("uint8", b"")


def _bytearray(data: Any = b"", _latin1: Any = None) -> bytearray:
    return bytearray(data.encode("latin1") if isinstance(data, str) else memoryview(data))


_NUMPY_SCALAR = "numpy._core.multiarray.scalar"
#: None of these can do more than build a value, whatever its arguments.
_SAFE: dict[str, Any] = {
    "builtins.bytearray": _bytearray,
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
    _NUMPY_SCALAR: lambda element, data: _labels.array_from_bytes(element, data).reshape(())[()],
}


class Unpickler(pickle._Unpickler):
    """The unpickler written in Python, since the one in C lets a file set any attribute of whatever it has built."""

    dispatch: ClassVar[dict[int, Any]] = dict(pickle._Unpickler.dispatch)
    stack: list[Any]
    encoding: str
    errors: str

    def __init__(self, file: IO[bytes], name: str, trusted: bool, options: dict[str, Any]) -> None:
        super().__init__(file, **{"encoding": "utf-8", **options})
        self._name = name
        self._trusted = trusted
        self._allowed = _allowed.by_name()
        self._guesses_encoding = "encoding" not in options

    def find_class(self, module: str, name: str) -> Any:
        qualified = f"{module}.{name}"
        modern = qualified.replace("__builtin__.", "builtins.").replace("numpy.core.", "numpy._core.")
        if self._trusted:
            found = super().find_class(module, name)
        elif modern in _SAFE:
            found = _SAFE[modern]
        elif (found := self._allowed.get(qualified, self._allowed.get(modern))) is None:
            raise _objects.untrusted(self._name, f"a call of {modern}")
        if modern == _NUMPY_SCALAR:
            return lambda element, data: found(element, self._as_bytes(data))
        return found

    def _decode_string(self, value: bytes) -> str | bytes:
        """Python 2 had one type for text and bytes. Unless the caller names an encoding, what is no UTF-8 is bytes."""
        try:
            return value if self.encoding == "bytes" else value.decode(self.encoding, self.errors)
        except UnicodeDecodeError as error:
            if self._guesses_encoding:
                return value
            raise ValueError(f"load: {self._name} has a string of Python 2 in another `encoding`: {error}") from None

    def _as_bytes(self, data: Any) -> Any:
        """Undoes `_decode_string` for the elements that NumPy stored."""
        return data.encode(self.encoding, self.errors) if isinstance(data, str) else data

    def _set_state(self, target: Any, state: Any) -> bool:
        """Gives a value of the tables its state. False for any other object."""
        numpy = sys.modules.get("numpy")
        if type(target) is collections.OrderedDict and isinstance(state, dict) and state.keys() <= {"_metadata"}:
            vars(target).update(state)
        elif numpy and isinstance(target, numpy.dtype) and not self._trusted:
            # The rest of a dtype's state could make NumPy take bytes for pointers.
            if state[1] in (">", b">") or target.kind in "Mm":
                raise _objects.untrusted(self._name, "NumPy times or big-endian numbers")
        elif numpy and type(target) is numpy.ndarray:
            _version, shape, element, is_fortran, data = state
            data = self._as_bytes(data)
            if not self._trusted:
                _labels.array_from_bytes(element, data).reshape(shape)  # checks the size
                if target.size:
                    raise ValueError("an array is filled twice")
            target.__setstate__((1, shape, element, is_fortran, data))
        elif type(target) in (Tensor, Parameter) and isinstance(state, dict):
            vars(target).update(state)
        else:
            return False
        return True

    def _build(self) -> None:
        """Gives the object below the top of the stack the state on top of it."""
        state, target = self.stack[-1], self.stack[-2]
        if self._set_state(target, state):
            self.stack.pop()
        elif self._trusted or any(type(target) is allowed for allowed in self._allowed.values()):
            pickle._Unpickler.dispatch[pickle.BUILD[0]](self)  # type: ignore[arg-type]
        else:
            raise _objects.untrusted(self._name, f"the state of a {type(target).__name__}")

    dispatch[pickle.BUILD[0]] = _build
    # A checkpoint needs none of these. They go around `find_class`, or allocate a size that nothing has checked.
    del dispatch[pickle.EXT1[0]], dispatch[pickle.EXT2[0]], dispatch[pickle.EXT4[0]], dispatch[pickle.BYTEARRAY8[0]]


@functools.cache
def _own_names() -> dict[str, Any]:
    """What the pickles of `save` call to rebuild Treadle's values."""
    dtypes = {f"treadle.{name}": value for name, value in vars(_C).items() if isinstance(value, _C.dtype)}
    callables = _C.Size, _C.device, Parameter, _objects._subclassed, _creation.rebuild
    return dtypes | {"treadle.Tensor": Tensor} | {f"{each.__module__}.{each.__qualname__}": each for each in callables}


class ObjectUnpickler(Unpickler):
    """For what `save` had to pickle."""

    def __init__(self, file: IO[bytes], name: str, tensors: list[Tensor], options: dict[str, Any]) -> None:
        super().__init__(file, name, False, options)
        self._tensors = tensors

    def find_class(self, module: str, name: str) -> Any:
        own = _own_names().get(f"{module}.{name}")
        return super().find_class(module, name) if own is None else own

    def persistent_load(self, index: int | str) -> Tensor:
        return self._tensors[int(index)]
