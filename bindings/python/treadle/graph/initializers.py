"""Each of these gives a function from a shape and a dtype to a first value, for `get_variable` and the layers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from treadle.graph import _arrays, _building, random
from treadle.graph._dtypes import float32
from treadle.graph._shapes import TensorShape
from treadle.graph._tensors import Tensor

__all__ = [
    "constant",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "ones",
    "random_normal",
    "random_uniform",
    "truncated_normal",
    "variance_scaling",
    "zeros",
]

#: The deviation of a standard normal distribution that is cut off at two deviations.
_TRUNCATED_DEVIATION = 0.8796256610342398


class _Initializer:
    """Calls `make(shape, dtype)`."""

    def __init__(self, make: Callable[[list[int], Any], Tensor], dtype: Any) -> None:
        self._make, self.dtype = make, dtype

    def __call__(self, shape: Any, dtype: Any = None, partition_info: Any = None) -> Tensor:
        return self._make(TensorShape(shape).as_list(), dtype or self.dtype)


def zeros(dtype: Any = float32) -> _Initializer:
    return _Initializer(_arrays.zeros, dtype)


def ones(dtype: Any = float32) -> _Initializer:
    return _Initializer(_arrays.ones, dtype)


def constant(value: Any = 0, dtype: Any = float32) -> _Initializer:
    return _Initializer(lambda shape, dtype: _building.constant(value, dtype, shape), dtype)


def random_uniform(minval: Any = 0, maxval: Any = None, seed: Any = None, dtype: Any = float32) -> _Initializer:
    return _Initializer(lambda shape, dtype: random.uniform(shape, minval, maxval, dtype, seed), dtype)


def random_normal(mean: Any = 0.0, stddev: Any = 1.0, seed: Any = None, dtype: Any = float32) -> _Initializer:
    return _Initializer(lambda shape, dtype: random.normal(shape, mean, stddev, dtype, seed), dtype)


def truncated_normal(mean: Any = 0.0, stddev: Any = 1.0, seed: Any = None, dtype: Any = float32) -> _Initializer:
    return _Initializer(lambda shape, dtype: random.truncated_normal(shape, mean, stddev, dtype, seed), dtype)


def variance_scaling(
    scale: float = 1.0,
    mode: str = "fan_in",
    distribution: str = "truncated_normal",
    seed: Any = None,
    dtype: Any = float32,
) -> _Initializer:
    """Draws with the variance `scale` over the number of inputs, of outputs, or their mean, as `mode` says."""
    if mode.lower() not in ("fan_in", "fan_out", "fan_avg"):
        raise ValueError(f"`mode` must be 'fan_in', 'fan_out' or 'fan_avg', not {mode!r}")
    if distribution.lower() not in ("normal", "truncated_normal", "untruncated_normal", "uniform"):
        raise ValueError(f"there is no distribution {distribution!r}")

    def make(shape: list[int], dtype: Any) -> Tensor:
        *window, inputs, outputs = shape if len(shape) > 1 else 2 * (shape or [1])
        count = {"fan_in": inputs, "fan_out": outputs}.get(mode.lower(), (inputs + outputs) / 2)
        deviation = math.sqrt(scale / max(1, count * math.prod(window)))
        if distribution.lower() == "uniform":
            return random.uniform(shape, -deviation * math.sqrt(3), deviation * math.sqrt(3), dtype, seed)
        if distribution.lower() == "untruncated_normal":
            return random.normal(shape, 0.0, deviation, dtype, seed)
        return random.truncated_normal(shape, 0.0, deviation / _TRUNCATED_DEVIATION, dtype, seed)

    return _Initializer(make, dtype)


def glorot_uniform(seed: Any = None, dtype: Any = float32) -> _Initializer:
    return variance_scaling(1.0, "fan_avg", "uniform", seed, dtype)


def glorot_normal(seed: Any = None, dtype: Any = float32) -> _Initializer:
    return variance_scaling(1.0, "fan_avg", "truncated_normal", seed, dtype)


def he_uniform(seed: Any = None) -> _Initializer:
    return variance_scaling(2.0, "fan_in", "uniform", seed)


def he_normal(seed: Any = None) -> _Initializer:
    return variance_scaling(2.0, "fan_in", "truncated_normal", seed)
