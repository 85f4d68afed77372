import math
from collections.abc import Sequence

import treadle
from treadle import Tensor
from treadle.distributions import constraints
from treadle.distributions._classes import OverClasses
from treadle.distributions.binomial import Binomial

__all__ = ["Multinomial"]


class Multinomial(OverClasses):
    """How often each class comes in `total_count` draws."""

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError(f"Multinomial: `total_count` must be one int, not {total_count!r}")
        self.total_count = total_count
        super().__init__(probs, logits, validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> constraints.Constraint:
        return constraints.multinomial(self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        classes = self._categorical.sample((*sample_shape, self.total_count)).movedim(len(sample_shape), -1)
        counts = classes.new_zeros(self._extended_shape(sample_shape)).scatter_add(
            -1, classes, treadle.ones_like(classes)
        )
        return counts.to(self._param.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        ways = (self._checked(value).sum(-1) + 1).lgamma() - (value + 1).lgamma().sum(-1)
        return ways + (value * treadle.where((value == 0) & self.logits.isinf(), 0, self.logits)).sum(-1)

    def entropy(self) -> Tensor:
        marginal = Binomial(self.total_count, self.probs, validate_args=False)
        counts = marginal.enumerate_support(expand=False)
        orders = (marginal.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        return self.total_count * self._categorical.entropy() - math.lgamma(self.total_count + 1) + orders
