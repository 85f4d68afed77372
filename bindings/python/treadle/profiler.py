"""Where a program's time goes: to kernels, to transfers, or to the host."""

import contextlib
import enum
import os
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import treadle
from treadle import _C

__all__ = [
    "Event",
    "ProfilerAction",
    "ProfilerActivity",
    "kineto_available",
    "profile",
    "record_function",
    "schedule",
    "tensorboard_trace_handler",
]


class ProfilerActivity(enum.Enum):
    """For programs written for PyTorch. Every device is always watched."""

    CPU = 0
    CUDA = 1
    XPU = 2


class ProfilerAction(enum.Enum):
    """What a schedule asks of a step."""

    NONE, WARMUP, RECORD, RECORD_AND_SAVE = range(4)


def schedule(
    *, wait: int, warmup: int, active: int, repeat: int = 0, skip_first: int = 0
) -> Callable[[int], ProfilerAction]:
    """After `skip_first` steps, `repeat` cycles, or with 0 any number, that each end with `active` watched steps."""
    if min(wait, warmup, active - 1, repeat, skip_first) < 0:
        raise ValueError("schedule: `active` must be above 0, and no other count below it")
    phases = [ProfilerAction.NONE] * wait + [ProfilerAction.WARMUP] * warmup + [ProfilerAction.RECORD] * active
    phases[-1] = ProfilerAction.RECORD_AND_SAVE

    def action(step: int) -> ProfilerAction:
        cycle, phase = divmod(step - skip_first, len(phases))
        return ProfilerAction.NONE if cycle < 0 or 0 < repeat <= cycle else phases[phase]

    return action


def tensorboard_trace_handler(dir_name: str, worker_name: str | None = None) -> Callable[["profile"], None]:
    """An `on_trace_ready` that writes each trace into the folder."""

    def write(finished: "profile") -> None:
        os.makedirs(dir_name, exist_ok=True)
        name = worker_name or f"{os.uname().nodename}_{os.getpid()}"
        finished.export_chrome_trace(os.path.join(dir_name, f"{name}.{time.time_ns()}.pt.trace.json"))

    return write


def kineto_available() -> bool:
    return False


@dataclass(frozen=True, slots=True)
class Event:
    """One event, or the sum of `count` like ones. Times are in microseconds."""

    #: "kernel", "transfer", "flush", "compile" or "label".
    kind: str
    #: The ops that were fused into a kernel, the direction of a transfer, or the cause of a flush.
    name: str
    #: A kernel's result, as "float32[64, 10]".
    detail: str
    device: treadle.device
    count: int
    start: float
    time: float
    bytes: int
    flops: float

    @property
    def key(self) -> str:
        """PyTorch's word for `name`."""
        return self.name


class _EventList(list[Event]):
    """Events, which print as their profile's table."""

    def __init__(self, fields: Iterable[tuple[Any, ...]], owner: "profile") -> None:
        super().__init__(Event(*event) for event in fields)
        self._owner, self.table, self.export_chrome_trace = owner, owner.table, owner.export_chrome_trace

    def key_averages(self, group_by_input_shapes: bool = False, group_by_stack_n: int = 0) -> "_EventList":
        return self._owner.key_averages()

    def __str__(self) -> str:
        return self.table()


_started: weakref.WeakSet["profile"] = weakref.WeakSet()


class profile:
    """Watches all threads and devices in a `with` block, or from `start` to `stop`. Both ends wait for pending work.

    With a `schedule`, only the steps that it chooses are watched, and each run of them is a profile of its own.
    `on_trace_ready` is called with the profile when it stops. PyTorch's other options change nothing.
    """

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[["profile"], object] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool = False,
    ) -> None:
        self._schedule, self._on_trace_ready = schedule, on_trace_ready
        self.step_num = 0
        self._running: _C.Profile | None = None
        self._finished: _C.ProfileReport | None = None

    def start(self) -> None:
        """There can be one profile at a time."""
        if self._is_watched():
            self._running, self._finished = _C.Profile(), None
            _started.add(self)

    def _is_watched(self) -> bool:
        return not self._schedule or self._schedule(self.step_num).value >= ProfilerAction.RECORD.value

    def stop(self) -> None:
        """Finishes pending work, and ends the profile."""
        if self._running is None:
            if self._schedule:
                return
            raise RuntimeError("profile: it is not running")
        try:
            self._finished = self._running.stop()
        finally:
            self._running = None
        if self._on_trace_ready:
            self._on_trace_ready(self)

    def step(self) -> None:
        """Ends a step of the schedule."""
        saves = self._schedule and self._schedule(self.step_num) is ProfilerAction.RECORD_AND_SAVE
        self.step_num += 1
        if saves or not self._is_watched():
            self.stop()
        if self._schedule and self._running is None:
            self.start()

    def __enter__(self) -> "profile":
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @property
    def _report(self) -> _C.ProfileReport:
        if self._finished is None:
            raise RuntimeError("profile: its results are ready once it has stopped; read them after the `with` block")
        return self._finished

    def events(self) -> _EventList:
        """Every event, in the order of their starts."""
        return _EventList(self._report.events(), self)

    def key_averages(self, group_by_input_shape: bool = False, group_by_stack_n: int = 0) -> _EventList:
        """Like events added up, the longest first."""
        return _EventList(self._report.totals(), self)

    def busy_share(self, device: treadle.device | str | None = None) -> float:
        """The share of the time in which a kernel ran, on `device` or on any."""
        return self._report.busy_share(device)

    def bound_by(self) -> str:
        """What took most of the time: "compute", "transfers" or "host"."""
        return self._report.bound_by()

    def verdict(self) -> str:
        """One line, with the share of each of the three."""
        return self._report.verdict()

    def table(self, sort_by: str | None = None, row_limit: int = 20, **layout: object) -> str:
        """Kernels, transfers, flushes, labels and the verdict, with at most `row_limit` rows each unless it is -1.

        `sort_by` is "time", "count", "bytes", "flops", or a name of PyTorch's such as "self_cuda_time_total".
        """
        sort_by = sort_by or "time"
        if sort_by.endswith(("_time", "_time_total", "_memory_usage")):
            sort_by = "bytes" if "memory" in sort_by else "time"
        return self._report.table(sort_by, row_limit)

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes Trace Event JSON, which Perfetto opens."""
        self._report.export_chrome_trace(os.fsencode(path))

    def __str__(self) -> str:
        return self.table() if self._finished else repr(self)


@contextlib.contextmanager
def record_function(name: str, args: str | None = None) -> Iterator[None]:
    """Names the host's time in a `with` block or a decorated function. Its ops may run later, fused with others."""
    label = _C.ProfileLabel(name)
    try:
        yield
    finally:
        del label
