"""Python's types that a checkpoint stores as a simpler value with a label."""

from __future__ import annotations

import collections
import contextlib
import json
import sys
from collections.abc import Callable
from typing import Any

import treadle
from treadle._C import Size, Tensor, device, dtype
from treadle.nn import Parameter
from treadle.serialization._objects import Pickled, is_bare_tensor
from treadle.sparse._creation import rebuild
from treadle.sparse._tensor import SparseTensor

_UNLABELLED = {list, dict, bytes, dtype, device}

#: By label: the type, the type that stands for it, and the conversions to that and back.
_CONVERTED: dict[str, tuple[type, type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "tuple": (tuple, list, list, tuple),
    "set": (set, list, list, set),
    "frozenset": (frozenset, list, list, frozenset),
    "Size": (Size, list, list, Size),
    "OrderedDict": (collections.OrderedDict, dict, dict, collections.OrderedDict),
    "Counter": (collections.Counter, dict, dict, collections.Counter),
    "bytearray": (bytearray, bytes, bytes, bytearray),
    "complex": (complex, list, lambda z: [z.real, z.imag], lambda parts: complex(*parts)),
    "int": (int, str, hex, lambda digits: int(digits, 16)),
    "str": (str, bytes, lambda s: s.encode(errors="surrogatepass"), lambda b: b.decode(errors="surrogatepass")),
    "pickle": (Pickled, list, list, Pickled._make),
}
_LABELS = {row[0]: label for label, row in _CONVERTED.items()}
_FACTORIES = {"dict": dict, "list": list, "set": set, "int": int, "float": float, "None": None}
#: NumPy's dtypes that Treadle has too. An array of any other is stored as bytes.
_TENSOR_DTYPES = {"|b1", "|u1", "|i1", "<i2", "<i4", "<i8", "<f2", "<f4", "<f8", "<c8", "<c16"}
#: The kinds of NumPy dtype whose elements are nothing but their bytes.
PLAIN_KINDS = "biufcSUMm"


class NotDataError(Exception):
    """An object can be stored only by pickling it."""


class Describer:
    """Gives the objects of one checkpoint their labels, which may be empty, and the values that stand for them.

    It is not asked about None, bools, floats, and integers that fit in 64 bits.
    """

    def __init__(self) -> None:
        self._bare: dict[int, Tensor] = {}

    def __call__(self, obj: Any) -> tuple[str, Any]:
        kind = type(obj)
        if kind in _UNLABELLED or (kind is str and _is_unicode(obj)):
            return "", obj
        if is_bare_tensor(obj):
            return ("Parameter" if kind is Parameter else ""), obj
        if kind in (Tensor, Parameter):
            bare = self._bare.setdefault(id(obj), Tensor._make_subclass(kind, obj, obj.requires_grad))
            return "attributes", [bare, vars(obj)]
        if kind is SparseTensor:
            return "sparse", list(obj.__reduce_ex__(2)[1])
        if kind is collections.OrderedDict and vars(obj):
            return f"OrderedDict {_describe_metadata(obj)}", dict(obj)
        if kind in _LABELS:
            return _LABELS[kind], _CONVERTED[_LABELS[kind]][2](obj)
        if kind is collections.defaultdict:
            for name, factory in _FACTORIES.items():
                if obj.default_factory is factory:
                    return f"defaultdict {name}", dict(obj)
        numpy = sys.modules.get("numpy")
        is_numpy = numpy and (kind is numpy.ndarray or isinstance(obj, numpy.generic))
        if is_numpy and obj.dtype.kind in PLAIN_KINDS:
            return _describe_numpy(obj)
        raise NotDataError(f"an object of the class {kind.__module__}.{kind.__qualname__}")


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def _describe_metadata(state: Any) -> str:
    """A state dict's versions go into its label, so that it stays a plain dict for C++ and in the entries' names."""
    with contextlib.suppress(TypeError, ValueError):
        if vars(state).keys() == {"_metadata"} and isinstance(state._metadata, dict):
            text = json.dumps(state._metadata, separators=(",", ":"))
            if json.loads(text) == state._metadata:
                return text
    raise NotDataError("an OrderedDict with attributes")


def _describe_numpy(obj: Any) -> tuple[str, Any]:
    import numpy

    if isinstance(obj, numpy.generic):
        scalar = numpy.asarray(obj)
        return f"numpy.generic {scalar.dtype.str}", scalar.tobytes().hex()
    if obj.dtype.str in _TENSOR_DTYPES:
        return "numpy.ndarray", treadle.from_numpy(numpy.require(obj, requirements=["C", "W", "A"]))
    return f"numpy.ndarray {obj.dtype.str}", [list(obj.shape), obj.tobytes()]


class Rebuilder:
    """Undoes `Describer`, for one checkpoint. The file is not trusted."""

    def __init__(self) -> None:
        self._parameters: dict[int, tuple[Tensor, Parameter]] = {}

    def __call__(self, label: str, value: Any) -> Any:
        name, _, detail = label.partition(" ")
        if label in _CONVERTED and isinstance(value, _CONVERTED[label][1]):
            return _CONVERTED[label][3](value)
        match name, value:
            case "Parameter", Tensor():
                return self._parameters.setdefault(id(value), (value, Parameter(value, value.requires_grad)))[1]
            case "attributes", [Tensor() as tensor, dict() as attributes]:
                vars(tensor).update(attributes)
                return tensor
            case "sparse", [str() as layout, (Tensor(), Tensor(), _, _) as parts]:
                return rebuild(layout, parts)
            case "OrderedDict", dict():
                state = collections.OrderedDict(value)
                vars(state)["_metadata"] = collections.OrderedDict(json.loads(detail))
                return state
            case "defaultdict", dict() if detail in _FACTORIES:
                return collections.defaultdict(_FACTORIES[detail], value)
            case "numpy.ndarray", Tensor():
                return value.cpu().numpy()
            case "numpy.ndarray", [list() as shape, bytes() as data]:
                return array_from_bytes(detail, data).reshape(shape)
            case "numpy.generic", str():
                return array_from_bytes(detail, bytes.fromhex(value)).reshape(())[()]
        raise ValueError(f"the label {label!r} is unknown, or does not suit a {type(value).__name__}")


def array_from_bytes(description: Any, data: bytes) -> Any:
    import numpy

    element = numpy.dtype(description)
    if element.kind not in PLAIN_KINDS:
        raise ValueError(f"a NumPy array of {element} cannot be made from bytes")
    return numpy.frombuffer(data, element).copy()
