"""The accelerator, whatever its kind. NVIDIA GPUs are the only kind."""

from treadle import _C, cuda
from treadle.cuda import current_device as current_device_index
from treadle.cuda import device_count, is_available, synchronize
from treadle.cuda import set_device as set_device_index

__all__ = [
    "current_accelerator",
    "current_device_index",
    "device_count",
    "is_available",
    "set_device_index",
    "synchronize",
]


def current_accelerator(check_available: bool = False) -> _C.device | None:
    """The type of the accelerator, as a device with no index, or `None` if there is none. It always checks."""
    return _C.device("cuda") if cuda.is_available() else None
