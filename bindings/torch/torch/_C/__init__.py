"""The names of PyTorch's extension that the libraries use."""

import enum as _enum

import treadle as _treadle
from treadle import Generator as Generator
from treadle import Size as Size
from treadle import device as device
from treadle import dtype as dtype

_SHARED = ("DisableTorchFunction", "DisableTorchFunctionSubclass", "_disabled_torch_function_impl")
globals().update({name: getattr(_treadle._C, name) for name in _SHARED})

# Only kernels for PyTorch's dispatcher use these, and Treadle never runs one.
DispatchKey = _enum.Enum("DispatchKey", "AutocastCPU AutocastCUDA AutocastXPU")


def DispatchKeySet(key: DispatchKey) -> frozenset[DispatchKey]:
    return frozenset([key])


def _log_api_usage_once(event: str, /) -> None:
    """Treadle keeps no record of usage."""


def _get_tracing_state() -> None:
    """Models ask this to take a path that suits PyTorch's tracer. Treadle's follows the ordinary one."""


def _get_accelerator() -> device:
    return _treadle.accelerator.current_accelerator() or device("cpu")


def _get_privateuse1_backend_name() -> str:
    return "privateuseone"
