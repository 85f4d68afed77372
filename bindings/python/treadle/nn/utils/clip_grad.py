"""Limits on the size of gradients. `foreach` is a hint on speed, and is ignored."""

from __future__ import annotations

from collections.abc import Iterable

from treadle._C import Tensor, private

__all__ = ["clip_grad_norm_", "clip_grad_value_"]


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


def _get_total_norm(
    tensors: Tensor | Iterable[Tensor],
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of all their elements as one vector, outside the graph."""
    return private.get_total_norm(_listed(tensors), float(norm_type), bool(error_if_nonfinite))


def _clip_grads_with_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """As `clip_grad_norm_`, for gradients whose norm is known."""
    private.clip_grads_with_norm_(_listed(parameters), float(max_norm), total_norm)


def _listed(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [parameters] if isinstance(parameters, Tensor) else list(parameters)
