"""What the layers share."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import treadle
from treadle.nn import init
from treadle.nn.parameter import Parameter, UninitializedParameter

__all__: list[str] = []

#: One size for all dimensions, or one for each.
_Sizes = int | Iterable[int]


def _repeated(value: Any, count: int) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Iterable) else (value,) * count


def _single(value: Any) -> tuple[Any, ...]:
    return _repeated(value, 1)


def _pair(value: Any) -> tuple[Any, ...]:
    return _repeated(value, 2)


def _triple(value: Any) -> tuple[Any, ...]:
    """Private in PyTorch too, like the two above, but hand-written layers call them."""
    return _repeated(value, 3)


def _quadruple(value: Any) -> tuple[Any, ...]:
    return _repeated(value, 4)


def _new_parameter(shape: Iterable[int], device: Any, dtype: Any, wanted: bool = True) -> Any:
    """A parameter that is still to be initialised, or None if it is not `wanted`."""
    return Parameter(treadle.empty(tuple(shape), device=device, dtype=dtype)) if wanted else None


def _lazy_parameter(device: Any, dtype: Any, wanted: bool = True) -> Any:
    return UninitializedParameter(device=device, dtype=dtype) if wanted else None


def _reset_uniformly(fan_in: int, *parameters: Parameter | None) -> None:
    """Through `init`, whose functions libraries replace to skip the work."""
    bound = 1 / math.sqrt(fan_in) if fan_in > 0 else 0
    for parameter in parameters:
        if parameter is not None:
            init.uniform_(parameter, -bound, bound)


def _settings(module: Any, *names: str, **unless: Any) -> str:
    """`name=value` for each of `names`, and for each attribute in `unless` that differs from its value there."""
    changed = (name for name, default in unless.items() if getattr(module, name) != default)
    return ", ".join(f"{name}={getattr(module, name)}" for name in (*names, *changed))


def _listed(*parts: Any) -> str:
    return ", ".join(filter(None, map(str, parts)))
