"""Tensors from one rank to another."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from treadle import Tensor
from treadle._C import distributed as _native
from treadle.distributed._groups import (
    Work,
    _for_members,
    _rank_within,
    _resolved,
    get_global_rank,
    get_rank,
    get_world_size,
)


def _sender(group: Any, src: int | None, group_src: int | None) -> int:
    if src is None and group_src is None:
        if get_world_size(group) != 2:
            raise NotImplementedError("recv: name the rank `src`; receiving from any rank is not supported")
        group_src = 1 - get_rank(group)
    return _rank_within("recv", group, src, group_src)


@_for_members
def isend(
    tensor: Tensor, dst: int | None = None, group: Any = None, tag: int = 0, group_dst: int | None = None
) -> Work:
    """Starts to send the elements that `tensor` has now."""
    return Work(_native.isend(tensor, _rank_within("send", group, dst, group_dst), tag, _resolved(group)._native).wait)


@_for_members
def irecv(
    tensor: Tensor, src: int | None = None, group: Any = None, tag: int = 0, group_src: int | None = None
) -> Work:
    """Starts to receive. `wait()` writes to `tensor`."""
    return Work(_native.irecv(tensor, _sender(group, src, group_src), tag, _resolved(group)._native).wait)


@_for_members
def send(tensor: Tensor, dst: int | None = None, group: Any = None, tag: int = 0, group_dst: int | None = None) -> None:
    """Returns once the rank `dst` is receiving it."""
    isend(tensor, dst, group, tag, group_dst).wait()


@_for_members
def recv(tensor: Tensor, src: int | None = None, group: Any = None, tag: int = 0, group_src: int | None = None) -> int:
    """Writes what the rank `src` sends to `tensor`, and returns that rank."""
    irecv(tensor, src, group, tag, group_src).wait()
    return get_global_rank(group, _sender(group, src, group_src))


@dataclasses.dataclass
class P2POp:
    """The arguments of `isend` or `irecv`, which is `op`."""

    op: Callable[..., Work]
    tensor: Tensor
    peer: int | None = None
    group: Any = None
    tag: int = 0
    group_peer: int | None = None


def batch_isend_irecv(p2p_op_list: list[P2POp]) -> list[Work]:
    return [each.op(each.tensor, each.peer, each.group, each.tag, each.group_peer) for each in p2p_op_list]
