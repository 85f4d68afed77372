"""Turning what a distribution is given into tensors, and one parameter into another."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import treadle
from treadle import Tensor

__all__ = ["broadcast_all", "clamp_probs", "lazy_property", "logits_to_probs", "probs_to_logits"]


def broadcast_all(*values: Tensor | float) -> tuple[Tensor, ...]:
    """Tensors of one shape. Numbers get the dtype and device of the first tensor."""
    for value in values:
        if not isinstance(value, Tensor) and not (hasattr(value, "__float__") and getattr(value, "ndim", 0) == 0):
            raise ValueError(f"a distribution takes tensors and numbers, but got a {type(value).__name__}")
    like = next((value for value in values if isinstance(value, Tensor)), None)
    dtype = like.dtype if like is not None and like.is_floating_point() else treadle.get_default_dtype()
    device = None if like is None else like.device
    tensors = [v if isinstance(v, Tensor) else treadle.full((), float(v), dtype=dtype, device=device) for v in values]
    return tuple(treadle.broadcast_tensors(*tensors))


class lazy_property(cached_property):
    """Computed at its first use, with gradients: it is kept, and so must not depend on the mode at that time."""

    def __init__(self, wrapped: Callable[[Any], Any]) -> None:
        super().__init__(treadle.enable_grad()(wrapped))


def clamp_probs(probs: Tensor) -> Tensor:
    """`probs`, kept far enough from 0 and 1 for their logarithms and gradients to be finite."""
    epsilon = treadle.finfo(probs.dtype).eps
    return probs.clamp(epsilon, 1 - epsilon)


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    probs = clamp_probs(probs)
    return probs.log() - (-probs).log1p() if is_binary else probs.log()


def _one_of(owner: object, **choices: Any) -> tuple[str, Tensor]:
    """The name and the value of whichever is given."""
    given = [(name, value) for name, value in choices.items() if value is not None]
    if len(given) != 1:
        names = " or ".join(f"`{name}`" for name in choices)
        raise ValueError(f"{type(owner).__name__}: give either {names}, but only one")
    name, value = given[0]
    return name, broadcast_all(value)[0]


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    """Sums over the last `dim` dimensions."""
    return value.flatten(-dim).sum(-1) if dim else value


def _standard_normal(shape: Any, dtype: Any, device: Any) -> Tensor:
    return treadle.randn(shape, dtype=dtype, device=device)


def _inside_unit_interval(x: Tensor) -> Tensor:
    """Moves 0 and 1 to the nearest numbers whose logarithm, and that of their complement, is finite."""
    limits = treadle.finfo(x.dtype)
    return x.clamp(limits.tiny, 1 - limits.eps)
