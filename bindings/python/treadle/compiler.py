"""Directions for `compile`. It returns its argument, so there is nothing for them to change."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from treadle._functions import compile

__all__ = ["compile", "disable", "is_compiling"]


def disable(fn: Callable[..., Any] | None = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """Returns `fn`, whose Python always runs as it is written."""
    return compile(fn)


def is_compiling() -> bool:
    return False
