import math

import treadle
from treadle import Tensor
from treadle.distributions._folded import Folded
from treadle.distributions.cauchy import Cauchy

__all__ = ["HalfCauchy"]


class HalfCauchy(Folded):
    """The size of a Cauchy draw about 0."""

    _whole = Cauchy

    @property
    def mean(self) -> Tensor:
        return treadle.full_like(self.scale, math.inf)

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance
