"""Convolutions."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from treadle import Tensor
from treadle.nn import functional as F
from treadle.nn.modules.lazy import LazyModuleMixin
from treadle.nn.modules.module import Module
from treadle.nn.modules.utils import (
    _lazy_parameter,
    _listed,
    _new_parameter,
    _repeated,
    _reset_uniformly,
    _settings,
    _Sizes,
)

__all__ = [
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "LazyConv1d",
    "LazyConv2d",
    "LazyConv3d",
    "LazyConvTranspose1d",
    "LazyConvTranspose2d",
    "LazyConvTranspose3d",
]

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _ConvNd(Module):
    _rank: int
    _convolve: Any
    transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _Sizes,
        stride: _Sizes = 1,
        padding: _Sizes | str = 0,
        dilation: _Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        if groups <= 0 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{name}: cannot divide {in_channels} input and {out_channels} output channels into {groups} groups"
            )
        if padding_mode not in _PADDING_MODES:
            raise ValueError(f"{name}: `padding_mode` must be one of {_PADDING_MODES}, not {padding_mode!r}")
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.kernel_size = _repeated(kernel_size, self._rank)
        self.stride = _repeated(stride, self._rank)
        self.padding: Any = padding if isinstance(padding, str) else _repeated(padding, self._rank)
        self.dilation = _repeated(dilation, self._rank)
        self.output_padding = (0,) * self._rank
        self.groups = groups
        self.padding_mode = padding_mode
        if isinstance(padding, str) and padding not in ("same", "valid"):
            raise ValueError(f"{name}: `padding` must be sizes, 'same' or 'valid', not {padding!r}")
        if self.padding == "same" and set(self.stride) != {1}:
            raise ValueError(f"{name}: padding='same' needs a stride of 1, not {self.stride}")

        self.weight = _new_parameter(self._weight_shape(), device, dtype)
        self.register_parameter("bias", _new_parameter((out_channels,), device, dtype, bias))
        self.reset_parameters()

    def _weight_shape(self) -> tuple[int, ...]:
        channels = self.in_channels, self.out_channels
        first, second = channels if self.transposed else reversed(channels)
        return first, second // self.groups, *self.kernel_size

    @functools.cached_property
    def _reversed_padding_repeated_twice(self) -> list[int]:
        """The padding as `pad` takes it. Private in PyTorch too, but subclasses read and set it."""
        if self.padding == "same":
            totals = [dilation * (size - 1) for dilation, size in zip(self.dilation, self.kernel_size)]
        else:
            totals = [0] * self._rank if self.padding == "valid" else [2 * amount for amount in self.padding]
        return [side for total in reversed(totals) for side in (total // 2, total - total // 2)]

    def reset_parameters(self) -> None:
        _reset_uniformly(math.prod(self.weight.shape[1:]), self.weight, self.bias)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._rank, (1,) * self._rank
        return _listed(
            self.in_channels,
            self.out_channels,
            _settings(self, "kernel_size", "stride", padding=zeros, dilation=ones, output_padding=zeros, groups=1),
            "bias=False" if self.bias is None else "",
            _settings(self, padding_mode="zeros"),
        )


class _Conv(_ConvNd):
    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Private in PyTorch too, but subclasses call it with a weight of their own."""
        if self.padding_mode == "zeros":
            return self._convolve(input, weight, bias, self.stride, self.padding, self.dilation, self.groups)
        padded = F.pad(input, self._reversed_padding_repeated_twice, self.padding_mode)
        return self._convolve(padded, weight, bias, self.stride, 0, self.dilation, self.groups)


class Conv1d(_Conv):
    """Convolves [batch, channels, length]."""

    _rank = 1
    _convolve = staticmethod(F.conv1d)


class Conv2d(_Conv):
    """Convolves [batch, channels, height, width]."""

    _rank = 2
    _convolve = staticmethod(F.conv2d)


class Conv3d(_Conv):
    """Convolves [batch, channels, depth, height, width]."""

    _rank = 3
    _convolve = staticmethod(F.conv3d)


