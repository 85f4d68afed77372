"""Linear layers."""

from __future__ import annotations

from typing import Any

from treadle import Tensor
from treadle.nn import functional as F
from treadle.nn.modules.lazy import LazyModuleMixin
from treadle.nn.modules.module import Module
from treadle.nn.modules.utils import _lazy_parameter, _new_parameter, _reset_uniformly, _settings

__all__ = ["Bilinear", "Identity", "LazyLinear", "Linear"]


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Linear(Module):
    """input @ weight.T + bias"""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__()
        self.in_features = in_features
        self.out_features = out_features
        self.weight = _new_parameter((out_features, in_features), device, dtype)
        self.register_parameter("bias", _new_parameter((out_features,), device, dtype, bias))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        _reset_uniformly(self.weight.shape[1], self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{_settings(self, 'in_features', 'out_features')}, bias={self.bias is not None}"


class LazyLinear(LazyModuleMixin, Linear):
    """A `Linear` that takes `in_features` from its first input."""

    cls_to_become = Linear

    def __init__(self, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None) -> None:
        super().__init__(0, 0, False)
        self.out_features = out_features
        self.weight = _lazy_parameter(device, dtype)
        self.bias = _lazy_parameter(device, dtype, bias)

    def initialize_parameters(self, input: Tensor) -> None:
        self._materialise(weight=(self.out_features, input.shape[-1]), bias=(self.out_features,))
        self.in_features = self.weight.shape[1]


class Bilinear(Module):
    """input1 @ weight[i] @ input2 + bias[i] for each output i"""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if in1_features <= 0:
            raise ValueError(f"Bilinear: `in1_features` must be positive, not {in1_features}")
        self.in1_features = in1_features
        self.in2_features = in2_features
        self.out_features = out_features
        self.weight = _new_parameter((out_features, in1_features, in2_features), device, dtype)
        self.register_parameter("bias", _new_parameter((out_features,), device, dtype, bias))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        _reset_uniformly(self.in1_features, self.weight, self.bias)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{_settings(self, 'in1_features', 'in2_features', 'out_features')}, bias={self.bias is not None}"
