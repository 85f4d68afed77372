"""Directions for `compile`. It returns its argument, so there is nothing for them to change."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from treadle._functions import compile

__all__ = [
    "allow_in_graph",
    "assume_constant_result",
    "compile",
    "cudagraph_mark_step_begin",
    "disable",
    "is_compiling",
    "is_dynamo_compiling",
    "is_exporting",
    "reset",
]


def disable(fn: Callable[..., Any] | None = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """Returns `fn`, whose Python always runs as it is written."""
    return compile(fn)


def is_compiling() -> bool:
    return False


is_dynamo_compiling = is_exporting = is_compiling


def allow_in_graph(fn: Any) -> Any:
    return fn


assume_constant_result = allow_in_graph


def reset() -> None:
    pass


cudagraph_mark_step_begin = reset
