"""Modules whose parameters get no first values."""

from __future__ import annotations

import inspect
from typing import Any, TypeVar

from treadle.nn.modules.module import Module

__all__ = ["skip_init"]

_M = TypeVar("_M", bound=Module)


def skip_init(module_cls: type[_M], *args: Any, **kwargs: Any) -> _M:
    """Builds the module on the meta device, and then gives it memory. Its constructor must take a `device`."""
    if not issubclass(module_cls, Module) or "device" not in inspect.signature(module_cls).parameters:
        raise RuntimeError(f"skip_init: {module_cls.__name__} must be a Module that takes a `device`")
    device = kwargs.pop("device", "cpu")
    return module_cls(*args, **kwargs, device="meta").to_empty(device=device)  # type: ignore[call-arg]
