"""Orders in which to visit a data set."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import islice
from typing import Any, Generic, TypeVar

import treadle
from treadle._C import Generator

__all__ = [
    "BatchSampler",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "SubsetRandomSampler",
    "WeightedRandomSampler",
]

_Index = TypeVar("_Index", covariant=True)

# Draws are made a block at a time, so that a sampler of a great many samples starts at once.
_BLOCK = 1 << 16


def _require_positive(owner: object, name: str, value: Any) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or value <= 0:
        raise ValueError(f"{type(owner).__name__}: `{name}` must be a positive integer, but is {value!r}")


def _permutation(count: int, generator: Generator | None) -> list[int]:
    return treadle.randperm(count, generator=generator, device="cpu").tolist()


class Sampler(Generic[_Index]):
    """A subclass defines `__iter__`, which gives the positions for one epoch, and usually `__len__`."""

    def __iter__(self) -> Iterator[_Index]:
        raise NotImplementedError(f"{type(self).__name__} defines no __iter__()")


class SequentialSampler(Sampler[int]):
    """Every position, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """`num_samples` positions at random, by default as many as there are samples."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        if not isinstance(replacement, bool):
            raise TypeError(f"RandomSampler: `replacement` must be True or False, but is {replacement!r}")
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = num_samples
        _require_positive(self, "num_samples", self.num_samples)

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        size, left = len(self.data_source), self.num_samples
        if size == 0:
            raise ValueError("RandomSampler: the data set is empty")
        generator = _fork(self.generator)
        while left:
            if self.replacement:
                block = treadle.randint(0, size, (min(left, _BLOCK),), generator=generator, device="cpu").tolist()
            else:
                block = _permutation(size, generator)[:left]
            left -= len(block)
            yield from block

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given positions, in a random order."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        return (self.indices[i] for i in _permutation(len(self), self.generator))

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` positions, each drawn in proportion to its weight."""

    def __init__(
        self, weights: Sequence[float], num_samples: int, replacement: bool = True, generator: Generator | None = None
    ) -> None:
        _require_positive(self, "num_samples", num_samples)
        self.weights = treadle.as_tensor(weights, dtype=treadle.float64, device="cpu")
        if self.weights.dim() != 1:
            raise ValueError(f"WeightedRandomSampler: `weights` must be a vector, not {list(self.weights.shape)}")
        self.num_samples, self.replacement, self.generator = num_samples, replacement, generator

    def __iter__(self) -> Iterator[int]:
        return iter(treadle.multinomial(self.weights, len(self), self.replacement, generator=self.generator).tolist())

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """The positions of another sampler, in lists of `batch_size`."""

    def __init__(self, sampler: Iterable[int], batch_size: int, drop_last: bool) -> None:
        _require_positive(self, "batch_size", batch_size)
        if not isinstance(drop_last, bool):
            raise ValueError(f"BatchSampler: `drop_last` must be True or False, but is {drop_last!r}")
        self.sampler: Any = sampler
        self.batch_size, self.drop_last = batch_size, drop_last

    def __iter__(self) -> Iterator[list[int]]:
        items, least = iter(self.sampler), self.batch_size if self.drop_last else 1
        while len(batch := list(islice(items, self.batch_size))) >= least:
            yield batch

    def __len__(self) -> int:
        return (len(self.sampler) + (0 if self.drop_last else self.batch_size - 1)) // self.batch_size


def _draw_seed(generator: Generator | None) -> int:
    return int(treadle.randint(0, 1 << 62, (), generator=generator, device="cpu"))


def _fork(generator: Generator | None) -> Generator:
    """A stream for one epoch, so that it does not matter how far ahead of the training the positions are drawn."""
    return Generator().manual_seed(_draw_seed(generator))
