"""Calls that every rank of a group makes, on tensors."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

import treadle
from treadle import Tensor
from treadle._C import distributed as _native
from treadle.distributed._groups import _for_members, _rank_within, _resolved, get_rank, get_world_size


class ReduceOp(enum.Enum):
    """How `all_reduce` combines tensors."""

    SUM, AVG, PRODUCT, MIN, MAX, BAND, BOR, BXOR = range(8)


ReduceOp.RedOpType = ReduceOp  # type: ignore[attr-defined]


def _one_each(caller: str, name: str, tensors: Sequence[Tensor] | None, group: Any) -> list[Any]:
    if tensors is None or len(tensors) != get_world_size(group):
        raise ValueError(f"{caller}: `{name}` must hold {get_world_size(group)} tensors, one for each rank")
    return list(tensors)


def _only_at(rank: int | None, tensor: Tensor | None, group: Any) -> list[Any]:
    return [tensor if each == rank else None for each in range(get_world_size(group))]


@_for_members
def barrier(group: Any = None, async_op: bool = False, device_ids: Any = None) -> Any:
    """Returns when every rank has called it and finished its pending work."""
    _native.barrier(_resolved(group)._native)


@_for_members
def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False) -> Any:
    """Replaces `tensor` by its combination over all ranks."""
    _native.all_reduce(tensor, ReduceOp(op).value, _resolved(group)._native)


@_for_members
def reduce(
    tensor: Tensor,
    dst: int | None = None,
    op: ReduceOp = ReduceOp.SUM,
    group: Any = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Any:
    """As `all_reduce`, but only the rank `dst` gets the result."""
    is_wanted = get_rank(group) == _rank_within("reduce", group, dst, group_dst)
    all_reduce(tensor if is_wanted else tensor.detach().clone(), op, group)


@_for_members
def broadcast(
    tensor: Tensor, src: int | None = None, group: Any = None, async_op: bool = False, group_src: int | None = None
) -> Any:
    """Replaces `tensor` by that of the rank `src`."""
    _native.broadcast(tensor, _rank_within("broadcast", group, src, group_src), _resolved(group)._native)


@_for_members
def all_gather(tensor_list: list[Tensor], tensor: Tensor, group: Any = None, async_op: bool = False) -> Any:
    """Writes each rank's `tensor` to its place in `tensor_list`. Their sizes may differ."""
    size = get_world_size(group)
    if len(tensor_list) == size and len({each.shape for each in tensor_list}) > 1:
        return all_to_all(tensor_list, [tensor] * size, group)
    if [(each.numel(), each.dtype) for each in tensor_list] != [(tensor.numel(), tensor.dtype)] * size:
        raise ValueError(f"all_gather: `tensor_list` must hold {size} tensors of {tensor.dtype} {list(tensor.shape)}")
    for destination, gathered in zip(tensor_list, _native.all_gather(tensor, _resolved(group)._native)):
        destination.detach().copy_(gathered.view(destination.shape))


@_for_members
def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Any = None, async_op: bool = False
) -> Any:
    """Writes every rank's `input_tensor` to `output_tensor`, one after another."""
    count = get_world_size(group) * input_tensor.numel()
    if (output_tensor.numel(), output_tensor.dtype) != (count, input_tensor.dtype):
        raise ValueError(f"all_gather_into_tensor: `output_tensor` must have {count} elements of {input_tensor.dtype}")
    output_tensor.detach().copy_(_native.all_gather(input_tensor, _resolved(group)._native).view(output_tensor.shape))


@_for_members
def all_to_all(
    output_tensor_list: list[Tensor], input_tensor_list: list[Tensor], group: Any = None, async_op: bool = False
) -> Any:
    """Sends one input to each rank, and writes what each sends to one output."""
    _native.all_to_all(list(output_tensor_list), list(input_tensor_list), _resolved(group)._native)


@_for_members
def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: Any = None,
    async_op: bool = False,
) -> Any:
    """`all_to_all` of parts of the first dimension, which are equal unless their sizes are given."""
    count = get_world_size(group)

    def parts(whole: Tensor, sizes: Sequence[int] | None) -> list[Tensor]:
        if not sizes and len(whole) % count:
            raise ValueError(f"all_to_all_single: {len(whole)} rows cannot be divided evenly among {count} ranks")
        return list(whole.detach().split(list(sizes or [len(whole) // count] * count)))

    all_to_all(parts(output, output_split_sizes), parts(input, input_split_sizes), group)


@_for_members
def gather(
    tensor: Tensor,
    gather_list: list[Tensor] | None = None,
    dst: int | None = None,
    group: Any = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Any:
    """As `all_gather`, but only the rank `dst`, by default 0, has a list."""
    root = _rank_within("gather", group, dst, group_dst, default=0)
    is_root = get_rank(group) == root
    outputs = _one_each("gather", "gather_list", gather_list, group) if is_root else _only_at(None, None, group)
    all_to_all(outputs, _only_at(root, tensor, group), group)


@_for_members
def scatter(
    tensor: Tensor,
    scatter_list: list[Tensor] | None = None,
    src: int | None = None,
    group: Any = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Any:
    """Writes to each rank's `tensor` its item of the list that the rank `src`, by default 0, has."""
    root = _rank_within("scatter", group, src, group_src, default=0)
    is_root = get_rank(group) == root
    inputs = _one_each("scatter", "scatter_list", scatter_list, group) if is_root else _only_at(None, None, group)
    all_to_all(_only_at(root, tensor, group), inputs, group)


@_for_members
def reduce_scatter(
    output: Tensor, input_list: list[Tensor], op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Any:
    """Writes to each rank's `output` the combination, over all ranks, of the input at that rank's place."""
    inputs, own = _one_each("reduce_scatter", "input_list", input_list, group), get_rank(group)
    if (output.numel(), output.dtype) != (inputs[own].numel(), inputs[own].dtype):
        raise ValueError(f"reduce_scatter: `output` must have {inputs[own].numel()} elements of {inputs[own].dtype}")
    whole = treadle.cat([each.detach().flatten() for each in inputs])
    all_reduce(whole, op, group)
    output.detach().copy_(whole.split([each.numel() for each in inputs])[own].view(output.shape))


@_for_members
def reduce_scatter_tensor(
    output: Tensor, input: Tensor, op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Any:
    """`reduce_scatter` of equal parts of `input`."""
    count = get_world_size(group)
    if input.numel() != count * output.numel():
        raise ValueError(f"reduce_scatter_tensor: `input` must have {count * output.numel()} elements")
    reduce_scatter(output, list(input.reshape(count, output.numel())), op, group)
