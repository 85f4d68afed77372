"""The CPU, with the functions that `cuda` has, for code that serves any device."""

from __future__ import annotations

from typing import Any

from treadle import _C
from treadle._streams import Event, Stream, StreamContext, stream

__all__ = [
    "Event",
    "Stream",
    "StreamContext",
    "current_device",
    "current_stream",
    "device_count",
    "is_available",
    "set_device",
    "stream",
    "synchronize",
]


def is_available() -> bool:
    return True


def device_count() -> int:
    return 1


def current_device() -> str:
    return "cpu"


def set_device(device: Any) -> None:
    """There is only one."""


def current_stream(device: Any = None) -> Stream:
    return Stream("cpu")


def synchronize(device: Any = None) -> None:
    """Runs the CPU's pending work."""
    _C.synchronize(_C.device("cpu"))
