"""Settings that PyTorch programs open with."""

from __future__ import annotations

import warnings

from treadle import _C, _types
from treadle._C import function
from treadle.backends.cuda import matmul

_AUTOCAST_DTYPES = {"cpu": _C.bfloat16, "cuda": _C.float16}

_deterministic = False
#: Which of the two names for TF32 was last asked for.
_fast_precision = "high"


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Only remembers `mode`: every algorithm is deterministic."""
    global _deterministic
    _deterministic = bool(mode)


def are_deterministic_algorithms_enabled() -> bool:
    return _deterministic


def set_num_interop_threads(num: int, /) -> None:
    """A limit that is always kept, since a thread's kernels run one after another."""


def get_num_interop_threads() -> int:
    return 1


def set_default_tensor_type(t: _types.TensorType | str) -> None:
    """Sets the default dtype and device from a type such as `FloatTensor`, or from its name."""
    example = function.empty(0).type(t)
    _C.set_default_dtype(example.dtype)
    _C.set_default_device(example.device)


def set_float32_matmul_precision(precision: str) -> None:
    """With "high" or "medium", a GPU may multiply float32 matrices in TF32. The default, "highest", is full float32."""
    global _fast_precision
    if precision not in ("highest", "high", "medium"):
        warnings.warn(f"{precision!r} is not 'highest', 'high' or 'medium', so the precision stays", stacklevel=2)
        return
    matmul.allow_tf32 = precision != "highest"
    _fast_precision = "medium" if precision == "medium" else "high"


def get_float32_matmul_precision() -> str:
    return _fast_precision if matmul.allow_tf32 else "highest"


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether this thread is under `autocast` for the type of device."""
    return _C.autocast_dtype(device_type) is not None


def get_autocast_dtype(device_type: str) -> _C.dtype:
    """The dtype of the enclosing `autocast`, or else the default for the type of device."""
    return _C.autocast_dtype(device_type) or _AUTOCAST_DTYPES[device_type]
