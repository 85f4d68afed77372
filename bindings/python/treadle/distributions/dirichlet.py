from collections.abc import Sequence

import treadle
from treadle import Tensor
from treadle._C.functional import one_hot
from treadle.distributions import constraints
from treadle.distributions.distribution import Distribution
from treadle.distributions.gamma import _gamma_draws
from treadle.distributions.utils import _inside_unit_interval

__all__ = ["Dirichlet"]


def _log_beta(concentration: Tensor) -> Tensor:
    """The logarithm of the normaliser."""
    return concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()


class Dirichlet(Distribution):
    """Shares that add up to 1 along the last dimension."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if concentration.dim() == 0:
            raise ValueError("Dirichlet: `concentration` needs at least one dimension")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def _total(self) -> Tensor:
        return self.concentration.sum(-1, keepdim=True)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self._total

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).clamp(min=0)
        corner = one_hot(self.concentration.argmax(-1), self.event_shape[0])
        return treadle.where(
            (self.concentration < 1).all(-1, keepdim=True), corner, excess / excess.sum(-1, keepdim=True)
        )

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self._total + 1)

    @property
    def _mean_logs(self) -> Tensor:
        return self.concentration.digamma() - self._total.digamma()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shares = _gamma_draws(self.concentration, self._extended_shape(sample_shape)).softmax(-1)
        return _inside_unit_interval(shares.to(self.concentration.dtype))

    def log_prob(self, value: Tensor) -> Tensor:
        return treadle.xlogy(self.concentration - 1, self._checked(value)).sum(-1) - _log_beta(self.concentration)

    def entropy(self) -> Tensor:
        return _log_beta(self.concentration) - ((self.concentration - 1) * self._mean_logs).sum(-1)
