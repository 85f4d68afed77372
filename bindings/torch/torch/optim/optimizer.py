"""What optimizers that were derived from PyTorch's use of its private helpers."""

import functools as _functools
from collections.abc import Callable as _Callable
from typing import Any as _Any

import treadle as _treadle


def _default_to_fused_or_foreach(params: _Any, differentiable: bool, use_fused: bool = False) -> tuple[bool, bool]:
    """Neither: Treadle fuses the plain loop."""
    return False, False


def _get_capturable_supported_devices(supports_xla: bool = True) -> list[str]:
    return ["cuda", "xla"] if supports_xla else ["cuda"]


def _use_grad_for_differentiable(step: _Callable[..., _Any]) -> _Callable[..., _Any]:
    @_functools.wraps(step)
    def in_its_mode(optimizer: _Any, *args: _Any, **kwargs: _Any) -> _Any:
        with _treadle.set_grad_enabled(optimizer.defaults["differentiable"]):
            return step(optimizer, *args, **kwargs)

    return in_its_mode
