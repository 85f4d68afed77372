"""Counts the multiplications and additions of a forward pass: those of products, convolutions and attention."""

from __future__ import annotations

import collections
import math
import threading
from collections.abc import Callable
from typing import Any

from treadle import Tensor
from treadle.nn.modules import module as _module
from treadle.overrides import TorchFunctionMode

__all__ = ["FlopCounterMode"]

_Count = Callable[[list[Any], Any], int]


def _product(left: int) -> _Count:
    return lambda tensors, result: 2 * result.numel() * tensors[left].shape[-1]


def _convolution(tensors: list[Tensor], result: Tensor) -> int:
    return 2 * result.numel() * math.prod(tensors[1].shape[1:])


def _transposed_convolution(tensors: list[Tensor], result: Tensor) -> int:
    return _convolution(tensors, tensors[0])


def _attention(tensors: list[Tensor], result: Tensor) -> int:
    query, key, value = tensors[:3]
    return 2 * math.prod(result.shape[:-1]) * key.shape[-2] * (query.shape[-1] + value.shape[-1])


_COUNTS: dict[str, _Count] = {
    **dict.fromkeys(("linear", "matmul", "__matmul__", "mm", "bmm"), _product(0)),
    **dict.fromkeys(("addmm", "baddbmm"), _product(1)),
    **dict.fromkeys(("conv1d", "conv2d", "conv3d"), _convolution),
    **dict.fromkeys(("conv_transpose1d", "conv_transpose2d", "conv_transpose3d"), _transposed_convolution),
    "scaled_dot_product_attention": _attention,
}


class FlopCounterMode(TorchFunctionMode):
    """Counts within a `with` block, in all and for each module, and then prints the counts if `display`."""

    def __init__(self, mods: Any = None, depth: int = 2, display: bool = True) -> None:
        super().__init__()
        self.depth, self.display = depth, display
        self.flop_counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        self._names: dict[int, str] = {}
        self._running = ["Global"]

    def __enter__(self) -> FlopCounterMode:
        if threading.get_ident() in _module._tracers:
            raise NotImplementedError("FlopCounterMode cannot count within a trace or another counter")
        self.flop_counts.clear()
        self._names.clear()
        _module._tracers[threading.get_ident()] = self._call_module
        return super().__enter__()

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)
        del _module._tracers[threading.get_ident()]
        if self.display:
            print(self.get_table())

    def _call_module(self, module: _module.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if id(module) not in self._names:
            named = module.named_modules(prefix=type(module).__name__)
            self._names = {id(each): name for name, each in named} | self._names
        self._running.append(self._names[id(module)])
        try:
            return module._call_with_hooks(args, kwargs)
        finally:
            self._running.pop()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__ in ("backward", "grad"):
            raise NotImplementedError("FlopCounterMode counts no backward pass")
        result = func(*args, **(kwargs or {}))
        if count := _COUNTS.get(func.__name__):
            tensors = [each for each in (*args, *(kwargs or {}).values()) if isinstance(each, Tensor)]
            for name in set(self._running):
                self.flop_counts[name][func.__name__] += count(tensors, result)
        return result

    def get_total_flops(self) -> int:
        return sum(self.flop_counts.get("Global", {}).values())

    def get_flop_counts(self) -> dict[str, dict[str, int]]:
        """By the module's dotted name, or "Global", and then by the op's."""
        return {name: dict(counts) for name, counts in self.flop_counts.items()}

    def get_table(self, depth: int | None = None) -> str:
        deepest = self.depth if depth is None else depth
        shown = sorted(name for name in self.flop_counts if name.count(".") < (deepest or math.inf))
        return "\n".join(f"{name:<40}{sum(self.flop_counts[name].values()):>20,}" for name in shown)
