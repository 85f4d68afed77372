"""Clipping of gradients, weights that are computed or pruned, and padding of sequences."""

from __future__ import annotations

from collections.abc import Iterable

from treadle._C import Tensor, function
from treadle.nn.utils import parametrizations, parametrize, prune, rnn
from treadle.nn.utils.clip_grad import _clip_grads_with_norm_ as clip_grads_with_norm_
from treadle.nn.utils.clip_grad import _get_total_norm as get_total_norm
from treadle.nn.utils.clip_grad import (
    clip_grad_norm_,
    clip_grad_value_,
)
from treadle.nn.utils.fusion import fuse_conv_bn_eval, fuse_conv_bn_weights, fuse_linear_bn_eval, fuse_linear_bn_weights
from treadle.nn.utils.init import skip_init
from treadle.nn.utils.spectral_norm import remove_spectral_norm, spectral_norm
from treadle.nn.utils.weight_norm import remove_weight_norm, weight_norm

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "clip_grads_with_norm_",
    "fuse_conv_bn_eval",
    "fuse_conv_bn_weights",
    "fuse_linear_bn_eval",
    "fuse_linear_bn_weights",
    "get_total_norm",
    "parameters_to_vector",
    "parametrizations",
    "parametrize",
    "prune",
    "remove_spectral_norm",
    "remove_weight_norm",
    "rnn",
    "skip_init",
    "spectral_norm",
    "vector_to_parameters",
    "weight_norm",
]


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """All their elements, one parameter after another."""
    return function.cat([parameter.reshape(-1) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Undoes `parameters_to_vector`: each parameter then shares its part of `vec`."""
    start = 0
    for parameter in parameters:
        parameter.data = vec.detach()[start : start + parameter.numel()].view_as(parameter)
        start += parameter.numel()
