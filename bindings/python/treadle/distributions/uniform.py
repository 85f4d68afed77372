import math
from collections.abc import Sequence

import treadle
from treadle import Tensor
from treadle.distributions import constraints
from treadle.distributions.distribution import Distribution
from treadle.distributions.utils import broadcast_all

__all__ = ["Uniform"]


class Uniform(Distribution):
    """An even density over [low, high)."""

    arg_constraints = {
        "low": constraints.dependent(is_discrete=False, event_dim=0),
        "high": constraints.dependent(is_discrete=False, event_dim=0),
    }
    has_rsample = True

    def __init__(self, low: Tensor | float, high: Tensor | float, validate_args: bool | None = None) -> None:
        (self.low, self.high) = broadcast_all(low, high)
        super().__init__(self.low.shape, validate_args=validate_args)
        if self._validate_args:
            self._require("low", self.low, self.low < self.high, "less than `high`")

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.interval(self.low, self.high)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def mode(self) -> Tensor:
        return self.high * math.nan

    @property
    def variance(self) -> Tensor:
        return self._width**2 / 12

    @property
    def _width(self) -> Tensor:
        return self.high - self.low

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(treadle.rand(self._extended_shape(sample_shape), dtype=self.low.dtype, device=self.low.device))

    def log_prob(self, value: Tensor) -> Tensor:
        self._checked(value)
        return treadle.where((self.low <= value) & (value < self.high), -self._width.log(), -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return ((self._checked(value) - self.low) / self._width).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + self._width * value

    def entropy(self) -> Tensor:
        return self._width.log()
