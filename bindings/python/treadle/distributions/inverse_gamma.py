import math
from collections.abc import Sequence

import treadle
from treadle import Tensor
from treadle.distributions import constraints
from treadle.distributions.distribution import Distribution
from treadle.distributions.gamma import _gamma_draws, _positive_like
from treadle.distributions.utils import broadcast_all

__all__ = ["InverseGamma"]


class InverseGamma(Distribution):
    """The reciprocal of a gamma draw."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.positive
    has_rsample = True

    def __init__(self, concentration: Tensor | float, rate: Tensor | float, validate_args: bool | None = None) -> None:
        (self.concentration, self.rate) = broadcast_all(concentration, rate)
        super().__init__(self.concentration.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return treadle.where(self.concentration > 1, self.rate / (self.concentration - 1), math.inf)

    @property
    def mode(self) -> Tensor:
        return self.rate / (self.concentration + 1)

    @property
    def variance(self) -> Tensor:
        a = self.concentration
        return treadle.where(a > 2, (self.rate / (a - 1)) ** 2 / (a - 2), math.inf)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return _positive_like(
            self.rate * (-_gamma_draws(self.concentration, self._extended_shape(sample_shape))).exp(), self.rate
        )

    def log_prob(self, value: Tensor) -> Tensor:
        a, ratio = self.concentration, self.rate / self._checked(value)
        return a * ratio.log() - ratio - value.log() - a.lgamma()

    def cdf(self, value: Tensor) -> Tensor:
        return treadle.igammac(self.concentration, self.rate / self._checked(value))

    def entropy(self) -> Tensor:
        a = self.concentration
        return a + self.rate.log() + a.lgamma() - (1 + a) * a.digamma()
