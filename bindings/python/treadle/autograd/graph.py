"""Hooks on what derivatives save, and on several gradients at once."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from treadle import _C
from treadle._C import Tensor
from treadle._handle import RemovableHandle

__all__ = ["register_multi_grad_hook", "save_on_cpu", "saved_tensors_hooks"]


class saved_tensors_hooks:
    """In its scope, a derivative keeps `pack_hook(tensor)`, and later has `unpack_hook` turn that into the tensor."""

    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook

    def _pack(self, x: Tensor) -> Callable[[], Tensor]:
        # The hook may keep the tensor itself, which then must not follow later writes.
        return functools.partial(self.unpack_hook, self.pack_hook(_C.snapshot(x)))

    def __enter__(self) -> None:
        _C.push_saved_hooks(self._pack)

    def __exit__(self, *_exception: object) -> None:
        _C.pop_saved_hooks()


class save_on_cpu(saved_tensors_hooks):
    """Keeps what derivatives save in the host's memory. Copies go through pinned memory anyway."""

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        super().__init__(lambda x: (x.cpu(), x.device), lambda packed: packed[0].to(packed[1]))


class _Arrivals:
    """The gradients of one pass. That pass alone keeps it alive."""

    def __init__(self, count: int, report: Callable[[Any], Any] | None) -> None:
        self.gradients: list[Tensor | None] = [None] * count
        self._report = report

    def __call__(self) -> None:
        report, self._report = self._report, None
        if report:
            report(self.gradients)


def register_multi_grad_hook(
    tensors: Sequence[Tensor], fn: Callable[[Any], Any], *, mode: str = "all"
) -> RemovableHandle:
    """Calls `fn` once in a pass: with "all" the gradients, None for one that does not come, or with "any" the first."""
    if mode not in ("all", "any"):
        raise ValueError(f"register_multi_grad_hook: `mode` must be 'all' or 'any', not {mode!r}")
    count = len(tensors)
    running: Callable[[], _Arrivals | None] = type(None)

    def arrive(position: int, gradient: Tensor) -> None:
        nonlocal running
        arrivals = running()
        if arrivals is None:
            arrivals = _Arrivals(count, fn if mode == "all" else None)
            running = weakref.ref(arrivals)
            _C.after_walk(arrivals)
            if mode == "any":
                fn(gradient)
        arrivals.gradients[position] = gradient
        if all(each is not None for each in arrivals.gradients):
            arrivals()

    handles = [x.register_hook(functools.partial(arrive, i)) for i, x in enumerate(tensors) if x.requires_grad]

    def remove() -> None:
        for handle in handles:
            handle.remove()

    return RemovableHandle(remove)
