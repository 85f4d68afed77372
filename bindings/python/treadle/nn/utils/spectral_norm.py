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


def _output_dim(module: Module, dim: int | None) -> int:
    return int(getattr(module, "transposed", False)) if dim is None else dim


class _PowerMethod:
    """Estimates the first singular vectors of a weight, whose dimension `dim` is the matrix's rows."""

    def __init__(self, iterations: int, eps: float, dim: int) -> None:
        if iterations < 1:
            raise ValueError(f"spectral_norm: `n_power_iterations` must be positive, not {iterations}")
        self.iterations, self.eps, self.dim = iterations, eps, dim

    def matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).reshape(weight.shape[self.dim], -1)

    def unit(self, vector: Tensor) -> Tensor:
        return normalize(vector, dim=0, eps=self.eps)

    def random_vectors(self, weight: Tensor) -> list[Tensor]:
        return [self.unit(weight.new_empty(size).normal_()) for size in self.matrix(weight).shape]

    def refine(self, matrix: Tensor, first: Tensor, second: Tensor, iterations: int) -> None:
        """Updates the vectors in place, in this order. `first` has the length of a column."""
        with treadle.no_grad():
            for _ in range(iterations):
                first.copy_(self.unit(matrix @ second))
                second.copy_(self.unit(matrix.t() @ first))

    def divided(self, weight: Tensor, left: Tensor, right: Tensor) -> Tensor:
        # Copies, since another call may write to them before the backward pass.
        return weight / (left.clone() @ (self.matrix(weight) @ right.clone()))


class _SpectralNorm(ComputedWeight, _PowerMethod):
    suffixes = ("_orig", "_u", "_v")

    def __init__(self, name: str, iterations: int, eps: float, dim: int) -> None:
        ComputedWeight.__init__(self, name)
        _PowerMethod.__init__(self, iterations, eps, dim)

    def compute(self, module: Module, *sources: Tensor) -> Tensor:
        weight, left, right = sources
        self.refine(self.matrix(weight).t(), right, left, self.iterations if module.training else 0)
        return self.divided(weight, left, right)


def spectral_norm(
    module: _M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> _M:
    """Keeps the parameter `name` as `name_orig`. Each call in training refines the estimate of its singular vectors.

    `dim` is that of the outputs: by default the first, or the second for a transposed convolution.
    """
    weight, hook = parameter_of(module, name), _SpectralNorm(name, n_power_iterations, eps, _output_dim(module, dim))
    hook.attach(module, weight, *hook.random_vectors(weight))
    setattr(module, name, weight.detach())  # so that an initialiser still reaches the parameter
    return module


def remove_spectral_norm(module: _M, name: str = "weight") -> _M:
    _SpectralNorm.detach(module, name)
    return module
