import math
from collections.abc import Sequence

import treadle
from treadle import Tensor
from treadle.distributions import constraints
from treadle.distributions.distribution import Distribution
from treadle.distributions.gamma import _gamma_draws, _positive_like
from treadle.distributions.utils import _standard_normal, broadcast_all

__all__ = ["StudentT"]


class StudentT(Distribution):
    """Student's t with `df` degrees of freedom, times `scale`, plus `loc`."""

    arg_constraints = {"df": constraints.positive, "loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True

    def __init__(
        self,
        df: Tensor | float,
        loc: Tensor | float = 0.0,
        scale: Tensor | float = 1.0,
        validate_args: bool | None = None,
    ) -> None:
        (self.df, self.loc, self.scale) = broadcast_all(df, loc, scale)
        super().__init__(self.df.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return treadle.where(self.df > 1, self.loc, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        finite = self.scale**2 * self.df / (self.df - 2)
        return treadle.where(self.df > 1, treadle.where(self.df > 2, finite, math.inf), math.nan)

    @property
    def _log_normaliser(self) -> Tensor:
        half = self.df / 2
        return self.scale.log() + (math.pi * self.df).log() / 2 + half.lgamma() - (half + 0.5).lgamma()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape, half = self._extended_shape(sample_shape), self.df / 2
        spread = _positive_like((_gamma_draws(half, shape) / -2).exp() * half.sqrt(), half)
        return self.loc + self.scale * spread * _standard_normal(shape, half.dtype, half.device)

    def log_prob(self, value: Tensor) -> Tensor:
        z = (self._checked(value) - self.loc) / self.scale
        return -(self.df + 1) / 2 * (z**2 / self.df).log1p() - self._log_normaliser

    def entropy(self) -> Tensor:
        half = self.df / 2
        return self._log_normaliser + (half + 0.5) * ((half + 0.5).digamma() - half.digamma())
