from collections.abc import Sequence

import treadle
from treadle import Tensor
from treadle.distributions import constraints
from treadle.distributions._covariance import Gaussian, half_log_det, on_vectors, whitened

__all__ = ["MultivariateNormal"]


class MultivariateNormal(Gaussian):
    """Normal vectors about `loc`. Give the covariance, its inverse, or its lower Cholesky factor."""

    arg_constraints = {"loc": constraints.real_vector, **Gaussian.arg_constraints}

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        batch_shape = self._take_matrix(
            loc.shape[:-1],
            validate_args,
            covariance_matrix=covariance_matrix,
            precision_matrix=precision_matrix,
            scale_tril=scale_tril,
        )
        self._take_loc(loc, batch_shape, self._unbroadcasted_scale_tril.shape[-1])

    @property
    def variance(self) -> Tensor:
        return self._unbroadcasted_scale_tril.square().sum(-1).expand_as(self.loc)

    @property
    def _half_log_det(self) -> Tensor:
        return half_log_det(self._unbroadcasted_scale_tril)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = self._noise(sample_shape, self.event_shape[0])
        return self.loc + on_vectors(treadle.matmul, self._unbroadcasted_scale_tril, noise)

    def _squared_distance(self, offsets: Tensor) -> Tensor:
        return on_vectors(whitened, self._unbroadcasted_scale_tril, offsets).square().sum(-1)
