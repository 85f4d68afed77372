"""Batches of sequences of several lengths."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import treadle
from treadle._C import Tensor
from treadle.nn.functional import pad

__all__ = ["PackedSequence", "pack_padded_sequence", "pack_sequence", "pad_packed_sequence", "pad_sequence"]


def pad_sequence(
    sequences: Iterable[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    """Pads tensors [length, ...] to the longest, and stacks them as [length, batch, ...] or [batch, length, ...]."""
    if padding_side not in ("left", "right"):
        raise RuntimeError(f"pad_sequence: `padding_side` must be 'left' or 'right', not {padding_side!r}")
    sequences = list(sequences)
    longest = max(map(len, sequences), default=0)

    def padded(sequence: Tensor) -> Tensor:
        missing = longest - len(sequence)
        ends = [missing, 0] if padding_side == "left" else [0, missing]
        return pad(sequence, [0, 0] * (sequence.dim() - 1) + ends, value=padding_value)

    return treadle.stack([padded(sequence) for sequence in sequences], 0 if batch_first else 1)


class _PackedFields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_PackedFields):
    """Sequences without their padding, for a recurrent layer.

    `data` has the rows of one step after those of another, the longest sequence's first, and `batch_sizes` says how
    many each step has. The indices lead from the batch's own order to that one, and back.
    """

    __slots__ = ()

    def __new__(
        cls,
        data: Tensor,
        batch_sizes: Tensor,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> PackedSequence:
        if unsorted_indices is None and sorted_indices is not None:
            unsorted_indices = sorted_indices.argsort()
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        """Takes the arguments of `Tensor.to`. `batch_sizes` stays on the CPU."""
        data = self.data.to(*args, **kwargs)
        orders = (order if order is None else order.to(data.device) for order in self[2:])
        return PackedSequence(data, self.batch_sizes, *orders)


def _counted(counts: Tensor) -> Tensor:
    """A mask with a row for each of the falling `counts`, which is true in as many places."""
    return treadle.arange(int(counts[0]), device="cpu") < counts[:, None]


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Packs [length, batch, ...] or [batch, length, ...]. With `enforce_sorted`, the longest must come first."""
    padded = input.transpose(0, 1) if batch_first else input
    lengths = treadle.as_tensor(lengths, dtype=treadle.int64, device="cpu")
    steps, count = padded.shape[:2]
    if lengths.shape != (count,) or count == 0 or lengths.min() < 1 or lengths.max() > steps:
        raise RuntimeError(
            f"pack_padded_sequence: expected {count} `lengths` from 1 to {steps}, but got {lengths.tolist()}"
        )
    falling, order = lengths.sort(descending=True)
    if enforce_sorted and not falling.equal(lengths):
        raise RuntimeError(f"pack_padded_sequence: sort `lengths` {lengths.tolist()}, or pass enforce_sorted=False")
    is_there = _counted(falling).t()
    step, row = is_there.nonzero(as_tuple=True)
    return PackedSequence(padded[step, order[row]], is_there.sum(1), None if enforce_sorted else order.to(input.device))


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Packs tensors [length, ...]."""
    return pack_padded_sequence(pad_sequence(sequences), list(map(len, sequences)), enforce_sorted=enforce_sorted)


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """Undoes `pack_padded_sequence`, and gives the lengths too."""
    is_there = _counted(sequence.batch_sizes)
    steps, count = is_there.shape
    if total_length is not None and total_length < steps:
        raise ValueError(f"pad_packed_sequence: `total_length` is {total_length}, but a sequence has {steps} steps")
    padded = sequence.data.new_full((total_length or steps, count, *sequence.data.shape[1:]), padding_value)
    padded[is_there.nonzero(as_tuple=True)] = sequence.data
    lengths = is_there.sum(0)
    if (order := sequence.unsorted_indices) is not None:
        padded, lengths = padded.index_select(1, order), lengths[order.cpu()]
    return padded.transpose(0, 1) if batch_first else padded, lengths
