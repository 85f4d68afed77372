"""Forward mode, with tensors that carry their tangents."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import NamedTuple

from treadle._C import Tensor
from treadle.autograd._forward_level import ForwardLevel

__all__ = ["UnpackedDualTensor", "dual_level", "make_dual", "unpack_dual"]


class _Open(threading.local):
    level: ForwardLevel | None = None


_open = _Open()


class UnpackedDualTensor(NamedTuple):
    primal: Tensor
    tangent: Tensor | None


@contextlib.contextmanager
def dual_level() -> Iterator[int]:
    """The scope in which tensors have tangents."""
    if _open.level:
        raise RuntimeError("dual_level: it cannot be nested; func.jvp can")
    with ForwardLevel() as _open.level:
        try:
            yield 0
        finally:
            _open.level = None


def make_dual(tensor: Tensor, tangent: Tensor, *, level: int | None = None) -> Tensor:
    """A copy of `tensor` that has `tangent`."""
    if not _open.level or level:
        raise RuntimeError("make_dual: there is no such level; call it within `with dual_level():`")
    return _open.level.make_dual(tensor, tangent)


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    """`tensor` without its tangent, and that or None."""
    if not _open.level or level:
        return UnpackedDualTensor(tensor, None)
    return UnpackedDualTensor(_open.level.without_tangent(tensor), *_open.level.tangents_of([tensor]))
