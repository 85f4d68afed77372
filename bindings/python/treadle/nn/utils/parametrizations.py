"""Parametrizations that keep a weight orthogonal, or normalised."""

from __future__ import annotations

from typing import Any, TypeVar

import treadle
from treadle import Tensor
from treadle.nn.modules.module import Module
from treadle.nn.utils.parametrize import register_parametrization
from treadle.nn.utils.spectral_norm import _output_dim, _PowerMethod
from treadle.nn.utils.weight_norm import _lengths

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]

_M = TypeVar("_M", bound=Module)


def _tensor_of(module: Module, name: str) -> Tensor:
    if not isinstance(weight := getattr(module, name, None), Tensor):
        raise ValueError(f"{type(module).__name__} has no parameter or buffer '{name}'")
    return weight


class _WeightNorm(Module):
    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return weight_v * (weight_g / _lengths(weight_v, self.dim))

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return _lengths(weight, self.dim), weight


def weight_norm(module: _M, name: str = "weight", dim: int | None = 0) -> _M:
    """Trains `name` as a length for each index of `dim`, and a direction. States of the older `weight_norm` load."""

    def rename_older_state(_module: Module, state_dict: dict[str, Any], prefix: str, *_rest: Any) -> None:
        for number, suffix in enumerate(("_g", "_v")):
            if (key := prefix + name + suffix) in state_dict:
                state_dict[f"{prefix}parametrizations.{name}.original{number}"] = state_dict.pop(key)

    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module.register_load_state_dict_pre_hook(rename_older_state)
    return module


class _SpectralNorm(Module):
    _FIRST_ITERATIONS = 15

    def __init__(self, weight: Tensor, n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12) -> None:
        super().__init__()
        self._method = _PowerMethod(n_power_iterations, eps, dim)
        if weight.dim() > 1:
            left, right = self._method.random_vectors(weight)
            self._method.refine(self._method.matrix(weight), left, right, self._FIRST_ITERATIONS)
            self.register_buffer("_u", left)
            self.register_buffer("_v", right)

    def forward(self, weight: Tensor) -> Tensor:
        method = self._method
        if weight.dim() == 1:
            return method.unit(weight)
        method.refine(method.matrix(weight), self._u, self._v, method.iterations if self.training else 0)
        return method.divided(weight, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: _M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> _M:
    """Divides `name` by its largest singular value, whose estimate each read in training refines."""
    norm = _SpectralNorm(_tensor_of(module, name), n_power_iterations, _output_dim(module, dim), eps)
    return register_parametrization(module, name, norm)


def _orthonormalised(tall: Tensor) -> Tensor:
    """The Q of the QR factorisation whose R has a positive diagonal, which leaves orthonormal columns as they are."""
    q, r = treadle.linalg.qr(tall)
    return treadle.where(r.diagonal(0, -2, -1).real.unsqueeze(-2) < 0, -q, q)


class _Orthogonal(Module):
    """Maps the lower triangle of a tall matrix to orthonormal columns. A wide matrix is taken as its transpose."""

    def __init__(self, weight: Tensor, orthogonal_map: str, use_trivialization: bool) -> None:
        super().__init__()
        self.shape = weight.shape
        self.orthogonal_map = orthogonal_map
        if use_trivialization:
            self.register_buffer("base", None)

    def _turned(self, matrix: Tensor) -> Tensor:
        return matrix.mT if self.shape[-2] < self.shape[-1] else matrix

    def forward(self, X: Tensor) -> Tensor:
        tall = self._turned(X)
        rows, columns = tall.shape[-2:]
        if self.orthogonal_map == "householder":
            reflectors = tall.tril(-1)
            q = treadle.linalg.householder_product(reflectors, 2 / (1 + reflectors.square().sum(-2)))
            # The diagonal holds the signs of the columns, and is not trained.
            q = q * tall.detach().diagonal(0, -2, -1).trunc().unsqueeze(-2)
        else:
            lower = treadle.nn.functional.pad(tall.tril(), (0, rows - columns))
            skew = lower - lower.mH
            if self.orthogonal_map == "matrix_exp":
                q = treadle.linalg.matrix_exp(skew)[..., :columns]
            else:
                identity = treadle.eye(rows, dtype=X.dtype, device=X.device)
                q = treadle.linalg.solve(identity - skew / 2, identity + skew / 2)[..., :columns]
        return self._turned(self.base @ q if hasattr(self, "base") else q)

    @treadle.no_grad()
    def right_inverse(self, Q: Tensor) -> Tensor:
        """A matrix that is not orthogonal is made so."""
        if Q.shape != self.shape:
            raise ValueError(f"orthogonal: expected the shape {list(self.shape)}, not {list(Q.shape)}")
        tall = self._turned(Q)
        if hasattr(self, "base"):
            rest = tall.new_empty(*tall.shape[:-1], tall.shape[-2] - tall.shape[-1]).normal_()
            self.base = _orthonormalised(treadle.cat([tall, rest], -1))
            # Each of the maps takes this to the first columns of the identity.
            start = treadle.zeros_like(Q)
            start.diagonal(0, -2, -1).fill_(-1)
            return start
        if self.orthogonal_map != "householder":
            raise NotImplementedError(
                f"orthogonal: cannot assign through {self.orthogonal_map} without a trivialization"
            )
        reflectors, factors = treadle.geqrf(tall)
        signs = reflectors.diagonal(0, -2, -1)
        # Where LAPACK needs no reflection, `forward` makes one all the same.
        signs.copy_(treadle.where(factors == 0, -signs.sign(), signs.sign()))
        return self._turned(reflectors)


def orthogonal(
    module: _M, name: str = "weight", orthogonal_map: str | None = None, *, use_trivialization: bool = True
) -> _M:
    """Keeps the rows or the columns of `name`, whichever are fewer, orthonormal.

    `orthogonal_map` is "matrix_exp", the default for a square or complex matrix, "cayley" or "householder". With
    `use_trivialization`, its result is multiplied by a fixed orthogonal matrix, and so starts at the identity.
    """
    weight = _tensor_of(module, name)
    if weight.dim() < 2:
        raise ValueError(f"orthogonal: '{name}' must be a matrix or a batch of them, not {list(weight.shape)}")
    if orthogonal_map is None:
        orthogonal_map = "matrix_exp" if weight.shape[-2] == weight.shape[-1] or weight.is_complex() else "householder"
    if orthogonal_map not in ("matrix_exp", "cayley", "householder"):
        raise ValueError(f"orthogonal: the map is 'matrix_exp', 'cayley' or 'householder', not {orthogonal_map!r}")
    if orthogonal_map == "householder" and weight.is_complex():
        raise ValueError("orthogonal: the map 'householder' takes no complex matrix")
    return register_parametrization(module, name, _Orthogonal(weight, orthogonal_map, use_trivialization), unsafe=True)
