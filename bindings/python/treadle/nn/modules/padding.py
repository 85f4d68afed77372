"""Layers that pad the last one to three dimensions. `padding` is one amount, or a pair for each, the last first."""

from __future__ import annotations

from treadle import Tensor
from treadle.nn import functional as F
from treadle.nn.modules.module import Module
from treadle.nn.modules.utils import _repeated, _settings, _Sizes

__all__ = [
    "CircularPad1d",
    "CircularPad2d",
    "CircularPad3d",
    "ConstantPad1d",
    "ConstantPad2d",
    "ConstantPad3d",
    "ReflectionPad1d",
    "ReflectionPad2d",
    "ReflectionPad3d",
    "ReplicationPad1d",
    "ReplicationPad2d",
    "ReplicationPad3d",
    "ZeroPad1d",
    "ZeroPad2d",
    "ZeroPad3d",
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


class ZeroPad1d(_Pad):
    _sides, _mode = 2, "constant"


class ZeroPad2d(_Pad):
    _sides, _mode = 4, "constant"


class ZeroPad3d(_Pad):
    _sides, _mode = 6, "constant"


class ReflectionPad1d(_Pad):
    _sides, _mode = 2, "reflect"


class ReflectionPad2d(_Pad):
    _sides, _mode = 4, "reflect"


class ReflectionPad3d(_Pad):
    _sides, _mode = 6, "reflect"


class ReplicationPad1d(_Pad):
    _sides, _mode = 2, "replicate"


class ReplicationPad2d(_Pad):
    _sides, _mode = 4, "replicate"


class ReplicationPad3d(_Pad):
    _sides, _mode = 6, "replicate"


class CircularPad1d(_Pad):
    _sides, _mode = 2, "circular"


class CircularPad2d(_Pad):
    _sides, _mode = 4, "circular"


class CircularPad3d(_Pad):
    _sides, _mode = 6, "circular"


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


class ConstantPad3d(_ConstantPad):
    _sides = 6
