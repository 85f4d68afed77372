"""Layers that pad images. `padding` is one amount, or (left, right, top, bottom)."""

from __future__ import annotations

from treadle import Tensor
from treadle.nn import functional as F
from treadle.nn.modules.module import Module
from treadle.nn.modules.utils import _repeated, _Sizes

__all__ = ["ReflectionPad2d", "ReplicationPad2d", "ZeroPad2d"]


class _Pad2d(Module):
    _mode: str

    def __init__(self, padding: _Sizes) -> None:
        super().__init__()
        self.padding = _repeated(padding, 4)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode)

    def extra_repr(self) -> str:
        return str(self.padding)


class ZeroPad2d(_Pad2d):
    _mode = "constant"


class ReflectionPad2d(_Pad2d):
    _mode = "reflect"


class ReplicationPad2d(_Pad2d):
    _mode = "replicate"
