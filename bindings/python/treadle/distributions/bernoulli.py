import math
from collections.abc import Sequence

import treadle
from treadle import Tensor
from treadle._C.functional import binary_cross_entropy_with_logits
from treadle.distributions import constraints
from treadle.distributions._trials import Trials
from treadle.distributions.utils import broadcast_all

__all__ = ["Bernoulli"]


class Bernoulli(Trials):
    """1 with the probability `probs`, or the log-odds `logits`, and otherwise 0."""

    support = constraints.boolean
    has_enumerate_support = True

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return treadle.where(self.probs == 0.5, math.nan, (self.probs > 0.5).to(self.probs.dtype))

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return treadle.bernoulli(self.probs.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        logits, value = broadcast_all(self.logits, self._checked(value))
        return -binary_cross_entropy_with_logits(logits, value, reduction="none")

    def entropy(self) -> Tensor:
        return binary_cross_entropy_with_logits(self.logits, self.probs, reduction="none")

    def _all_values(self) -> Tensor:
        return self._param.new_tensor([0, 1])
