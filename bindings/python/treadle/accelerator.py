"""The accelerator, whatever its kind. NVIDIA GPUs are the only kind."""

from treadle import _C, cuda
from treadle.cuda import current_device as current_device_index
from treadle.cuda import (
    current_stream,
    device_count,
    empty_cache,
    is_available,
    max_memory_allocated,
    memory_allocated,
    memory_reserved,
    memory_stats,
    reset_peak_memory_stats,
    synchronize,
)
from treadle.cuda import mem_get_info as get_memory_info
from treadle.cuda import set_device as set_device_index

__all__ = [
    "current_accelerator",
    "current_device_index",
    "current_stream",
    "device_count",
    "empty_cache",
    "get_memory_info",
    "is_available",
    "max_memory_allocated",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "reset_peak_memory_stats",
    "set_device_index",
    "synchronize",
]


def current_accelerator(check_available: bool = False) -> _C.device | None:
    """The type of the accelerator, as a device with no index, or `None` if there is none. It always checks."""
    return _C.device("cuda") if cuda.is_available() else None
