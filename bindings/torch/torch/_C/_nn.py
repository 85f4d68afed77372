from __future__ import annotations

from typing import Any

import treadle


def _parse_to(*args: Any, **kwargs: Any) -> tuple[Any, Any, bool, Any]:
    """The device, dtype, `non_blocking` and memory format that these arguments of `Tensor.to` name."""
    found = {"device": None, "dtype": None, "non_blocking": False, "memory_format": None}
    for argument in (*args, *([kwargs.pop("tensor")] if "tensor" in kwargs else ())):
        if isinstance(argument, treadle.Tensor):
            found.update(device=argument.device, dtype=argument.dtype)
        elif isinstance(argument, bool):
            found["non_blocking"] = argument
        elif argument is not None:
            found["dtype" if isinstance(argument, treadle.dtype) else "device"] = argument
    if unknown := kwargs.keys() - found.keys():
        raise TypeError(f"to: unexpected arguments {sorted(unknown)}")
    device, dtype, non_blocking, memory_format = (found | kwargs).values()
    return None if device is None else treadle.device(device), dtype, bool(non_blocking), memory_format
