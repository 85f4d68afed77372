from collections.abc import Sequence

import treadle
from treadle import Tensor
from treadle._C import private
from treadle.distributions import constraints
from treadle.distributions.distribution import Distribution
from treadle.distributions.utils import broadcast_all

__all__ = ["Gamma"]


def _gamma_draws(concentration: Tensor, shape: Sequence[int]) -> Tensor:
    """With a rate of 1, as logarithms in float64, since those of a small concentration underflow."""
    return private.log_gamma_draws(concentration.expand(shape))


def _positive_like(draws: Tensor, like: Tensor) -> Tensor:
    """In the dtype of `like`, and neither 0 nor infinite."""
    limits = treadle.finfo(like.dtype)
    return draws.clamp(limits.tiny, limits.max).to(like.dtype)


class Gamma(Distribution):
    """The wait for `concentration` events that come at the `rate`."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True

    def __init__(self, concentration: Tensor | float, rate: Tensor | float, validate_args: bool | None = None) -> None:
        (self.concentration, self.rate) = broadcast_all(concentration, rate)
        super().__init__(self.concentration.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return ((self.concentration - 1) / self.rate).clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.concentration / self.rate**2

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return _positive_like(
            _gamma_draws(self.concentration, self._extended_shape(sample_shape)).exp() / self.rate, self.rate
        )

    def log_prob(self, value: Tensor) -> Tensor:
        a, x = self.concentration, self._checked(treadle.as_tensor(value, self.rate.dtype, self.rate.device))
        return treadle.xlogy(a, self.rate) + treadle.xlogy(a - 1, x) - self.rate * x - a.lgamma()

    def cdf(self, value: Tensor) -> Tensor:
        return treadle.igamma(self.concentration, self.rate * self._checked(value))

    def entropy(self) -> Tensor:
        a = self.concentration
        return a - self.rate.log() + a.lgamma() + (1 - a) * a.digamma()
