from collections.abc import Sequence

import treadle
from treadle import Tensor
from treadle.distributions import constraints
from treadle.distributions.categorical import Categorical
from treadle.distributions.distribution import Distribution

__all__ = ["MixtureSameFamily"]


class MixtureSameFamily(Distribution):
    """A `Categorical` chooses among the components, which are the last dimension of another distribution's batch."""

    def __init__(
        self, mixture_distribution: Categorical, component_distribution: Distribution, validate_args: bool | None = None
    ) -> None:
        if not isinstance(mixture_distribution, Categorical) or not isinstance(component_distribution, Distribution):
            raise ValueError("MixtureSameFamily: takes a Categorical and a Distribution")
        weights, components = mixture_distribution.param_shape, component_distribution.batch_shape
        fits = all(a == b or 1 in (a, b) for a, b in zip(reversed(weights), reversed(components)))
        if weights[-1:] != components[-1:] or not fits:
            raise ValueError(f"MixtureSameFamily: the weights {list(weights)} do not fit components {list(components)}")
        shape = treadle.broadcast_shapes(weights, components)
        self.mixture_distribution = (
            mixture_distribution if weights == shape else mixture_distribution.expand(shape[:-1])
        )
        self.component_distribution = (
            component_distribution if components == shape else component_distribution.expand(shape)
        )
        super().__init__(shape[:-1], component_distribution.event_shape, validate_args)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        return _InAnyComponent(self.component_distribution.support)

    @property
    def _axis(self) -> int:
        """That of the components."""
        return -1 - len(self.event_shape)

    def _mixed(self, of_components: Tensor) -> Tensor:
        weights = self.mixture_distribution.probs
        return (weights.reshape(*weights.shape, *[1] * len(self.event_shape)) * of_components).sum(self._axis)

    @property
    def mean(self) -> Tensor:
        return self._mixed(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        offsets = self.component_distribution.mean - self.mean.unsqueeze(self._axis)
        return self._mixed(self.component_distribution.variance + offsets**2)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        chosen = self.mixture_distribution.sample(sample_shape)
        draws = self.component_distribution.sample(sample_shape)
        return draws.take_along_dim(chosen.reshape(*chosen.shape, *[1] * -self._axis), self._axis).squeeze(self._axis)

    def log_prob(self, value: Tensor) -> Tensor:
        logs = self.component_distribution.log_prob(self._checked(value).unsqueeze(self._axis))
        return (logs + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def cdf(self, value: Tensor) -> Tensor:
        return self._mixed(self.component_distribution.cdf(value.unsqueeze(self._axis)))

    def __repr__(self) -> str:
        return f"MixtureSameFamily(\n  {self.mixture_distribution},\n  {self.component_distribution})"


class _InAnyComponent(constraints.Constraint):
    def __init__(self, base_constraint: constraints.Constraint) -> None:
        self.base_constraint = base_constraint
        self.is_discrete, self.event_dim = base_constraint.is_discrete, base_constraint.event_dim

    def check(self, value: Tensor) -> Tensor:
        return self.base_constraint.check(value.unsqueeze(-1 - self.event_dim)).any(-1)

    def _described(self) -> str:
        return self.base_constraint._described()
