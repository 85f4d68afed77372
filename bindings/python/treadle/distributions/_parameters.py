"""Turning what a distribution is given into tensors."""

import treadle
from treadle import Tensor


def broadcast(*values: Tensor | float) -> tuple[Tensor, ...]:
    """Tensors of one shape. Numbers get the dtype and device of the first tensor."""
    for value in values:
        if not isinstance(value, Tensor) and not (hasattr(value, "__float__") and getattr(value, "ndim", 0) == 0):
            raise ValueError(f"a distribution takes tensors and numbers, but got a {type(value).__name__}")
    like = next((value for value in values if isinstance(value, Tensor)), None)
    dtype = like.dtype if like is not None and like.is_floating_point() else treadle.get_default_dtype()
    device = None if like is None else like.device
    tensors = [v if isinstance(v, Tensor) else treadle.full((), float(v), dtype=dtype, device=device) for v in values]
    return tuple(treadle.broadcast_tensors(*tensors))


def one_of(owner: object, probs: Tensor | float | None, logits: Tensor | float | None) -> tuple[str, Tensor]:
    """The name and the value of whichever is given."""
    given = [(name, value) for name, value in (("probs", probs), ("logits", logits)) if value is not None]
    if len(given) != 1:
        raise ValueError(f"{type(owner).__name__}: give either `probs` or `logits`, but not both")
    name, value = given[0]
    return name, broadcast(value)[0]


def away_from_ends(probs: Tensor) -> Tensor:
    """`probs`, kept far enough from 0 and 1 for their logarithms and gradients to be finite."""
    epsilon = treadle.finfo(probs.dtype).eps
    return probs.clamp(epsilon, 1 - epsilon)
