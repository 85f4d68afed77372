"""A weight as a length and a direction."""

from __future__ import annotations

from typing import TypeVar

from treadle import Tensor
from treadle.nn.modules.module import Module
from treadle.nn.parameter import Parameter
from treadle.nn.utils._computed import ComputedWeight, parameter_of

__all__ = ["remove_weight_norm", "weight_norm"]

_M = TypeVar("_M", bound=Module)


def _lengths(weight: Tensor, dim: int | None) -> Tensor:
    if dim is None or dim == -1:  # PyTorch takes -1 for the whole weight too
        return weight.norm()
    # The new first dimension leaves a vector something to sum over.
    others = [other + 1 for other in range(weight.dim()) if other != dim % weight.dim()]
    return weight[None].norm(dim=[0, *others], keepdim=True)[0]


class _WeightNorm(ComputedWeight):
    suffixes = ("_g", "_v")

    def __init__(self, name: str, dim: int | None) -> None:
        super().__init__(name)
        self.dim = dim

    def compute(self, module: Module, *sources: Tensor) -> Tensor:
        length, direction = sources
        return direction * (length / _lengths(direction, self.dim))


def weight_norm(module: _M, name: str = "weight", dim: int | None = 0) -> _M:
    """Replaces the parameter `name` by `name_g`, a length for each index of `dim`, and `name_v`, the direction."""
    weight, hook = parameter_of(module, name).detach(), _WeightNorm(name, dim)
    hook.attach(module, Parameter(_lengths(weight, dim)), Parameter(weight))
    hook(module)
    return module


def remove_weight_norm(module: _M, name: str = "weight") -> _M:
    _WeightNorm.detach(module, name)
    return module
