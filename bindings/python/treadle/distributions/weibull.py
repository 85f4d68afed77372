from collections.abc import Sequence

import treadle
from treadle import Tensor
from treadle.distributions import constraints
from treadle.distributions.distribution import Distribution
from treadle.distributions.gumbel import _EULER
from treadle.distributions.utils import broadcast_all

__all__ = ["Weibull"]


class Weibull(Distribution):
    """`scale` times a standard exponential draw to the power 1 / `concentration`."""

    arg_constraints = {"scale": constraints.positive, "concentration": constraints.positive}
    support = constraints.positive
    has_rsample = True

    def __init__(self, scale: Tensor | float, concentration: Tensor | float, validate_args: bool | None = None) -> None:
        (self.scale, self.concentration) = broadcast_all(scale, concentration)
        super().__init__(self.scale.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.scale * (1 + 1 / self.concentration).lgamma().exp()

    @property
    def mode(self) -> Tensor:
        return self.scale * (1 - 1 / self.concentration) ** (1 / self.concentration)

    @property
    def variance(self) -> Tensor:
        return self.scale**2 * (1 + 2 / self.concentration).lgamma().exp() - self.mean**2

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(self._uniform(sample_shape, self.scale))

    def log_prob(self, value: Tensor) -> Tensor:
        k, z = self.concentration, self._checked(value) / self.scale
        return (k / self.scale).log() + treadle.xlogy(k - 1, z) - z**k

    def cdf(self, value: Tensor) -> Tensor:
        return -(-((self._checked(value) / self.scale) ** self.concentration)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return self.scale * (-(-value).log1p()) ** (1 / self.concentration)

    def entropy(self) -> Tensor:
        return _EULER * (1 - 1 / self.concentration) + (self.scale / self.concentration).log() + 1
