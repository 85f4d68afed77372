"""Convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle import Tensor
from treadle._C import private
from treadle.nn import functional as F
from treadle.nn.modules.module import Module
from treadle.nn.modules.utils import _listed, _new_parameter, _repeated, _settings, _Sizes

__all__ = ["Conv1d", "Conv2d", "ConvTranspose1d", "ConvTranspose2d"]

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

        first, second = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        self.weight = _new_parameter((first, second // groups, *self.kernel_size), device, dtype)
        self.register_parameter("bias", _new_parameter((out_channels,), device, dtype, bias))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        private.reset_linear(self.weight, self.bias)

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
        return self._convolve(self._padded(input), weight, bias, self.stride, 0, self.dilation, self.groups)

    def _padded(self, input: Tensor) -> Tensor:
        """For the padding modes that a convolution cannot apply itself."""
        if self.padding == "valid":
            return input
        if self.padding == "same":
            totals = [dilation * (size - 1) for dilation, size in zip(self.dilation, self.kernel_size)]
        else:
            totals = [2 * amount for amount in self.padding]
        amounts = [side for total in reversed(totals) for side in (total // 2, total - total // 2)]
        return F.pad(input, amounts, self.padding_mode)


class Conv1d(_Conv):
    """Convolves [batch, channels, length]."""

    _rank = 1
    _convolve = staticmethod(F.conv1d)


class Conv2d(_Conv):
    """Convolves [batch, channels, height, width]."""

    _rank = 2
    _convolve = staticmethod(F.conv2d)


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
