from collections.abc import Sequence

import treadle
from treadle import Tensor
from treadle._C.functional import logsigmoid
from treadle.distributions import constraints
from treadle.distributions._trials import Trials
from treadle.distributions.gamma import _gamma_draws

__all__ = ["NegativeBinomial"]


class NegativeBinomial(Trials):
    """The number of successes before `total_count` failures."""

    support = constraints.nonnegative_integer
    arg_constraints = {
        "total_count": constraints.nonnegative,
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    total_count: Tensor

    def __init__(
        self,
        total_count: Tensor | float,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args, total_count=total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.logits.exp()

    @property
    def mode(self) -> Tensor:
        return ((self.total_count - 1) * self.logits.exp()).floor().clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean / (-self.logits).sigmoid()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        rates = (
            _gamma_draws(self.total_count.detach(), self._extended_shape(sample_shape)) + self.logits.detach()
        ).exp()
        return treadle.poisson(treadle.where(self.total_count > 0, rates, 0)).to(self.logits.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        trials = self.total_count + self._checked(value)
        ways = treadle.where(trials == 0, 0, trials.lgamma() - (value + 1).lgamma() - self.total_count.lgamma())
        return ways + value * logsigmoid(self.logits) + self.total_count * logsigmoid(-self.logits)
