import math
from typing import Any

import treadle
from treadle import Tensor
from treadle.distributions import constraints
from treadle.distributions.transformed_distribution import TransformedDistribution
from treadle.distributions.transforms import AbsTransform


class Folded(TransformedDistribution):
    """The size of a draw from a distribution that is symmetric about 0."""

    arg_constraints = {"scale": constraints.positive}
    support = constraints.nonnegative
    _whole: Any
    scale = property(lambda self: self.base_dist.scale)

    def __init__(self, scale: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(self._whole(0, scale, validate_args=False), AbsTransform(), validate_args)

    @property
    def mode(self) -> Tensor:
        return treadle.zeros_like(self.scale)

    def log_prob(self, value: Tensor) -> Tensor:
        return treadle.where(self._checked(value) >= 0, self.base_dist.log_prob(value) + math.log(2), -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return 2 * self.base_dist.cdf(self._checked(value)) - 1

    def icdf(self, value: Tensor) -> Tensor:
        return self.base_dist.icdf((value + 1) / 2)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)
