from collections.abc import Sequence

from treadle import Tensor
from treadle._C.functional import logsigmoid
from treadle.distributions import constraints
from treadle.distributions._trials import Trials
from treadle.distributions.transformed_distribution import TransformedDistribution
from treadle.distributions.transforms import SigmoidTransform
from treadle.distributions.utils import broadcast_all

__all__ = ["LogitRelaxedBernoulli", "RelaxedBernoulli"]


class LogitRelaxedBernoulli(Trials):
    """The log-odds of a `RelaxedBernoulli`: `logits` plus logistic noise, over the `temperature`."""

    support = constraints.real
    has_rsample = True

    def __init__(
        self,
        temperature: Tensor,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        super().__init__(probs, logits, validate_args)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return (self.logits + self._uniform(sample_shape, self.logits).logit()) / self.temperature

    def log_prob(self, value: Tensor) -> Tensor:
        noise = self._checked(value) * self.temperature - self.logits
        return broadcast_all(self.temperature)[0].log() + logsigmoid(noise) + logsigmoid(-noise)


class RelaxedBernoulli(TransformedDistribution):
    """Differentiable draws in (0, 1), which become those of a `Bernoulli` as the `temperature` falls to 0."""

    arg_constraints = Trials.arg_constraints
    support = constraints.unit_interval
    temperature = property(lambda self: self.base_dist.temperature)
    probs = property(lambda self: self.base_dist.probs)
    logits = property(lambda self: self.base_dist.logits)

    def __init__(
        self,
        temperature: Tensor,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        base = LogitRelaxedBernoulli(temperature, probs, logits, validate_args)
        super().__init__(base, SigmoidTransform(), validate_args=False)
        self._validate_args = base._validate_args
