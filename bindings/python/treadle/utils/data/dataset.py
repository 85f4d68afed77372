"""Collections of samples."""

from __future__ import annotations

import math
import os
import warnings
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, chain
from typing import Any, Generic, TypeVar

import treadle
from treadle._C import Generator, Tensor, private

__all__ = [
    "ChainDataset",
    "ConcatDataset",
    "Dataset",
    "IterableDataset",
    "StackDataset",
    "Subset",
    "TensorDataset",
    "random_split",
    "read_idx",
]

_Sample = TypeVar("_Sample", covariant=True)
_BatchReader = Callable[[list[int]], Any]


class Dataset(Generic[_Sample]):
    """Samples by position. A subclass defines `__getitem__` and usually `__len__`.

    It may also define `__getitems__`, from a list of positions to a list of samples.
    """

    def __getitem__(self, index: Any) -> _Sample:
        raise NotImplementedError(f"{type(self).__name__} defines no __getitem__()")

    def __add__(self, other: Dataset[_Sample]) -> ConcatDataset[_Sample]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[_Sample]):
    """A stream of samples. Each worker runs its own copy, and can use `get_worker_info` to take its share."""

    def __iter__(self) -> Iterator[_Sample]:
        raise NotImplementedError(f"{type(self).__name__} defines no __iter__()")

    def __add__(self, other: Dataset[_Sample]) -> Any:
        return ChainDataset([self, other])


class ChainDataset(IterableDataset[Any]):
    """Several streams, one after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = datasets

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self.datasets)

    def __len__(self) -> int:
        return sum(map(len, self.datasets))


class StackDataset(Dataset[Any]):
    """Data sets of one length side by side. A sample is a tuple of theirs, or a dict if they are given by keyword."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if bool(args) == bool(kwargs):
            raise ValueError("StackDataset: give data sets either by position or by keyword")
        self.datasets: Any = args or kwargs
        lengths = set(map(len, args or kwargs.values()))
        if len(lengths) > 1:
            raise ValueError(f"StackDataset: the data sets must have one size, but have {sorted(lengths)}")
        self._length = lengths.pop()

    def __getitem__(self, index: Any) -> Any:
        if isinstance(self.datasets, dict):
            return {key: dataset[index] for key, dataset in self.datasets.items()}
        return tuple(dataset[index] for dataset in self.datasets)

    def __len__(self) -> int:
        return self._length


def _batch_reader_of(dataset: Any) -> _BatchReader | None:
    """A function from positions to the collated batch, if the data set can make that without going through samples.

    A class offers one through `_batch_reader`. It does not speak for a subclass that reads its samples another way.
    """
    for ancestor in type(dataset).__mro__:
        if "_batch_reader" in vars(ancestor):
            return dataset._batch_reader()
        if "__getitem__" in vars(ancestor) or "__getitems__" in vars(ancestor):
            break
    return None


def _samples_at(dataset: Any, indices: Sequence[Any]) -> list[Any]:
    read_several = getattr(dataset, "__getitems__", None)
    return read_several(indices) if read_several else [dataset[index] for index in indices]


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample `i` is the tuple of row `i` of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        lengths = [tensor.size(0) for tensor in tensors]
        if len(set(lengths)) > 1:
            raise AssertionError(f"TensorDataset: size mismatch between tensors of {lengths} rows")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple([tensor[index] for tensor in self.tensors])

    def __len__(self) -> int:
        return self.tensors[0].size(0)

    def _batch_reader(self) -> _BatchReader:
        def read(indices: list[int]) -> list[Tensor]:
            rows = treadle.tensor(indices, device=self.tensors[0].device)
            return [tensor[rows.to(tensor.device)] for tensor in self.tensors]

        return read


class Subset(Dataset[_Sample]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[_Sample], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: Any) -> _Sample:
        return self.dataset[[self.indices[i] for i in index] if isinstance(index, list) else self.indices[index]]

    def __getitems__(self, indices: list[int]) -> list[_Sample]:
        if type(self).__getitem__ is not Subset.__getitem__:
            return [self[index] for index in indices]
        return _samples_at(self.dataset, [self.indices[index] for index in indices])

    def __len__(self) -> int:
        return len(self.indices)

    def _batch_reader(self) -> _BatchReader | None:
        read = _batch_reader_of(self.dataset)
        outer = self.indices.tolist() if hasattr(self.indices, "tolist") else self.indices
        if read is None or set(map(type, outer)) != {int}:
            return None
        return lambda indices: read([outer[index] for index in indices])


class ConcatDataset(Dataset[_Sample]):
    """Several data sets, one after another."""

    def __init__(self, datasets: Iterable[Dataset[_Sample]]) -> None:
        self.datasets: list[Any] = list(datasets)
        if not self.datasets or any(isinstance(dataset, IterableDataset) for dataset in self.datasets):
            raise AssertionError("ConcatDataset: needs one or more data sets, none of them an IterableDataset")
        self.cumulative_sizes = list(accumulate(map(len, self.datasets)))

    def __getitem__(self, index: int) -> _Sample:
        if not -len(self) <= index < len(self):
            raise IndexError(f"ConcatDataset: index {index} is out of range for {len(self)} samples")
        index = int(index) % len(self)
        part = bisect_right(self.cumulative_sizes, index)
        return self.datasets[part][index - (self.cumulative_sizes[part - 1] if part else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


def random_split(dataset: Any, lengths: Sequence[int | float], generator: Generator | None = None) -> list[Subset[Any]]:
    """Deals the samples at random into subsets. `lengths` are counts, or fractions that add up to 1."""
    total = len(dataset)
    counts = [int(length) for length in lengths]
    if math.isclose(sum(lengths), 1) and all(0 <= fraction <= 1 for fraction in lengths):
        counts = [math.floor(total * fraction) for fraction in lengths]
        for turn in range(total - sum(counts)):
            counts[turn % len(counts)] += 1
        if 0 in counts:
            warnings.warn(f"random_split: subset {counts.index(0)} is empty", stacklevel=2)
    elif counts != list(lengths) or sum(counts) != total or any(count < 0 for count in counts):
        raise ValueError(f"random_split: {list(lengths)} are neither counts that sum to {total} nor fractions of 1")
    order = treadle.randperm(total, generator=generator, device="cpu").tolist()
    return [Subset(dataset, order[end - count : end]) for count, end in zip(counts, accumulate(counts))]


def read_idx(path: str | os.PathLike[str]) -> Tensor:
    """The tensor in an IDX file, gzipped or plain. A file that is corrupt or of the wrong length is refused."""
    return private.read_idx(os.fsencode(path))  # type: ignore[arg-type]
