"""PyTorch's control flow as functions. The condition is read, so they do what `if` and `while` do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any


def cond(pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], operands: Sequence[Any] = ()) -> Any:
    """`true_fn(*operands)` if `pred` holds, and otherwise `false_fn(*operands)`."""
    return true_fn(*operands) if pred else false_fn(*operands)


def while_loop(cond_fn: Callable[..., Any], body_fn: Callable[..., Any], carried_inputs: Sequence[Any]) -> Any:
    """Replaces `carried_inputs` with what `body_fn` returns for them, for as long as `cond_fn` holds for them."""
    carried = tuple(carried_inputs)
    while cond_fn(*carried):
        results = body_fn(*carried)
        results = tuple(results) if isinstance(results, tuple | list) else (results,)
        if len(results) != len(carried):
            raise RuntimeError(f"while_loop: the body returned {len(results)} values for {len(carried)} inputs")
        carried = results
    return carried
