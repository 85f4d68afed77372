from collections.abc import Sequence

from treadle import Tensor
from treadle._C.functional import one_hot
from treadle.distributions import constraints
from treadle.distributions._classes import OverClasses

__all__ = ["OneHotCategorical", "OneHotCategoricalStraightThrough"]


class OneHotCategorical(OverClasses):
    """A `Categorical` whose draws are zeros with a single 1."""

    support = constraints.one_hot
    has_enumerate_support = True

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self._encoded(self._categorical.mode)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._encoded(self._categorical.sample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._categorical.log_prob(self._checked(value).argmax(-1))

    def entropy(self) -> Tensor:
        return self._categorical.entropy()

    def _all_values(self) -> Tensor:
        return self._encoded(self._categorical._all_values())

    def _encoded(self, classes: Tensor) -> Tensor:
        return one_hot(classes, self.event_shape[0]).to(self._param.dtype)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """Its draws pass their gradient on to `probs`."""

    has_rsample = True

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())
