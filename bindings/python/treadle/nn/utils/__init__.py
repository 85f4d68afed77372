"""Clipping of gradients, normalisation of weights, and padding of sequences."""

from __future__ import annotations

from collections.abc import Iterable

from treadle._C import Tensor, function, private
from treadle.nn.utils import rnn
from treadle.nn.utils.spectral_norm import remove_spectral_norm, spectral_norm
from treadle.nn.utils.weight_norm import remove_weight_norm, weight_norm

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "parameters_to_vector",
    "remove_spectral_norm",
    "remove_weight_norm",
    "rnn",
    "spectral_norm",
    "vector_to_parameters",
    "weight_norm",
]


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scales the gradients so that their norm, as one vector, is at most `max_norm`. Returns the norm from before."""
    return private.clip_grad_norm_(_listed(parameters), float(max_norm), float(norm_type), bool(error_if_nonfinite))


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None) -> None:
    """Clamps the gradients to [-clip_value, clip_value]."""
    private.clip_grad_value_(_listed(parameters), float(clip_value))


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """All their elements, one parameter after another."""
    return function.cat([parameter.reshape(-1) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Undoes `parameters_to_vector`: each parameter then shares its part of `vec`."""
    start = 0
    for parameter in parameters:
        parameter.data = vec.detach()[start : start + parameter.numel()].view_as(parameter)
        start += parameter.numel()


def _listed(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [parameters] if isinstance(parameters, Tensor) else list(parameters)
