"""Between images and the columns of their windows."""

from __future__ import annotations

from typing import Any

from treadle import Tensor
from treadle.nn import functional as F
from treadle.nn.modules.module import Module
from treadle.nn.modules.utils import _settings, _Sizes

__all__ = ["Fold", "Unfold"]


class _Windows(Module):
    def __init__(self, kernel_size: _Sizes, dilation: _Sizes = 1, padding: _Sizes = 0, stride: _Sizes = 1) -> None:
        super().__init__()
        self.kernel_size: Any = kernel_size
        self.dilation: Any = dilation
        self.padding: Any = padding
        self.stride: Any = stride

    def extra_repr(self) -> str:
        return _settings(self, "kernel_size", "dilation", "padding", "stride")


class Unfold(_Windows):
    def forward(self, input: Tensor) -> Tensor:
        return F.unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(_Windows):
    def __init__(
        self, output_size: _Sizes, kernel_size: _Sizes, dilation: _Sizes = 1, padding: _Sizes = 0, stride: _Sizes = 1
    ) -> None:
        super().__init__(kernel_size, dilation, padding, stride)
        self.output_size: Any = output_size

    def forward(self, input: Tensor) -> Tensor:
        return F.fold(input, self.output_size, self.kernel_size, self.dilation, self.padding, self.stride)

    def extra_repr(self) -> str:
        return f"{_settings(self, 'output_size')}, {super().extra_repr()}"
