"""Pillow, which need not be installed."""

from __future__ import annotations

import functools
import importlib
from typing import Any


@functools.cache
def _pillow() -> Any:
    try:
        return importlib.import_module("PIL.Image")
    except ImportError:
        return None


def as_image(array: Any) -> Any:
    """Pillow's image of an array, or the array where Pillow is not installed."""
    return _pillow().fromarray(array) if _pillow() else array
