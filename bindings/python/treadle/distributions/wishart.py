import math
from collections.abc import Sequence

import treadle
from treadle import Tensor
from treadle.distributions import constraints
from treadle.distributions._covariance import WithCovariance, half_log_det, whitened
from treadle.distributions.gamma import _gamma_draws, _positive_like
from treadle.distributions.utils import _standard_normal

__all__ = ["Wishart"]


class Wishart(WithCovariance):
    """The sum of the outer products of `df` normal vectors. Give their covariance, its inverse, or its factor."""

    arg_constraints = {**WithCovariance.arg_constraints, "df": constraints.dependent}
    support = constraints.positive_definite
    has_rsample = True

    def __init__(
        self,
        df: Tensor | float,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._batch_shape = self._take_matrix(
            getattr(df, "shape", ()),
            validate_args,
            covariance_matrix=covariance_matrix,
            precision_matrix=precision_matrix,
            scale_tril=scale_tril,
        )
        factor = self._unbroadcasted_scale_tril
        self._event_shape = factor.shape[-2:]
        self.df = treadle.as_tensor(df, factor.dtype, factor.device).expand(self.batch_shape)
        self._require_within("df", self.df, constraints.greater_than(factor.shape[-1] - 1))

    @property
    def mean(self) -> Tensor:
        return self.df[..., None, None] * self.covariance_matrix

    @property
    def mode(self) -> Tensor:
        excess = self.df[..., None, None] - self.event_shape[0] - 1
        return treadle.where(excess > 0, excess, math.nan) * self.covariance_matrix

    @property
    def variance(self) -> Tensor:
        diagonal = self.covariance_matrix.diagonal(0, -2, -1)
        return self.df[..., None, None] * (self.covariance_matrix**2 + diagonal.unsqueeze(-1) * diagonal.unsqueeze(-2))

    @property
    def _halves(self) -> Tensor:
        """Half the degrees of freedom of each row of Bartlett's factor."""
        return (self.df.unsqueeze(-1) - treadle.arange(self.event_shape[0], device=self.df.device)) / 2

    @property
    def _log_normaliser(self) -> Tensor:
        size = self.event_shape[0]
        volume = self.df * (half_log_det(self._unbroadcasted_scale_tril) + size * math.log(2) / 2)
        return volume + self._halves.lgamma().sum(-1) + size * (size - 1) / 4 * math.log(math.pi)

    def rsample(self, sample_shape: Sequence[int] = (), max_try_correction: int | None = None) -> Tensor:
        """Draws that round to a singular matrix are drawn again, up to `max_try_correction` times."""
        draws = self._bartlett(sample_shape)
        for _ in range(10 if max_try_correction is None else max_try_correction):
            if (is_valid := self.support.check(draws)).all():
                break
            draws = treadle.where(is_valid[..., None, None], draws, self._bartlett(sample_shape))
        return draws

    def _bartlett(self, sample_shape: Sequence[int]) -> Tensor:
        shape = self._extended_shape(sample_shape)
        lengths = _positive_like((2 * _gamma_draws(self._halves, shape[:-1]).exp()).sqrt(), self.df)
        noise = _standard_normal(shape, self.df.dtype, self.df.device).tril(-1) + lengths.diag_embed()
        factor = self._unbroadcasted_scale_tril @ noise
        return factor @ factor.mT

    def log_prob(self, value: Tensor) -> Tensor:
        log_det = treadle.linalg.slogdet(self._checked(value)).logabsdet
        trace = (self.precision_matrix * value).sum((-2, -1))
        return ((self.df - self.event_shape[0] - 1) * log_det - trace) / 2 - self._log_normaliser

    def entropy(self) -> Tensor:
        return self._cross_entropy(self)

    def _cross_entropy(self, other: "Wishart") -> Tensor:
        """The mean of `-other.log_prob` over draws from this one."""
        size = self.event_shape[0]
        mean_log_det = (
            self._halves.digamma().sum(-1) + size * math.log(2) + 2 * half_log_det(self._unbroadcasted_scale_tril)
        )
        trace = self.df * whitened(other._unbroadcasted_scale_tril, self._unbroadcasted_scale_tril).square().sum(
            (-2, -1)
        )
        return other._log_normaliser - ((other.df - size - 1) * mean_log_det - trace) / 2
