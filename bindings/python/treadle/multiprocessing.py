"""The standard `multiprocessing`, with `spawn`. A CPU tensor that is sent to another process is shared with it."""

from __future__ import annotations

import multiprocessing as _standard
import signal as _signal
import traceback as _traceback
from collections.abc import Callable
from multiprocessing import *  # noqa: F403
from multiprocessing.connection import wait as _wait
from typing import Any

__all__ = [
    "ProcessContext",
    "ProcessExitedException",
    "ProcessRaisedException",
    "get_all_sharing_strategies",
    "get_sharing_strategy",
    "set_sharing_strategy",
    "spawn",
    "start_processes",
]
__all__ += _standard.__all__

_SECONDS_TO_EXIT = 30
_strategy = "file_descriptor"


def get_all_sharing_strategies() -> set[str]:
    return {"file_descriptor", "file_system"}


def get_sharing_strategy() -> str:
    return _strategy


def set_sharing_strategy(new_strategy: str) -> None:
    """Memory is always passed by descriptor. Scripts ask for "file_system" to share more storages than their limit on
    open files allows, so that raises the limit as far as the system lets it."""
    import resource

    global _strategy
    if new_strategy not in get_all_sharing_strategies():
        raise ValueError(f"set_sharing_strategy: {new_strategy!r} is not one of {sorted(get_all_sharing_strategies())}")
    if new_strategy == "file_system":
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    _strategy = new_strategy


class _ProcessError(Exception):
    def __init__(self, msg: str, error_index: int, error_pid: int, *more: Any) -> None:
        super().__init__(msg, error_index, error_pid, *more)
        self.msg, self.error_index, self.error_pid = msg, error_index, error_pid

    def __str__(self) -> str:
        return self.msg


class ProcessRaisedException(_ProcessError):
    """The function raised in one of the processes."""


class ProcessExitedException(_ProcessError):
    """One of the processes ended with a status other than 0, or by a signal."""

    def __init__(
        self, msg: str, error_index: int, error_pid: int, exit_code: int, signal_name: str | None = None
    ) -> None:
        super().__init__(msg, error_index, error_pid, exit_code, signal_name)
        self.exit_code, self.signal_name = exit_code, signal_name


class ProcessContext:
    """The processes that `spawn` has started, each with the pipe on which it reports an exception."""

    def __init__(self, processes: list[Any], reports: list[Any]) -> None:
        self.processes, self._reports = processes, reports
        self._running = set(range(len(processes)))

    def pids(self) -> list[int]:
        return [process.pid for process in self.processes]

    def join(self, timeout: float | None = None) -> bool:
        """Waits for a process to end, and says whether all have. If one fails, this ends the others and raises."""
        signs = {sign: i for i in self._running for sign in (self.processes[i].sentinel, self._reports[i])}
        for index in sorted({signs[sign] for sign in _wait(list(signs), timeout)} if signs else ()):
            trace = self._trace_from(index)
            self.processes[index].join()
            self._running.remove(index)
            if self.processes[index].exitcode:
                self._end_all()
                raise self._failure(index, trace)
        return not self._running

    def _trace_from(self, index: int) -> str | None:
        with self._reports[index] as report:
            try:
                return report.recv() if report.poll() else None
            except EOFError:
                return None

    def _end_all(self) -> None:
        for process in self.processes:
            process.terminate()
        for process in self.processes:
            process.join(_SECONDS_TO_EXIT)
            process.kill()
            process.join()
        self._running.clear()

    def _failure(self, index: int, trace: str | None) -> _ProcessError:
        pid, code = self.processes[index].pid, self.processes[index].exitcode
        if trace is not None:
            return ProcessRaisedException(f"process {index} raised an exception:\n{trace}", index, pid)
        name = _signal.Signals(-code).name if code < 0 else None
        cause = f"signal {name}" if name else f"exit code {code}"
        return ProcessExitedException(f"process {index} terminated with {cause}", index, pid, code, name)


def _run(function: Callable[..., object], index: int, arguments: tuple[Any, ...], report: Any) -> None:
    try:
        function(index, *arguments)
    except Exception:
        report.send(_traceback.format_exc())
        raise SystemExit(1) from None


def start_processes(
    fn: Callable[..., object],
    args: tuple[Any, ...] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Calls `fn(index, *args)` in each of `nprocs` new processes. With `join`, waits for them and returns None."""
    method: Any = _standard.get_context(start_method)
    processes, reports = [], []
    for index in range(nprocs):
        report, theirs = method.Pipe(duplex=False)
        with theirs:
            processes.append(method.Process(target=_run, args=(fn, index, args, theirs), daemon=daemon))
            processes[-1].start()
        reports.append(report)
    context = ProcessContext(processes, reports)
    while join and not context.join():
        pass
    return None if join else context


spawn = start_processes
