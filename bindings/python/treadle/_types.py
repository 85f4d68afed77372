"""Facts about dtypes, and PyTorch's older names for kinds of tensor."""

from __future__ import annotations

import math
from typing import Any

from treadle import _C
from treadle._C import Size, Tensor, function
from treadle._functions import as_tensor

_LOWEST_EXPONENTS = {_C.float8_e4m3fn: -6, _C.float8_e4m3fnuz: -7, _C.float8_e5m2fnuz: -15, _C.float8_e8m0fnu: -127}


class finfo:
    """The limits of a floating dtype."""

    def __init__(self, type: _C.dtype | None = None) -> None:
        type = _C.default_dtype() if type is None else type
        if not (type.is_floating_point or type.is_complex):
            raise TypeError(f"finfo needs a floating dtype, not {type}; use iinfo")
        self.min, self.max, self.eps = type._limits
        self.bits = 8 * type.itemsize // (2 if type.is_complex else 1)
        # The lowest exponent mirrors the highest, unless the dtype has no infinities.
        exponent = _LOWEST_EXPONENTS.get(type, 2 - math.frexp(self.max)[1])
        self.tiny = self.smallest_normal = math.ldexp(1, exponent)
        self.resolution = 10.0 ** -math.floor(-math.log10(self.eps))
        self.dtype = f"float{self.bits}" if type.is_complex else str(type).removeprefix("torch.")

    def __repr__(self) -> str:
        limits = ", ".join(f"{name}={getattr(self, name):g}" for name in ("resolution", "min", "max", "eps"))
        return f"finfo({limits}, dtype={self.dtype})"


class iinfo:
    """The limits of an integer dtype."""

    def __init__(self, type: _C.dtype) -> None:
        if type.is_floating_point or type.is_complex or type is _C.bool:
            raise TypeError(f"iinfo needs an integer dtype, not {type}")
        self.min, self.max, _ = type._limits
        self.bits = 8 * type.itemsize
        self.dtype = str(type).removeprefix("torch.")

    def __repr__(self) -> str:
        return f"iinfo(min={self.min}, max={self.max}, dtype={self.dtype})"


class _Constant:
    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"torch.{self._name}"

    def __reduce__(self) -> str:
        return self._name


class memory_format(_Constant):
    """An order of a tensor's dimensions in memory."""


class layout(_Constant):
    """Whether a tensor stores all of its elements, or how it lists some."""


strided, sparse_coo, sparse_csr = map(layout, ("strided", "sparse_coo", "sparse_csr"))
contiguous_format, preserve_format, channels_last, channels_last_3d = map(
    memory_format, ("contiguous_format", "preserve_format", "channels_last", "channels_last_3d")
)

legacy_contiguous_format = contiguous_format

#: The word in a name such as 'torch.FloatTensor'.
TYPE_WORDS = {
    _C.bool: "Bool", _C.uint8: "Byte", _C.int8: "Char", _C.int16: "Short", _C.int32: "Int", _C.int64: "Long",
    _C.float16: "Half", _C.bfloat16: "BFloat16", _C.float32: "Float", _C.float64: "Double",
    _C.complex64: "ComplexFloat", _C.complex128: "ComplexDouble",
    _C.uint16: "UInt16", _C.uint32: "UInt32", _C.uint64: "UInt64",
    _C.float8_e4m3fn: "Float8_e4m3fn", _C.float8_e4m3fnuz: "Float8_e4m3fnuz", _C.float8_e8m0fnu: "Float8_e8m0fnu",
    _C.float8_e5m2: "Float8_e5m2", _C.float8_e5m2fnuz: "Float8_e5m2fnuz",
}  # fmt: skip


def typed_tensor(dtype: _C.dtype, *arguments: Any, size: Any = None, device: Any = None) -> Tensor:
    """What `FloatTensor(*arguments)` makes: integers are sizes, and anything else is data, shared if it can be."""
    device = "cpu" if device is None else device
    if size is not None:
        arguments = (*arguments, Size(size))
    if len(arguments) == 1 and not _is_size(arguments[0]):
        data = arguments[0]
        if isinstance(data, Tensor):
            data = data[...]
        elif hasattr(data, "untyped"):
            return function.empty(0, dtype=dtype, device=data.device).set_(data)
        return as_tensor(data, dtype, device)
    return function.empty(*(arguments or (0,)), dtype=dtype, device=device)


def _is_size(argument: object) -> bool:
    """NumPy's integers are. Its arrays and tensors have `__index__` too, but are data."""
    return isinstance(argument, Size) or (hasattr(argument, "__index__") and not hasattr(argument, "__len__"))


class TensorType(type):
    """A class such as `FloatTensor`, which makes and recognises tensors of one dtype on one kind of device."""

    dtype: _C.dtype
    _device_type: str

    def __call__(cls, *arguments: Any, size: Any = None, device: Any = None) -> Tensor:
        return typed_tensor(cls.dtype, *arguments, size=size, device=cls._device_type if device is None else device)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and (instance.dtype, instance.device.type) == (cls.dtype, cls._device_type)


def tensor_types(device_type: str, *dtypes: _C.dtype) -> list[TensorType]:
    members = {"_device_type": device_type, "__module__": "treadle" if device_type == "cpu" else "treadle.cuda"}
    return [TensorType(f"{TYPE_WORDS[dtype]}Tensor", (), {"dtype": dtype, **members}) for dtype in dtypes]


BoolTensor, ByteTensor, CharTensor, ShortTensor, IntTensor, LongTensor = tensor_types(
    "cpu", _C.bool, _C.uint8, _C.int8, _C.int16, _C.int32, _C.int64
)
HalfTensor, BFloat16Tensor, FloatTensor, DoubleTensor = tensor_types(
    "cpu", _C.float16, _C.bfloat16, _C.float32, _C.float64
)


def typename(obj: Any, /) -> str:
    """The name of a tensor's type, such as "torch.FloatTensor", or the dotted name of anything else or of its class."""
    if isinstance(obj, Tensor):
        return obj.type()
    named = obj if hasattr(obj, "__qualname__") else type(obj)
    module = getattr(named, "__module__", None)
    return named.__qualname__ if module in (None, "builtins") else f"{module}.{named.__qualname__}"
