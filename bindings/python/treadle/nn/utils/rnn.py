"""Batches of sequences of several lengths."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import treadle
from treadle._C import Tensor, is_tracing, private
from treadle.nn.functional import pad

__all__ = [
    "PackedSequence",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]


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


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Packs [length, batch, ...] or [batch, length, ...]. With `enforce_sorted`, the longest must come first."""
    padded = input.transpose(0, 1) if batch_first else input
    if is_tracing() and not isinstance(lengths, Tensor):  # one by one, the items of a trace stay values
        lengths = treadle.stack([treadle.as_tensor(length, dtype=treadle.int64) for length in lengths])
    lengths = treadle.as_tensor(lengths, dtype=treadle.int64, device="cpu")
    data, batch_sizes, order = private.pack_padded(padded, lengths, bool(enforce_sorted))
    return PackedSequence(data, batch_sizes, None if enforce_sorted else order)


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Packs tensors [length, ...]."""
    return pack_padded_sequence(pad_sequence(sequences), list(map(len, sequences)), enforce_sorted=enforce_sorted)


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """Undoes `pack_padded_sequence`, and gives the lengths too."""
    padded, lengths = private.pad_packed(sequence.data, sequence.batch_sizes, padding_value, total_length)
    if (order := sequence.unsorted_indices) is not None:
        padded, lengths = padded.index_select(1, order), lengths[order.cpu()]
    return padded.transpose(0, 1) if batch_first else padded, lengths


def unpad_sequence(padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False) -> list[Tensor]:
    """Undoes `pad_sequence`."""
    sequences = padded_sequences.unbind(0 if batch_first else 1)
    return [sequence[:length].clone() for sequence, length in zip(sequences, treadle.as_tensor(lengths).tolist())]


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """Undoes `pack_sequence`."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