class _ConvTransposeNd(_ConvNd):
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _Sizes,
        stride: _Sizes = 1,
        padding: _Sizes = 0,
        output_padding: _Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: _Sizes = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if padding_mode != "zeros":
            raise ValueError(f"{type(self).__name__}: `padding_mode` must be 'zeros', not {padding_mode!r}")
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, "zeros", device, dtype
        )
        self.output_padding = _repeated(output_padding, self._rank)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = self.output_padding if output_size is None else self._padding_for(input, output_size)
        return self._convolve(
            input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )

    def _padding_for(self, input: Tensor, output_size: Sequence[int]) -> tuple[int, ...]:
        if len(output_size) not in (self._rank, input.dim()):
            raise ValueError(
                f"{type(self).__name__}: `output_size` {list(output_size)} does not suit {list(input.shape)}"
            )
        extra = []
        for i in range(-self._rank, 0):
            reach = self.dilation[i] * (self.kernel_size[i] - 1) + 1
            least = (input.shape[i] - 1) * self.stride[i] - 2 * self.padding[i] + reach
            most = least + self.stride[i] - 1
            if not least <= output_size[i] <= most:
                raise ValueError(
                    f"{type(self).__name__}: the output size {output_size[i]} must be from {least} to {most}"
                )
            extra.append(output_size[i] - least)
        return tuple(extra)


class ConvTranspose1d(_ConvTransposeNd):
    """The gradient of a `Conv1d` with respect to its input, which lengthens a signal."""

    _rank = 1
    _convolve = staticmethod(F.conv_transpose1d)


class ConvTranspose2d(_ConvTransposeNd):
    """The gradient of a `Conv2d` with respect to its input, which enlarges an image."""

    _rank = 2
    _convolve = staticmethod(F.conv_transpose2d)


class ConvTranspose3d(_ConvTransposeNd):
    """The gradient of a `Conv3d` with respect to its input, which enlarges a volume."""

    _rank = 3
    _convolve = staticmethod(F.conv_transpose3d)


class _LazyConv(LazyModuleMixin):
    """Takes the arguments of its convolution but `in_channels`, which the first input gives."""

    weight: Any
    bias: Any

    def __init__(self, out_channels: int, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, 0, *args, **kwargs)
        if out_channels % self.groups:
            raise ValueError(f"{type(self).__name__}: cannot divide {out_channels} channels into {self.groups} groups")
        self.out_channels = out_channels
        device, dtype = self.weight.device, self.weight.dtype
        self.weight = _lazy_parameter(device, dtype)
        self.bias = _lazy_parameter(device, dtype, self.bias is not None)

    def initialize_parameters(self, input: Tensor, *args: Any, **kwargs: Any) -> None:
        name = type(self).__name__
        if input.dim() not in (self._rank + 1, self._rank + 2):
            raise RuntimeError(
                f"{name}: expected {self._rank + 1}D or {self._rank + 2}D input, not {list(input.shape)}"
            )
        self.in_channels = input.shape[-self._rank - 1]
        if self.in_channels % self.groups:
            raise ValueError(f"{name}: cannot divide {self.in_channels} input channels into {self.groups} groups")
        self._materialise(weight=self._weight_shape(), bias=(self.out_channels,))


class LazyConv1d(_LazyConv, Conv1d):
    cls_to_become = Conv1d


class LazyConv2d(_LazyConv, Conv2d):
    cls_to_become = Conv2d


class LazyConv3d(_LazyConv, Conv3d):
    cls_to_become = Conv3d


class LazyConvTranspose1d(_LazyConv, ConvTranspose1d):
    cls_to_become = ConvTranspose1d


class LazyConvTranspose2d(_LazyConv, ConvTranspose2d):
    cls_to_become = ConvTranspose2d


class LazyConvTranspose3d(_LazyConv, ConvTranspose3d):
    cls_to_become = ConvTranspose3d
