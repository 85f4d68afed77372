"""Recurrent layers over a `PackedSequence`.

Its steps fall into blocks in which the same sequences are under way, and each block is an ordinary batch.
"""

from __future__ import annotations

from itertools import groupby
from typing import TYPE_CHECKING

import treadle
from treadle import Tensor
from treadle._C import functional, private

if TYPE_CHECKING:
    from treadle.nn.modules.rnn import RNNBase
    from treadle.nn.utils.rnn import PackedSequence


def run_packed(rnn: RNNBase, packed: PackedSequence, state: list[Tensor]) -> tuple[PackedSequence, list[Tensor]]:
    """The outputs, and each sequence's state after its own last step."""
    shapes = [(len(list(steps)), rows) for rows, steps in groupby(packed.batch_sizes.tolist())]
    weights, directions = rnn.all_weights, 2 if rnn.bidirectional else 1
    state = _reordered(_initial_state(rnn, packed, state), packed.sorted_indices)
    data = packed.data
    finals: list[list[Tensor]] = []
    for layer in range(rnn.num_layers):
        if layer > 0:
            data = functional.dropout(data, rnn.dropout, rnn.training)
        parts = data.split([steps * rows for steps, rows in shapes])
        blocks = [part.unflatten(0, shape) for part, shape in zip(parts, shapes)]
        outputs = []
        for direction in range(directions):
            cell = layer * directions + direction
            run = _run_backwards if direction else _run
            results, final = run(rnn.mode, blocks, [part[cell : cell + 1] for part in state], weights[cell])
            outputs.append(treadle.cat([result.flatten(0, 1) for result in results]))
            finals.append(final)
        data = treadle.cat(outputs, 1)
    final_state = [treadle.cat(parts) for parts in zip(*finals)]
    return packed._replace(data=data), _reordered(final_state, packed.unsorted_indices)


def _initial_state(rnn: RNNBase, packed: PackedSequence, given: list[Tensor]) -> list[Tensor]:
    widths = [rnn.proj_size or rnn.hidden_size, rnn.hidden_size] if rnn.mode == "LSTM" else [rnn.hidden_size]
    shapes = [[len(rnn.all_weights), int(packed.batch_sizes[0]), width] for width in widths]
    if given and (found := [list(part.shape) for part in given]) != shapes:
        raise RuntimeError(f"{type(rnn).__name__}: expected a state of the shapes {shapes}, but got {found}")
    return given or [packed.data.new_zeros(shape) for shape in shapes]


def _reordered(state: list[Tensor], order: Tensor | None) -> list[Tensor]:
    return state if order is None else [part.index_select(1, order) for part in state]


def _run(
    mode: str, blocks: list[Tensor], state: list[Tensor], weights: list[Tensor]
) -> tuple[list[Tensor], list[Tensor]]:
    """One layer in one direction. The sequences that are not in a block keep their state."""
    outputs = []
    for block in blocks:
        rows = block.shape[1]
        output, *new = private.recurrent(mode, block, [part[:, :rows] for part in state], weights, 1, False, False, 0.0)
        state = [treadle.cat([changed, part[:, rows:]], 1) for changed, part in zip(new, state)]
        outputs.append(output)
    return outputs, state


def _run_backwards(
    mode: str, blocks: list[Tensor], state: list[Tensor], weights: list[Tensor]
) -> tuple[list[Tensor], list[Tensor]]:
    outputs, state = _run(mode, _reversed_in_time(blocks), state, weights)
    return _reversed_in_time(outputs), state


def _reversed_in_time(blocks: list[Tensor]) -> list[Tensor]:
    return [block.flip(0) for block in reversed(blocks)]
