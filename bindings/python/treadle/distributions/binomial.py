from collections.abc import Sequence

import treadle
from treadle import Tensor
from treadle._C.functional import logsigmoid
from treadle.distributions import constraints
from treadle.distributions._trials import Trials

__all__ = ["Binomial"]


class Binomial(Trials):
    """The number of successes in `total_count` trials."""

    arg_constraints = {"total_count": constraints.nonnegative_integer, **Trials.arg_constraints}
    has_enumerate_support = True
    total_count: Tensor

    def __init__(
        self,
        total_count: Tensor | float = 1,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args, total_count=total_count)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return ((self.total_count + 1) * self.probs).floor().minimum(self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return treadle.binomial(self.total_count.expand(self._extended_shape(sample_shape)), self.probs)

    def log_prob(self, value: Tensor) -> Tensor:
        successes, failures = self._checked(value), self.total_count - value
        ways = (self.total_count + 1).lgamma() - (successes + 1).lgamma() - (failures + 1).lgamma()
        return ways + successes * logsigmoid(self.logits) + failures * logsigmoid(-self.logits)

    def entropy(self) -> Tensor:
        logs = self.log_prob(self.enumerate_support(expand=False))
        return -(logs.exp() * logs).sum(0)

    def _all_values(self) -> Tensor:
        count = int(self.total_count.max())
        if self.total_count.min() != count:
            raise NotImplementedError("Binomial: cannot enumerate the support of several `total_count`s")
        return treadle.arange(count + 1, dtype=self._param.dtype, device=self._param.device)
