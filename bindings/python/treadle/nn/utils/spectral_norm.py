"""A weight divided by its largest singular value."""

from __future__ import annotations

from typing import TypeVar

import treadle
from treadle import Tensor
from treadle.nn.functional import normalize
from treadle.nn.modules.module import Module
from treadle.nn.utils._computed import ComputedWeight, parameter_of

__all__ = ["remove_spectral_norm", "spectral_norm"]

_M = TypeVar("_M", bound=Module)


class _SpectralNorm(ComputedWeight):
    suffixes = ("_orig", "_u", "_v")

    def __init__(self, name: str, iterations: int, eps: float, dim: int) -> None:
        super().__init__(name)
        self.iterations, self.eps, self.dim = iterations, eps, dim

    def matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).reshape(weight.shape[self.dim], -1)

    def unit(self, vector: Tensor) -> Tensor:
        return normalize(vector, dim=0, eps=self.eps)

    def compute(self, module: Module, *sources: Tensor) -> Tensor:
        weight, left, right = sources
        matrix = self.matrix(weight)
        with treadle.no_grad():
            for _ in range(self.iterations if module.training else 0):
                right.copy_(self.unit(matrix.t() @ left))
                left.copy_(self.unit(matrix @ right))
        # Copies, since another call may write to them before the backward pass.
        return weight / (left.clone() @ (matrix @ right.clone()))


def spectral_norm(
    module: _M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> _M:
    """Keeps the parameter `name` as `name_orig`. Each call in training refines the estimate of its singular vectors.

    `dim` is that of the outputs: by default the first, or the second for a transposed convolution.
    """
    if n_power_iterations < 1:
        raise ValueError(f"spectral_norm: `n_power_iterations` must be positive, not {n_power_iterations}")
    if dim is None:
        dim = 1 if getattr(module, "transposed", False) else 0
    weight, hook = parameter_of(module, name), _SpectralNorm(name, n_power_iterations, eps, dim)
    vectors = (hook.unit(weight.new_empty(size).normal_()) for size in hook.matrix(weight).shape)
    hook.attach(module, weight, *vectors)
    setattr(module, name, weight.detach())  # so that an initialiser still reaches the parameter
    return module


def remove_spectral_norm(module: _M, name: str = "weight") -> _M:
    _SpectralNorm.detach(module, name)
    return module
