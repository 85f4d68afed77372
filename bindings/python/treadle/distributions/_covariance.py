"""What the distributions with a covariance matrix share."""

import math
from collections.abc import Sequence
from typing import Any

import treadle
from treadle import Tensor
from treadle.distributions import constraints
from treadle.distributions.distribution import Distribution
from treadle.distributions.utils import _one_of, _standard_normal, lazy_property


def half_log_det(factor: Tensor) -> Tensor:
    """Of the matrix whose Cholesky factor is given."""
    return factor.diagonal(0, -2, -1).log().sum(-1)


def whitened(factor: Tensor, columns: Tensor) -> Tensor:
    return treadle.linalg.solve_triangular(factor, columns, upper=False)


def on_vectors(operation: Any, matrices: Tensor, vectors: Tensor) -> Tensor:
    """`operation(matrices, columns)`. Vectors that share a matrix become columns, so that it is not repeated."""
    shape = treadle.broadcast_shapes(matrices.shape[:-2], vectors.shape[:-1])
    sizes = (1,) * (len(shape) + 2 - matrices.dim()) + tuple(matrices.shape[:-2])
    shared = [dim for dim, size in enumerate(sizes) if size == 1]
    last = list(range(-len(shared), 0))
    moved = vectors.expand(*shape, -1).movedim(shared, last) if shared else vectors.expand(*shape, -1)
    own = [size for size in sizes if size != 1]
    counts = [shape[dim] for dim in shared]
    columns = moved.reshape(*own, vectors.shape[-1], math.prod(counts))
    results = operation(matrices.reshape(*own, *matrices.shape[-2:]), columns)
    results = results.reshape(*results.shape[:-1], *counts)
    return results.movedim(last, shared) if shared else results


class WithCovariance(Distribution):
    """A distribution with a positive definite matrix, which is given as itself, its inverse or its Cholesky factor."""

    arg_constraints = {
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    _unbroadcasted_scale_tril: Any

    def _take_matrix(
        self, batch_shape: Sequence[int], validate_args: bool | None, **choices: Tensor | None
    ) -> treadle.Size:
        """Checks and factorises the matrix before it is broadcast. Returns the shape of the whole batch."""
        name, matrix = _one_of(self, **choices)
        if matrix.dim() < 2:
            raise ValueError(f"{type(self).__name__}: `{name}` must be a matrix, not {list(matrix.shape)}")
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            self._require_within(name, matrix, WithCovariance.arg_constraints[name])
        if name == "precision_matrix":
            # The factor of the reversed matrix, reversed again, is an upper one.
            upper = treadle.linalg.cholesky(matrix.flip(-2, -1)).flip(-2, -1)
            self._unbroadcasted_scale_tril = self._inverse_of(upper.mT)
        else:
            self._unbroadcasted_scale_tril = matrix if name == "scale_tril" else treadle.linalg.cholesky(matrix)
        shape = treadle.broadcast_shapes(batch_shape, matrix.shape[:-2])
        setattr(self, name, matrix.expand(*shape, -1, -1))
        return shape

    @staticmethod
    def _inverse_of(factor: Tensor) -> Tensor:
        return whitened(factor, treadle.eye(factor.shape[-1], dtype=factor.dtype, device=factor.device))

    @lazy_property
    def scale_tril(self) -> Tensor:
        return self._unbroadcasted_scale_tril.expand(*self.batch_shape, -1, -1)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        factor = self._unbroadcasted_scale_tril
        return (factor @ factor.mT).expand(*self.batch_shape, -1, -1)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        inverse = self._inverse_of(self._unbroadcasted_scale_tril)
        return (inverse.mT @ inverse).expand(*self.batch_shape, -1, -1)


class Gaussian(WithCovariance):
    """A normal distribution of vectors. A subclass has `_half_log_det` of its covariance, and `_squared_distance`."""

    support = constraints.real_vector
    has_rsample = True
    loc: Tensor
    _half_log_det: Any
    _squared_distance: Any

    def _take_loc(self, loc: Tensor, batch_shape: Sequence[int], size: int) -> None:
        if loc.shape[-1:] != (size,):
            raise ValueError(f"{type(self).__name__}: `loc` must be vectors of {size}, not {list(loc.shape)}")
        self._batch_shape, self._event_shape = treadle.Size(batch_shape), treadle.Size([size])
        self.loc = loc.expand(*batch_shape, -1)
        if self._validate_args:
            self._require_within("loc", loc, constraints.real_vector)

    def _noise(self, sample_shape: Sequence[int], size: int) -> Tensor:
        return _standard_normal((*sample_shape, *self.batch_shape, size), self.loc.dtype, self.loc.device)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    def log_prob(self, value: Tensor) -> Tensor:
        distance = self._squared_distance(self._checked(value) - self.loc)
        return -(distance + self.event_shape[0] * math.log(math.tau)) / 2 - self._half_log_det

    def entropy(self) -> Tensor:
        return (self.event_shape[0] * (1 + math.log(math.tau)) / 2 + self._half_log_det).expand(self.batch_shape)
