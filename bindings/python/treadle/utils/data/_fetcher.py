"""Makes batches, in whichever process it finds itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from treadle.utils.data._collate import default_collate
from treadle.utils.data.dataset import IterableDataset, _batch_reader_of, _samples_at


class EndOfStream(Exception):
    """An `IterableDataset` has no further batch."""


class Fetcher:
    """Turns a task, which is what the loader's sampler gave, into a batch. For a stream only a task's length counts."""

    def __init__(self, dataset: Any, collate: Callable[[Any], Any], is_batched: bool, drop_last: bool) -> None:
        self.dataset, self._collate, self._is_batched, self._drop_last = dataset, collate, is_batched, drop_last
        self._stream: Iterator[Any] | None = None
        self._read_batch: Callable[[list[int]], Any] | None = None

    def start_epoch(self) -> None:
        if isinstance(self.dataset, IterableDataset):
            self._stream = iter(self.dataset)
        elif self._collate is default_collate:
            self._read_batch = _batch_reader_of(self.dataset)

    def fetch(self, task: Any) -> Any:
        if self._stream is not None:
            return self._collate(self._take(self._stream, task))
        if not self._is_batched:
            return self._collate(self.dataset[task])
        if self._read_batch and type(task) is list and set(map(type, task)) == {int}:
            return self._read_batch(task)
        return self._collate(_samples_at(self.dataset, task))

    def _take(self, stream: Iterator[Any], task: Any) -> Any:
        wanted = len(task) if self._is_batched else 1
        samples = list(islice(stream, wanted))
        if len(samples) < wanted:
            self._stream = iter(())  # Some iterators start again when they are asked once more.
            if self._drop_last or not samples:
                raise EndOfStream
        return samples if self._is_batched else samples[0]
