"""Streams and events. A device runs its work in the order of the calls, which every order between streams allows."""

from __future__ import annotations

import contextlib
from typing import Any

from treadle import _C


def _device_or_default(device: Any) -> _C.device:
    return _C.device(("cuda" if _C.device_count("cuda") else "cpu") if device is None else device)


class Event:
    """A point in the work of a device. Recording one waits for that work, except on a GPU."""

    def __init__(
        self, device: Any = None, *, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> None:
        if interprocess:
            raise NotImplementedError("Event: `interprocess` is not supported")
        self.device = _device_or_default(device)
        self._enable_timing = enable_timing
        self._marker: _C.Marker | None = None

    def record(self, stream: Stream | None = None) -> None:
        self.device = self.device if stream is None else stream.device
        self._marker = _C.mark(self.device)
        if self.device.type == "cuda" and self.device.index is None:
            self.device = _C.current_device("cuda")

    def query(self) -> bool:
        """Whether the work before the event is done."""
        return self._marker is None or self._marker.is_reached()

    def synchronize(self) -> None:
        if self._marker is not None:
            self._marker.wait()

    def wait(self, stream: Stream | None = None) -> None:
        """Later work follows the event anyway, and so does a copy to another device."""

    def elapsed_time(self, end_event: Event) -> float:
        """The milliseconds from this event to `end_event`, which it waits for."""
        if not (self._enable_timing and end_event._enable_timing):
            raise ValueError("elapsed_time: both events must be created with enable_timing=True")
        if self._marker is None or end_event._marker is None:
            raise ValueError("elapsed_time: both events must be recorded first")
        if self.device != end_event.device:
            raise ValueError(f"elapsed_time: the events are of two devices, {self.device} and {end_event.device}")
        return self._marker.nanoseconds_until(end_event._marker) / 1e6


class Stream:
    """Another name for a device's one stream of work, so `priority` has nothing to rank."""

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        self.device = _device_or_default(device)

    def synchronize(self) -> None:
        _C.synchronize(self.device)

    def query(self) -> bool:
        """Finishes the stream's work, and so is always true."""
        self.synchronize()
        return True

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event(self.device)
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        """Later work follows the event anyway."""

    def wait_stream(self, stream: Stream) -> None:
        """Later work follows the other stream's anyway."""

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and self.device == other.device

    def __hash__(self) -> int:
        return hash(self.device)


class StreamContext(contextlib.AbstractContextManager[None]):
    """Makes a stream's GPU the current one for a `with` block."""

    def __init__(self, stream: Stream | None) -> None:
        self.stream = stream
        self._outer: _C.device | None = None

    def __enter__(self) -> None:
        if self.stream is not None and self.stream.device.type == "cuda":
            self._outer = _C.current_device("cuda")
            _C.set_current_device(self.stream.device)

    def __exit__(self, *exception: object) -> None:
        if self._outer is not None:
            _C.set_current_device(self._outer)


def stream(stream: Stream | None) -> StreamContext:
    return StreamContext(stream)
