from collections.abc import Sequence
from typing import Any

import treadle
from treadle import Tensor
from treadle.distributions import constraints
from treadle.distributions._transform import _with_event_dim
from treadle.distributions.distribution import Distribution
from treadle.distributions.independent import Independent
from treadle.distributions.transforms import ComposeTransform, Transform
from treadle.distributions.utils import _sum_rightmost

__all__ = ["TransformedDistribution"]


class TransformedDistribution(Distribution):
    """The draws of `base_distribution`, put through `transforms` one after another."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | list[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else transforms
        if not (isinstance(self.transforms, list) and all(isinstance(part, Transform) for part in self.transforms)):
            raise ValueError(f"{type(self).__name__}: `transforms` must be a Transform or a list of them")
        whole, base = ComposeTransform(self.transforms), base_distribution
        if len(base._extended_shape()) < whole.domain.event_dim:
            raise ValueError(
                f"{type(self).__name__}: the transforms take events of {whole.domain.event_dim} dimensions, "
                f"but the draws are {list(base._extended_shape())}"
            )
        # The transforms' parameters may enlarge the batch, and their events may reach into it.
        shape = whole.forward_shape(base._extended_shape())
        base_shape = whole.inverse_shape(shape)
        if base_shape != base._extended_shape():
            base = base.expand(base_shape[: len(base_shape) - len(base.event_shape)])
        if (more := whole.domain.event_dim - len(base.event_shape)) > 0:
            base = Independent(base, more)
        self.base_dist: Any = base
        batch_dims = len(shape) - (len(base.event_shape) - whole.domain.event_dim + whole.codomain.event_dim)
        super().__init__(shape[:batch_dims], shape[batch_dims:], validate_args)

    has_rsample = property(lambda self: self.base_dist.has_rsample)

    @constraints.dependent_property(is_discrete=False)
    def support(self) -> constraints.Constraint:
        if not self.transforms:
            return self.base_dist.support
        return _with_event_dim(self.transforms[-1].codomain, len(self.event_shape))

    @treadle.no_grad()
    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return ComposeTransform(self.transforms)(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return ComposeTransform(self.transforms)(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        y, event_dim = self._checked(value), len(self.event_shape)
        stretch: Any = 0
        for part in reversed(self.transforms):
            x = part.inv(y)
            stretch = stretch + _sum_rightmost(part.log_abs_det_jacobian(x, y), event_dim - part.codomain.event_dim)
            y, event_dim = x, event_dim - part.codomain.event_dim + part.domain.event_dim
        return self.base_dist.log_prob(y) - stretch

    def cdf(self, value: Tensor) -> Tensor:
        return self._in_base_order(self.base_dist.cdf(ComposeTransform(self.transforms).inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return ComposeTransform(self.transforms)(self.base_dist.icdf(self._in_base_order(value)))

    def _in_base_order(self, probability: Tensor) -> Tensor:
        sign = ComposeTransform(self.transforms).sign
        return sign * probability + (1 - sign) / 2
