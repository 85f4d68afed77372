from collections.abc import Sequence
from typing import Any

import treadle
from treadle import Tensor
from treadle.distributions import constraints
from treadle.distributions._trials import Trials

__all__ = ["ContinuousBernoulli"]


class ContinuousBernoulli(Trials):
    """A density on [0, 1] in proportion to exp(`logits` * x).

    Near `logits` of 0 it uses series, in a range that suits float64; `lims` changes nothing.
    """

    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        lims: tuple[float, float] = (0.499, 0.501),
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)

    def _of_logits(self, exact: Any, near_zero: Any) -> Tensor:
        """The closed forms cancel near 0."""
        logits = self.logits.double()
        is_small = logits.abs() < 1e-2
        return treadle.where(is_small, near_zero(logits), exact(treadle.where(is_small, 1, logits))).to(
            self.logits.dtype
        )

    @property
    def _log_normaliser(self) -> Tensor:
        return self._of_logits(
            lambda t: t.clamp(min=0) + (-(-t.abs()).expm1() / t.abs()).log(),
            lambda t: t / 2 + t**2 / 24 - t**4 / 2880,
        )

    @property
    def mean(self) -> Tensor:
        return self._of_logits(
            lambda t: 0.5 + 0.5 / (t / 2).tanh() - 1 / t,
            lambda t: 0.5 + t / 12 - t**3 / 720,
        )

    @property
    def variance(self) -> Tensor:
        return self._of_logits(
            lambda t: t**-2 - (2 * (t / 2).sinh()) ** -2,
            lambda t: 1 / 12 - t**2 / 240 + t**4 / 6048,
        )

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(self._uniform(sample_shape, self.logits))

    def log_prob(self, value: Tensor) -> Tensor:
        return self.logits * self._checked(value) - self._log_normaliser

    def cdf(self, value: Tensor) -> Tensor:
        x = self._checked(value).clamp(0, 1)
        return self._of_logits(
            lambda t: (t * x).expm1() / t.expm1(),
            lambda t: x + x * (x - 1) * t * (1 / 2 + t * ((2 * x - 1) / 12 + t * x * (x - 1) / 24)),
        )

    def icdf(self, value: Tensor) -> Tensor:
        u = value
        return self._of_logits(
            lambda t: (u * t.expm1()).log1p() / t,
            lambda t: u + u * (1 - u) * t * (1 / 2 + t * ((1 - 2 * u) / 6 + t * (1 - 6 * u * (1 - u)) / 24)),
        )

    def entropy(self) -> Tensor:
        return self._log_normaliser - self.logits * self.mean
