"""Layers that pad the last dimension, or two. `padding` is one amount, (left, right) or (left, right, top, bottom)."""

from __future__ import annotations

from treadle import Tensor
from treadle.nn import functional as F
from treadle.nn.modules.module import Module
from treadle.nn.modules.utils import _repeated, _settings, _Sizes

__all__ = [
    "ConstantPad1d",
    "ConstantPad2d",
    "ReflectionPad1d",
    "ReflectionPad2d",
    "ReplicationPad1d",
    "ReplicationPad2d",
    "ZeroPad2d",
]


class _Pad(Module):
    _sides: int
    _mode: str

    def __init__(self, padding: _Sizes) -> None:
        super().__init__()
        self.padding = _repeated(padding, self._sides)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode)

    def extra_repr(self) -> str:
        return str(self.padding)


class ZeroPad2d(_Pad):
    _sides, _mode = 4, "constant"


class ReflectionPad1d(_Pad):
    _sides, _mode = 2, "reflect"


class ReflectionPad2d(_Pad):
    _sides, _mode = 4, "reflect"


class ReplicationPad1d(_Pad):
    _sides, _mode = 2, "replicate"


class ReplicationPad2d(_Pad):
    _sides, _mode = 4, "replicate"


class _ConstantPad(_Pad):
    def __init__(self, padding: _Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, value=self.value)

    def extra_repr(self) -> str:
        return _settings(self, "padding", "value")


class ConstantPad1d(_ConstantPad):
    _sides = 2


class ConstantPad2d(_ConstantPad):
    _sides = 4
