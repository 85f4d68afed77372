"""The top-level functions that are no ops."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

from treadle import _C
from treadle._C import Generator, Tensor, default_generator


def is_tensor(obj: object) -> bool:
    return isinstance(obj, Tensor)


def as_tensor(data: Any, dtype: _C.dtype | None = None, device: Any = None) -> Tensor:
    """A tensor of `data` that shares its memory, and keeps its autograd history, where it can."""
    if isinstance(data, Tensor):
        return data.to(device, dtype)
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(data, numpy.ndarray) and _can_share(data):
        return _C.from_numpy(data).to(_C.default_device() if device is None else device, dtype)
    return _C.tensor(data, dtype=dtype, device=device)


def _can_share(array: Any) -> bool:
    has_whole_steps = all(step >= 0 and step % array.itemsize == 0 for step in array.strides)
    return array.dtype.isnative and array.flags.aligned and has_whole_steps


def tensordot(
    a: Tensor, b: Tensor, dims: int | Sequence[Sequence[int]] | Tensor = 2, out: Tensor | None = None
) -> Tensor:
    """Contracts the last `dims` dimensions of `a` with the first of `b`, or those in the pair of lists `dims`."""
    chosen = (dims.item() if dims.numel() == 1 else dims.tolist()) if isinstance(dims, Tensor) else dims
    result = _C.private.tensordot(a, b, *chosen) if isinstance(chosen, Sequence) else _C.private.tensordot(a, b, chosen)
    return result if out is None else _C.function.clone(result, out=out)


def compile(model: Callable[..., Any] | None = None, **_options: Any) -> Any:
    """Returns `model`: everything is compiled already."""
    return compile if model is None else model


def manual_seed(seed: int) -> Generator:
    """Restarts the one random stream that every device draws from."""
    return default_generator.manual_seed(seed)


def seed() -> int:
    """Restarts the random stream from a seed of the system's, which is returned."""
    return default_generator.seed()


def initial_seed() -> int:
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    default_generator.set_state(new_state)


def broadcast_shapes(*shapes: int | Sequence[int]) -> _C.Size:
    """The shape that tensors of these shapes would broadcast to."""
    tensors = [_C.function.empty(shape, device="meta") for shape in shapes or [()]]
    return _C.function.broadcast_tensors(*tensors)[0].shape
