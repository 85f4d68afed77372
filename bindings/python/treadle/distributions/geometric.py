from collections.abc import Sequence

import treadle
from treadle import Tensor
from treadle._C.functional import binary_cross_entropy_with_logits
from treadle.distributions import constraints
from treadle.distributions._trials import Trials

__all__ = ["Geometric"]


class Geometric(Trials):
    """The number of failures before the first success."""

    support = constraints.nonnegative_integer

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        if self._validate_args and probs is not None:
            self._require_within("probs", self.probs, constraints.positive)

    @property
    def mean(self) -> Tensor:
        return 1 / self.probs - 1

    @property
    def mode(self) -> Tensor:
        return treadle.zeros_like(self.probs)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        probs = self.probs.detach()
        return (self._uniform(sample_shape, probs).log() / (-probs).log1p()).floor()

    def log_prob(self, value: Tensor) -> Tensor:
        # No failure has the probability 1, even where a failure is impossible.
        chance = treadle.where(self._checked(value) == 0, 0, self.probs)
        return value * (-chance).log1p() + self.probs.log()

    def entropy(self) -> Tensor:
        return binary_cross_entropy_with_logits(self.logits, self.probs, reduction="none") / self.probs
