"""Processes that make batches ahead of the training loop.

Each has a socket to the loader. A message is a pickle in an anonymous file in memory, and only its descriptor goes
through the socket. So sending never waits for the other side, however large the batch, and nothing is left behind when
a process dies.
"""

from __future__ import annotations

import contextlib
import os
import sys
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import treadle
from treadle.utils.data._fetcher import EndOfStream, Fetcher

if TYPE_CHECKING:
    from socket import socket

# The system limits the descriptors that may be under way, and a longer queue gains nothing.
_MOST_TASKS_AHEAD = 16
_SECONDS_TO_EXIT = 1.0


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    seed: int
    dataset: Any


_this_worker: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a worker of a `DataLoader`: its `id`, `num_workers`, `seed` and its own copy of the `dataset`. Else None."""
    return _this_worker


class _Channel:
    """One end of a connection. Once the other has gone, `receive` raises EOFError and `send` ConnectionError."""

    def __init__(self, end: socket) -> None:
        end.settimeout(None)
        self.socket = end

    def send(self, message: Any) -> None:
        import pickle
        import socket

        from treadle._pickling import ElementPickler

        with open(treadle._C.open_memory_file(), "w+b") as file:
            ElementPickler(file, pickle.HIGHEST_PROTOCOL).dump(message)
            file.seek(0)
            socket.send_fds(self.socket, [b"m"], [file.fileno()])

    def receive(self) -> Any:
        import pickle
        import socket

        try:
            mark, descriptors, _, _ = socket.recv_fds(self.socket, 1, 1)
        except ConnectionError:
            raise EOFError from None
        if not mark:
            raise EOFError
        if not descriptors:
            raise OSError("DataLoader: cannot receive a batch, since this process has too many open files")
        with open(descriptors[0], "rb") as file:
            return pickle.load(file)


class WorkerTraceback(Exception):
    """The cause of an error that was passed on: where in the worker it was raised."""


class _Failure:
    """An exception on its way from a worker to the loader."""

    def __init__(self, error: Exception, worker: int) -> None:
        import pickle
        import traceback

        self.trace = f"in DataLoader worker {worker}:\n" + "".join(traceback.format_exception(error))
        try:
            self.error = pickle.loads(pickle.dumps(error))
        except Exception:
            self.error = RuntimeError(f"{type(error).__name__}: {error}")


def _prepare(info: WorkerInfo, initialise: Callable[[int], None] | None) -> None:
    import random
    import signal

    global _this_worker
    _this_worker = info
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The loader's process handles it, and stops its workers.
    treadle.set_num_threads(1)
    treadle.manual_seed(info.seed)
    random.seed(info.seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(divmod(info.seed, 1 << 32))
    if initialise:
        initialise(info.id)


def _work(
    end: socket, loaders_end: socket, fetcher: Fetcher, info: WorkerInfo, initialise: Callable[[int], None] | None
) -> None:
    """Answers each (epoch, task) with a batch or a failure, until the loader goes."""
    loaders_end.close()
    channel = _Channel(end)
    is_prepared, current_epoch = False, None
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            epoch, task = channel.receive()
            try:
                if not is_prepared:
                    _prepare(info, initialise)
                    is_prepared = True
                if epoch != current_epoch:
                    fetcher.start_epoch()
                    current_epoch = epoch
                channel.send(fetcher.fetch(task))
            except Exception as error:
                channel.send(_Failure(error, info.id))


class _Worker:
    """The loader's side of a worker."""

    def __init__(self, context: Any, fetcher: Fetcher, info: WorkerInfo, initialise: Any) -> None:
        import socket

        ours, theirs = socket.socketpair()
        self.id, self.channel = info.id, _Channel(ours)
        self.process = context.Process(target=_work, args=(theirs, ours, fetcher, info, initialise), daemon=True)
        with theirs:
            try:
                self.process.start()
            except BaseException:
                ours.close()
                raise

    def assign(self, epoch: int, task: Any) -> None:
        with contextlib.suppress(ConnectionError):  # A death is reported when the batch is due.
            self.channel.send((epoch, task))

    def answer(self, timeout: float | None) -> Any:
        from multiprocessing.connection import wait

        ready = wait([self.channel.socket, self.process.sentinel], timeout)
        if not ready:
            raise RuntimeError(f"DataLoader: timed out after {timeout} seconds, waiting for worker {self.id}")
        if self.channel.socket in ready:
            with contextlib.suppress(EOFError):
                return self.channel.receive()
        self.process.join(_SECONDS_TO_EXIT)
        code = self.process.exitcode
        cause = f"signal {-code}" if code and code < 0 else f"status {code}"
        raise RuntimeError(f"DataLoader: worker {self.id} (pid {self.process.pid}) exited unexpectedly with {cause}")


def _stop(workers: list[_Worker], owner: int) -> None:
    import socket

    if os.getpid() != owner:  # A forked process has a copy of the loader, but the workers are not its own.
        return
    for worker in workers:
        with worker.channel.socket as end:
            end.shutdown(socket.SHUT_RDWR)
    deadline = time.monotonic() + _SECONDS_TO_EXIT
    for worker in workers:
        worker.process.join(max(0, deadline - time.monotonic()))
        if worker.process.is_alive():
            worker.process.kill()
            worker.process.join()


class WorkerPool:
    """Deals tasks to the workers in turn, and iterates over their batches in the same order."""

    def __init__(self, loader: Any, fetcher: Fetcher, seed: int) -> None:
        import multiprocessing

        context = loader.multiprocessing_context or "fork"
        if isinstance(context, str):
            context = multiprocessing.get_context(context)
        self._timeout = loader.timeout or None
        self._tasks_ahead = min(loader.prefetch_factor or 2, _MOST_TASKS_AHEAD)
        self._persists = loader.persistent_workers
        self._epoch = 0
        self._tasks: Iterator[Any] = iter(())
        self._due: deque[_Worker] = deque()
        self._workers: list[_Worker] = []
        self._stop = weakref.finalize(self, _stop, self._workers, os.getpid())
        for index in range(loader.num_workers):
            info = WorkerInfo(index, loader.num_workers, seed + index, fetcher.dataset)
            self._workers.append(_Worker(context, fetcher, info, loader.worker_init_fn))

    @property
    def is_running(self) -> bool:
        return self._stop.alive

    def start_epoch(self, tasks: Iterator[Any]) -> None:
        self._receive_all_due()
        self._epoch += 1
        self._tasks = tasks
        for worker in self._workers * self._tasks_ahead:
            self._assign(worker)

    def __iter__(self) -> WorkerPool:
        return self

    def __next__(self) -> Any:
        while self._due:
            worker, batch = self._receive()
            if isinstance(batch, _Failure) and isinstance(batch.error, EndOfStream):
                continue
            self._assign(worker)
            if isinstance(batch, _Failure):
                raise batch.error from WorkerTraceback(batch.trace)
            return batch
        if not self._persists:
            self._stop()
        raise StopIteration

    def _assign(self, worker: _Worker) -> None:
        for task in self._tasks:
            worker.assign(self._epoch, task)
            self._due.append(worker)
            return

    def _receive(self) -> tuple[_Worker, Any]:
        try:
            worker = self._due.popleft()
            return worker, worker.answer(self._timeout)
        except BaseException:
            self._due.clear()
            self._stop()
            raise

    def _receive_all_due(self) -> None:
        """Drops what is left of an epoch that was broken off."""
        while self._due:
            self._receive()
