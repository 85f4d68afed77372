import math
from collections.abc import Sequence

import treadle
from treadle import Tensor
from treadle.distributions import constraints
from treadle.distributions.dirichlet import _log_beta
from treadle.distributions.distribution import Distribution
from treadle.distributions.gamma import _gamma_draws, _positive_like
from treadle.distributions.utils import broadcast_all

__all__ = ["FisherSnedecor"]


class FisherSnedecor(Distribution):
    """The ratio of the mean squares of `df1` and of `df2` standard normal draws."""

    arg_constraints = {"df1": constraints.positive, "df2": constraints.positive}
    support = constraints.positive
    has_rsample = True

    def __init__(self, df1: Tensor | float, df2: Tensor | float, validate_args: bool | None = None) -> None:
        (self.df1, self.df2) = broadcast_all(df1, df2)
        super().__init__(self.df1.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return treadle.where(self.df2 > 2, self.df2 / (self.df2 - 2), math.nan)

    @property
    def mode(self) -> Tensor:
        return treadle.where(self.df1 > 2, (self.df1 - 2) / self.df1 * self.df2 / (self.df2 + 2), math.nan)

    @property
    def variance(self) -> Tensor:
        m, n = self.df1, self.df2
        return treadle.where(n > 4, 2 * n**2 * (m + n - 2) / (m * (n - 2) ** 2 * (n - 4)), math.nan)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        above, below = (_gamma_draws(df / 2, self._extended_shape(sample_shape)) for df in (self.df1, self.df2))
        return _positive_like((above - below).exp() * self.df2 / self.df1, self.df1)

    def log_prob(self, value: Tensor) -> Tensor:
        a, b = self.df1 / 2, self.df2 / 2
        odds = self._checked(value) * a / b
        return a * odds.log() - (a + b) * odds.log1p() - value.log() - _log_beta(treadle.stack([a, b], -1))
