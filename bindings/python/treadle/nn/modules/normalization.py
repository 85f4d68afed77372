"""Layers that normalise each sample by its own statistics."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from treadle import Tensor
from treadle.nn import functional as F
from treadle.nn import init
from treadle.nn.modules.module import Module
from treadle.nn.modules.utils import _listed, _new_parameter, _settings, _single, _Sizes

__all__ = ["GroupNorm", "LayerNorm", "LocalResponseNorm", "RMSNorm"]


class _Affine(Module):
    """A normalisation, followed by an optional weight and bias."""

    def _add_affine(self, shape: Iterable[int], affine: bool, bias: bool, device: Any, dtype: Any) -> None:
        self.register_parameter("weight", _new_parameter(shape, device, dtype, affine))
        self.register_parameter("bias", _new_parameter(shape, device, dtype, affine and bias))

    def reset_parameters(self) -> None:
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)

    def _affine_repr(self, flag: str) -> str:
        return f"{_settings(self, flag)}, bias={self.bias is not None}"


class LayerNorm(_Affine):
    """Gives the last dimensions a mean of 0 and a variance of 1."""

    def __init__(
        self,
        normalized_shape: _Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = _single(normalized_shape)
        self.eps = eps
        self.elementwise_affine = elementwise_affine
        self._add_affine(self.normalized_shape, elementwise_affine, bias, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return _listed(self.normalized_shape, _settings(self, "eps"), self._affine_repr("elementwise_affine"))


class GroupNorm(_Affine):
    """Gives each group of channels a mean of 0 and a variance of 1."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        if num_groups <= 0 or num_channels % num_groups:
            raise ValueError(f"GroupNorm: cannot divide {num_channels} channels into {num_groups} groups")
        self.num_groups = num_groups
        self.num_channels = num_channels
        self.eps = eps
        self.affine = affine
        self._add_affine((num_channels,), affine, bias, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return _listed(self.num_groups, self.num_channels, _settings(self, "eps"), self._affine_repr("affine"))


class RMSNorm(Module):
    """Gives the last dimensions a root mean square of 1."""

    def __init__(
        self,
        normalized_shape: _Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = _single(normalized_shape)
        self.eps = eps
        self.elementwise_affine = elementwise_affine
        self.register_parameter("weight", _new_parameter(self.normalized_shape, device, dtype, elementwise_affine))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.weight is not None:
            init.ones_(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return _listed(self.normalized_shape, _settings(self, "eps", "elementwise_affine"))


class LocalResponseNorm(Module):
    """Damps each channel by the squares of `size` neighbouring ones."""

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size = size
        self.alpha = alpha
        self.beta = beta
        self.k = k

    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)

    def extra_repr(self) -> str:
        return _listed(self.size, _settings(self, "alpha", "beta", "k"))
