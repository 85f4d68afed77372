from collections.abc import Sequence

import treadle
from treadle import Tensor
from treadle.distributions import constraints
from treadle.distributions._covariance import Gaussian, half_log_det, on_vectors, whitened
from treadle.distributions.utils import lazy_property

__all__ = ["LowRankMultivariateNormal"]


class LowRankMultivariateNormal(Gaussian):
    """Normal vectors with the covariance `cov_factor @ cov_factor.mT + diag(cov_diag)`.

    Densities take time in proportion to the length of the vectors, by Woodbury's identity.
    """

    arg_constraints = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }

    def __init__(self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None) -> None:
        if cov_factor.dim() < 2 or not loc.shape[-1:] == cov_factor.shape[-2:-1] == cov_diag.shape[-1:]:
            raise ValueError(
                "LowRankMultivariateNormal: the parameters must be [..., n], [..., n, rank] and [..., n], "
                f"not {list(loc.shape)}, {list(cov_factor.shape)} and {list(cov_diag.shape)}"
            )
        batch = treadle.broadcast_shapes(loc.shape[:-1], cov_factor.shape[:-2], cov_diag.shape[:-1])
        self.loc, self.cov_diag = loc.expand(*batch, -1), cov_diag.expand(*batch, -1)
        self.cov_factor = cov_factor.expand(*batch, -1, -1)
        super().__init__(batch, loc.shape[-1:], validate_args)
        self._factor, self._deviations = cov_factor, cov_diag.sqrt()
        self._scaled_factor = cov_factor / self._deviations.unsqueeze(-1)
        self._capacitance_tril = self._factor_of_identity_plus(self._scaled_factor.mT @ self._scaled_factor)

    @staticmethod
    def _factor_of_identity_plus(matrix: Tensor) -> Tensor:
        return treadle.linalg.cholesky(matrix + treadle.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device))

    @lazy_property
    def _unbroadcasted_scale_tril(self) -> Tensor:
        return self._deviations.unsqueeze(-1) * self._factor_of_identity_plus(
            self._scaled_factor @ self._scaled_factor.mT
        )

    @property
    def variance(self) -> Tensor:
        return self._factor.square().sum(-1) + self.cov_diag

    @property
    def _half_log_det(self) -> Tensor:
        return half_log_det(self._capacitance_tril) + self._deviations.log().sum(-1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shared = on_vectors(treadle.matmul, self._factor, self._noise(sample_shape, self._factor.shape[-1]))
        return self.loc + shared + self._deviations * self._noise(sample_shape, self.event_shape[0])

    def _squared_distance(self, offsets: Tensor) -> Tensor:
        scaled = offsets / self._deviations
        explained = on_vectors(treadle.matmul, whitened(self._capacitance_tril, self._scaled_factor.mT), scaled)
        return scaled.square().sum(-1) - explained.square().sum(-1)
