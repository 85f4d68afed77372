"""Batches from a data set."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from typing import Any, Generic, TypeVar

from treadle._C import Generator
from treadle.utils.data._collate import default_collate, default_convert
from treadle.utils.data._fetcher import EndOfStream, Fetcher
from treadle.utils.data._workers import WorkerPool
from treadle.utils.data.dataset import IterableDataset
from treadle.utils.data.sampler import BatchSampler, RandomSampler, SequentialSampler, _draw_seed

__all__ = ["DataLoader", "default_collate"]

_Sample = TypeVar("_Sample", covariant=True)
#: The samplers and the workers are built from these.
_FIXED = frozenset({"batch_sampler", "batch_size", "dataset", "drop_last", "persistent_workers", "sampler"})


class DataLoader(Generic[_Sample]):
    """Iterates over a data set in batches, which `num_workers` processes prepare ahead if asked.

    The order of the samples depends on the seed and not on the workers. `batch_size=None` gives single samples.
    `pin_memory` and `in_order` are hints that change nothing: copies to a GPU are staged, and batches come in order.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        is_stream = isinstance(dataset, IterableDataset)
        chooses_order = shuffle or sampler is not None
        _refuse(num_workers < 0, f"`num_workers` must be 0 or more, but is {num_workers}")
        _refuse(timeout < 0, f"`timeout` must be 0 or more, but is {timeout}")
        if prefetch_factor is not None:
            _refuse(prefetch_factor < 1, f"`prefetch_factor` must be 1 or more, but is {prefetch_factor}")
        _refuse(
            num_workers == 0 and (prefetch_factor or persistent_workers or multiprocessing_context),
            "`prefetch_factor`, `persistent_workers` and `multiprocessing_context` need `num_workers` above 0",
        )
        _refuse(
            is_stream and (chooses_order or batch_sampler is not None),
            "an IterableDataset has its own order, and takes no `shuffle`, `sampler` or `batch_sampler`",
        )
        _refuse(shuffle and sampler is not None, "`sampler` and `shuffle` are mutually exclusive")
        _refuse(
            batch_sampler is not None and (chooses_order or batch_size != 1 or drop_last),
            "`batch_sampler` is mutually exclusive with `batch_size`, `shuffle`, `sampler` and `drop_last`",
        )
        _refuse(batch_size is None and drop_last, "`drop_last` needs a `batch_size`")

        if is_stream:
            sampler = _Endless()
        elif sampler is None:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)

        self.dataset, self.batch_size, self.drop_last, self.generator = dataset, batch_size, drop_last, generator
        self.sampler, self.batch_sampler = sampler, batch_sampler
        self.collate_fn = collate_fn or (default_convert if batch_sampler is None else default_collate)
        self.num_workers, self.worker_init_fn, self.timeout = num_workers, worker_init_fn, timeout
        self.prefetch_factor = prefetch_factor or (2 if num_workers else None)
        self.persistent_workers, self.multiprocessing_context = persistent_workers, multiprocessing_context
        self.pin_memory, self.pin_memory_device, self.in_order = pin_memory, pin_memory_device, in_order
        self._pool: WorkerPool | None = None
        self.__initialized = True  # Subclasses clear this, by PyTorch's name for it, to replace a sampler.

    def __setattr__(self, name: str, value: Any) -> None:
        is_made = vars(self).get("_DataLoader__initialized")
        _refuse(is_made and name in _FIXED, f"`{name}` should not be set after the loader is made; make a new one")
        super().__setattr__(name, value)

    def __len__(self) -> int:
        if not isinstance(self.dataset, IterableDataset):
            return len(self._tasks())
        samples = range(len(self.dataset))  # type: ignore[arg-type]
        return len(BatchSampler(samples, self.batch_size or 1, self.drop_last))

    def __iter__(self) -> Iterator[Any]:
        seed = _draw_seed(self.generator)  # Even if no worker needs it, so that later draws are the same.
        fetcher = Fetcher(self.dataset, self.collate_fn, self.batch_sampler is not None, self.drop_last)
        if self.num_workers == 0:
            return _Epoch(self, _InProcess(fetcher, iter(self._tasks())))
        pool = self._pool if self._pool and self._pool.is_running else WorkerPool(self, fetcher, seed)
        if self.persistent_workers:
            self._pool = pool
        pool.start_epoch(iter(self._tasks()))
        return _Epoch(self, pool)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pool": None}

    def _tasks(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler


class _Endless:
    """The sampler of a stream. Unlike `repeat` itself, it can be copied and pickled in every version of Python."""

    def __iter__(self) -> Iterator[Any]:
        return repeat(None)


class _Epoch:
    """What `iter(loader)` returns. Programs ask it for its length."""

    def __init__(self, loader: DataLoader[Any], batches: Iterator[Any]) -> None:
        self._loader, self._batches = loader, batches

    def __iter__(self) -> _Epoch:
        return self

    def __next__(self) -> Any:
        return next(self._batches)

    def __len__(self) -> int:
        return len(self._loader)


class _InProcess:
    """Makes each batch when it is asked for. Unlike a generator, it can go on after a sample has raised an error."""

    def __init__(self, fetcher: Fetcher, tasks: Iterator[Any]) -> None:
        fetcher.start_epoch()
        self._fetcher, self._tasks = fetcher, tasks

    def __iter__(self) -> _InProcess:
        return self

    def __next__(self) -> Any:
        try:
            return self._fetcher.fetch(next(self._tasks))
        except EndOfStream:
            raise StopIteration from None


def _refuse(condition: object, message: str) -> None:
    if condition:
        raise ValueError(f"DataLoader: {message}")
