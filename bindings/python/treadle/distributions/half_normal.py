import math

from treadle import Tensor
from treadle.distributions._folded import Folded
from treadle.distributions.normal import Normal

__all__ = ["HalfNormal"]


class HalfNormal(Folded):
    """The size of a normal draw with a mean of 0."""

    _whole = Normal

    @property
    def mean(self) -> Tensor:
        return self.scale * math.sqrt(2 / math.pi)

    @property
    def variance(self) -> Tensor:
        return self.scale**2 * (1 - 2 / math.pi)
