"""Batches of sequences of several lengths."""

from __future__ import annotations

from collections.abc import Iterable

import treadle
from treadle._C import Tensor
from treadle.nn.functional import pad

__all__ = ["pad_sequence"]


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
