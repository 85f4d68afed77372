"""Settings that PyTorch programs open with."""

from __future__ import annotations

from treadle import _C, _types
from treadle._C import function

_deterministic = False


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Only remembers `mode`: every algorithm is deterministic."""
    global _deterministic
    _deterministic = bool(mode)


def are_deterministic_algorithms_enabled() -> bool:
    return _deterministic


def set_default_tensor_type(t: _types.TensorType | str) -> None:
    """Sets the default dtype and device from a type such as `FloatTensor`, or from its name."""
    example = function.empty(0).type(t)
    _C.set_default_dtype(example.dtype)
    _C.set_default_device(example.device)
