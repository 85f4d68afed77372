from collections.abc import Sequence

import treadle
from treadle import Tensor
from treadle.distributions import constraints
from treadle.distributions.distribution import Distribution
from treadle.distributions.utils import broadcast_all

__all__ = ["Laplace"]


class Laplace(Distribution):
    """A density that falls exponentially on both sides of `loc`."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        (self.loc, self.scale) = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale**2

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(self._uniform(sample_shape, self.loc))

    def log_prob(self, value: Tensor) -> Tensor:
        z = (self._checked(value) - self.loc) / self.scale
        return -(2 * self.scale).log() - z.abs()

    def cdf(self, value: Tensor) -> Tensor:
        z = (self._checked(value) - self.loc) / self.scale
        tail = 0.5 * treadle.where(z < 0, z, -z).exp()
        return treadle.where(z < 0, tail, 1 - tail)

    def icdf(self, value: Tensor) -> Tensor:
        is_low = value < 0.5
        depth = self.scale * (2 * treadle.where(is_low, value, 1 - value)).log()
        return self.loc + treadle.where(is_low, depth, -depth)

    def entropy(self) -> Tensor:
        return 1 + (2 * self.scale).log()
