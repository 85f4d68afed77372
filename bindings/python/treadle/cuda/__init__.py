"""NVIDIA GPUs: which there are, their memory, and waiting for them.

A `device` argument is a `treadle.device`, its name, the index of a GPU, or `None` for the current one.
"""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from typing import Any, NamedTuple, cast

from treadle import _C, _functions, _streams, _types
from treadle._C import OutOfMemoryError
from treadle._streams import StreamContext, stream

__all__ = [
    "BoolTensor",
    "ByteTensor",
    "DoubleTensor",
    "Event",
    "FloatTensor",
    "HalfTensor",
    "IntTensor",
    "LongTensor",
    "OutOfMemoryError",
    "Stream",
    "StreamContext",
    "current_device",
    "current_stream",
    "default_generators",
    "default_stream",
    "device",
    "device_count",
    "empty_cache",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "get_rng_state",
    "get_rng_state_all",
    "is_available",
    "is_bf16_supported",
    "is_current_stream_capturing",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "reset_peak_memory_stats",
    "set_device",
    "set_rng_state",
    "set_rng_state_all",
    "stream",
    "synchronize",
]

#: One for each GPU, and all the same. Made on demand, since counting the GPUs loads their driver.
default_generators: tuple[_C.Generator, ...]

_DeviceLike = _C.device | str | int | None

BoolTensor, ByteTensor, IntTensor, LongTensor, HalfTensor, FloatTensor, DoubleTensor = _types.tensor_types(
    "cuda", _C.bool, _C.uint8, _C.int32, _C.int64, _C.float16, _C.float32, _C.float64
)


def __getattr__(name: str) -> Any:
    if name == "amp":
        return importlib.import_module(f"{__name__}.amp")
    if name == "default_generators":
        return (_C.default_generator,) * device_count()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _gpu(device: _DeviceLike) -> _C.device:
    if device is None:
        return _C.device("cuda")
    found = _C.device("cuda", device) if isinstance(device, int) else _C.device(device)
    if found.type != "cuda":
        raise ValueError(f"expected a cuda device, but got {found}")
    return found


def is_available() -> bool:
    """Whether there is a usable GPU. If not, using one raises an error that says why."""
    return device_count() > 0


def device_count() -> int:
    return _C.device_count("cuda")


def current_device() -> int:
    """The index of the GPU that "cuda" stands for on this thread."""
    if not is_available():
        raise RuntimeError(f"cuda is not available: {_C.why_unavailable('cuda')}")
    return _C.current_device("cuda").index


def set_device(device: _DeviceLike) -> None:
    """Makes "cuda" stand for `device` on this thread. A negative index changes nothing."""
    if not (isinstance(device, int) and device < 0):
        _C.set_current_device(_gpu(device))


class device:
    """Makes a GPU the current one for a `with` block. `None` or a negative index changes nothing."""

    def __init__(self, device: _DeviceLike) -> None:
        is_none = device is None or (isinstance(device, int) and device < 0)
        self._target = None if is_none else _gpu(device)
        self._previous = -1

    def __enter__(self) -> None:
        if self._target is not None:
            self._previous = current_device()
            set_device(self._target)

    def __exit__(self, *exception: object) -> None:
        set_device(self._previous)


class _DeviceProperties(NamedTuple):
    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int


def get_device_properties(device: _DeviceLike = None) -> _DeviceProperties:
    info = _C.device_info(_gpu(device))
    return _DeviceProperties(info.name, info.major, info.minor, info.total_memory, info.processors)


def get_device_name(device: _DeviceLike = None) -> str:
    return get_device_properties(device).name


def get_device_capability(device: _DeviceLike = None) -> tuple[int, int]:
    properties = get_device_properties(device)
    return properties.major, properties.minor


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Every GPU can compute in bfloat16; from compute capability 8.0 on, its tensor cores do."""
    return is_available() and (including_emulation or get_device_properties().major >= 8)


def synchronize(device: _DeviceLike = None) -> None:
    """Runs the GPU's pending work and waits for it. An index that was out of range there is reported now."""
    _C.synchronize(_gpu(device))


def manual_seed(seed: int) -> None:
    """Seeds the one random stream that all devices share. Without a GPU it does nothing."""
    if is_available():
        _functions.manual_seed(seed)


manual_seed_all = manual_seed


def get_rng_state(device: _DeviceLike = "cuda") -> _C.Tensor:
    """The state of the one random stream that all devices share."""
    # The short form, which is what PyTorch's GPUs take.
    return cast(_C.Tensor, _C.default_generator.__getstate__())


def set_rng_state(new_state: _C.Tensor, device: _DeviceLike = "cuda") -> None:
    _functions.set_rng_state(new_state)


def get_rng_state_all() -> list[_C.Tensor]:
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Iterable[_C.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


def memory_allocated(device: _DeviceLike = None) -> int:
    """The bytes that tensors take."""
    return _C.memory_use(_gpu(device)).allocated if is_available() else 0


def max_memory_allocated(device: _DeviceLike = None) -> int:
    """The most that tensors and intermediate results have taken, since `reset_peak_memory_stats`."""
    return _C.memory_use(_gpu(device)).peak if is_available() else 0


def memory_reserved(device: _DeviceLike = None) -> int:
    """The bytes that tensors take, and those kept for reuse."""
    if not is_available():
        return 0
    use = _C.memory_use(_gpu(device))
    return use.allocated + use.cached


def memory_stats(device: _DeviceLike = None) -> dict[str, int]:
    """The three counts above, under PyTorch's keys."""
    return {
        "allocated_bytes.all.current": memory_allocated(device),
        "allocated_bytes.all.peak": max_memory_allocated(device),
        "reserved_bytes.all.current": memory_reserved(device),
    }


def reset_peak_memory_stats(device: _DeviceLike = None) -> None:
    _C.reset_peak_memory(_gpu(device))


def empty_cache() -> None:
    """Gives the memory that is kept for reuse on the current GPU back to the driver."""
    if is_available():
        _C.empty_cache(_gpu(None))


def mem_get_info(device: _DeviceLike = None) -> tuple[int, int]:
    """The free bytes and all the bytes of a GPU, as its driver counts them."""
    info = _C.device_info(_gpu(device))
    return info.free_memory, info.total_memory


class Event(_streams.Event):
    """A point in the work of the current GPU."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> None:
        super().__init__("cuda", enable_timing=enable_timing, blocking=blocking, interprocess=interprocess)


class Stream(_streams.Stream):
    """Another name for a GPU's one stream of work."""

    def __init__(self, device: _DeviceLike = None, priority: int = 0) -> None:
        index = _gpu(device).index
        super().__init__(_gpu(current_device() if index is None else index), priority)


def current_stream(device: _DeviceLike = None) -> Stream:
    return Stream(device)


default_stream = current_stream


def is_current_stream_capturing() -> bool:
    """A program cannot capture a graph of its own."""
    return False
