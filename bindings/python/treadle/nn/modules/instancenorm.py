"""Layers that normalise each channel of each sample."""

from __future__ import annotations

from typing import Any

from treadle import Tensor
from treadle.nn import functional as F
from treadle.nn.modules.batchnorm import _NormBase

__all__ = ["InstanceNorm1d", "InstanceNorm2d"]


class _InstanceNorm(_NormBase):
    """A `GroupNorm` with one channel in each group."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        if track_running_stats:
            raise NotImplementedError(f"{type(self).__name__}: `track_running_stats` is not supported")
        super().__init__(num_features, eps, momentum, affine, False, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        if input.dim() == self._ranks[0]:
            return self.forward(input.unsqueeze(0)).squeeze(0)
        return F.group_norm(input.contiguous(), input.shape[1], self.weight, self.bias, self.eps)


class InstanceNorm1d(_InstanceNorm):
    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    _ranks = (3, 4)
