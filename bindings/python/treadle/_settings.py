"""Settings that PyTorch programs open with."""

from __future__ import annotations

import importlib
import warnings
from types import ModuleType
from typing import Any

from treadle import _C, _types
from treadle._C import function
from treadle.backends.cuda import matmul

#: The other types of device that PyTorch has can be named, but hold no tensor, so autocast is never on for them.
OWN_DEVICE_TYPES = ("cpu", "cuda", "xla", "remote", "meta")

_deterministic = _warns_only = False
#: Which of the two names for TF32 was last asked for.
_fast_precision = "high"


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Only remembers `mode`: every algorithm is deterministic."""
    global _deterministic, _warns_only
    _deterministic, _warns_only = bool(mode), bool(warn_only)


def are_deterministic_algorithms_enabled() -> bool:
    return _deterministic


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    return _warns_only


def get_deterministic_debug_mode() -> int:
    return 0 if not _deterministic else 1 if _warns_only else 2


def get_device_module(device: Any = None) -> ModuleType:
    """`cpu`, `cuda` or the like; by default that of the accelerator, if there is one."""
    kind = ("cuda" if _C.device_count("cuda") else "cpu") if device is None else _C.device(device).type
    if kind not in ("cpu", "cuda", "mps", "xla", "xpu"):
        raise RuntimeError(f"get_device_module: the type of device {kind!r} has no module")
    return importlib.import_module(f"treadle.{kind}")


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


def autocast_dtype(device_type: str) -> _C.dtype | None:
    return _C.autocast_dtype(device_type) if _C.device(device_type).type in OWN_DEVICE_TYPES else None


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether this thread is under `autocast` for the type of device."""
    return autocast_dtype(device_type) is not None


def get_autocast_dtype(device_type: str) -> _C.dtype:
    """The dtype of the enclosing `autocast`, or else the default for the type of device."""
    return autocast_dtype(device_type) or (_C.float16 if device_type in ("cuda", "mps", "xpu") else _C.bfloat16)


def is_autocast_cpu_enabled() -> bool:
    return is_autocast_enabled("cpu")


def get_autocast_cpu_dtype() -> _C.dtype:
    return get_autocast_dtype("cpu")


def get_autocast_gpu_dtype() -> _C.dtype:
    return get_autocast_dtype("cuda")


def set_flush_denormal(mode: bool) -> bool:
    """Whether the request is met: subnormal numbers are always kept, as on a processor that has no such switch."""
    return not mode
