import math
from collections.abc import Sequence

from treadle import Tensor
from treadle.distributions import constraints
from treadle.distributions._classes import OverClasses
from treadle.distributions.transformed_distribution import TransformedDistribution
from treadle.distributions.transforms import ExpTransform
from treadle.distributions.utils import broadcast_all

__all__ = ["ExpRelaxedCategorical", "RelaxedOneHotCategorical"]


class ExpRelaxedCategorical(OverClasses):
    """The logarithms of a `RelaxedOneHotCategorical`."""

    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        temperature: Tensor,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        super().__init__(probs, logits, validate_args)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = -(-self._uniform(sample_shape, self.logits).log()).log()
        return ((self.logits + noise) / self.temperature).log_softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        count = self.event_shape[0]
        scores = (self.logits - self._checked(value) * self.temperature).log_softmax(-1)
        return scores.sum(-1) + math.lgamma(count) + (count - 1) * broadcast_all(self.temperature)[0].log()


class RelaxedOneHotCategorical(TransformedDistribution):
    """Differentiable shares, which become the draws of a `OneHotCategorical` as the `temperature` falls to 0."""

    arg_constraints = OverClasses.arg_constraints
    support = constraints.simplex
    temperature = property(lambda self: self.base_dist.temperature)
    probs = property(lambda self: self.base_dist.probs)
    logits = property(lambda self: self.base_dist.logits)

    def __init__(
        self,
        temperature: Tensor,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        base = ExpRelaxedCategorical(temperature, probs, logits, validate_args)
        super().__init__(base, ExpTransform(), validate_args=False)
        self._validate_args = base._validate_args
