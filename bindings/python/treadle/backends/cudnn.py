"""Settings of convolutions on a GPU.

`allow_tf32`, true at the start, lets float32 convolutions round their inputs to TF32. The other settings change
nothing: algorithms are always deterministic, and are never chosen by timing them.
"""

import contextlib
import sys
from collections.abc import Iterator
from types import ModuleType

from treadle import _C
from treadle.backends._tf32 import Tf32Switch

__all__ = ["allow_tf32", "benchmark", "conv", "deterministic", "enabled", "flags", "is_available"]

allow_tf32: bool
benchmark = False
deterministic = False
enabled = True


def is_available() -> bool:
    """Whether there is a GPU, and cuDNN can be loaded."""
    return _C.device_count("cuda") > 0 and "no cuDNN" not in _C.device_info(_C.device("cuda")).libraries


@contextlib.contextmanager
def flags(
    enabled: bool = False, benchmark: bool = False, *, deterministic: bool = False, allow_tf32: bool = True
) -> Iterator[None]:
    """These settings for a `with` block."""
    module = sys.modules[__name__]
    inner = {"enabled": enabled, "benchmark": benchmark, "deterministic": deterministic, "allow_tf32": allow_tf32}
    outer = {name: getattr(module, name) for name in inner}
    try:
        for name, value in inner.items():
            setattr(module, name, value)
        yield
    finally:
        for name, value in outer.items():
            setattr(module, name, value)


class _Convolution(Tf32Switch):
    __slots__ = ()
    _field = "tf32_convolution"


class _Module(ModuleType, _Convolution):
    pass


conv = _Convolution()
sys.modules[__name__].__class__ = _Module
