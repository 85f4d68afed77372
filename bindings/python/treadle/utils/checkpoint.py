"""Computing a function again in the backward pass, in place of keeping what its derivatives need."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from treadle import _C, _tree
from treadle._C import Tensor
from treadle._grad_mode import enable_grad

__all__ = [
    "CheckpointError",
    "checkpoint",
    "checkpoint_sequential",
    "get_device_states",
    "noop_context_fn",
    "set_device_states",
]

_AUTOCAST_DEVICES = ("cpu", "cuda", "xla", "remote")


class CheckpointError(RuntimeError):
    """A function did not do the same when it was called again."""


class _Settings:
    """What decides the results of ops beside their arguments."""

    def __init__(self, with_random_state: bool) -> None:
        self._random_state = _C.default_generator.get_state() if with_random_state else None
        self._autocast = [_C.autocast_dtype(device) for device in _AUTOCAST_DEVICES]

    def _apply(self) -> None:
        if self._random_state is not None:
            _C.default_generator.set_state(self._random_state)
        for device, dtype in zip(_AUTOCAST_DEVICES, self._autocast):
            _C.set_autocast_dtype(device, dtype)

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        present = _Settings(self._random_state is not None)
        self._apply()
        try:
            yield
        finally:
            present._apply()


@contextlib.contextmanager
def _saving_with(pack: Callable[[Tensor], Callable[[], Tensor]]) -> Iterator[None]:
    _C.push_saved_hooks(pack)
    try:
        yield
    finally:
        _C.pop_saved_hooks()


class _Slot:
    """Stands for one saved tensor, which it holds from the recomputation until it is used."""

    def __init__(self, recompute: Callable[[], None]) -> None:
        self._recompute = recompute
        self.tensor: Any = None

    def __call__(self) -> Tensor:
        if self.tensor is None:
            self._recompute()
        tensor, self.tensor = self.tensor, None
        return tensor


class _Region:
    """One call of a checkpointed function. Its derivatives keep it alive."""

    def __init__(self, function: Any, args: Any, kwargs: Any, settings: _Settings, context: Any) -> None:
        self._function, self._args, self._kwargs = function, args, kwargs
        self._settings, self._context = settings, context
        self._versions = self._input_versions()
        self._slots: list[weakref.ref[_Slot]] = []
        self._types: list[Any] = []

    def _input_versions(self) -> list[int]:
        return [x._version for x in _tree.tree_leaves((self._args, self._kwargs)) if isinstance(x, Tensor)]

    def pack(self, x: Tensor) -> _Slot:
        slot = _Slot(self._recompute)
        self._slots.append(weakref.ref(slot))
        self._types.append((x.shape, x.dtype, x.device))
        return slot

    def _recompute(self) -> None:
        if self._input_versions() != self._versions:
            raise CheckpointError("checkpoint: an argument has been modified by an inplace operation; pass a clone")
        saved: list[Tensor] = []

        def keep(x: Tensor) -> Callable[[], Tensor]:
            kept = _C.snapshot(x)
            saved.append(kept)
            return lambda: kept

        with self._settings.restored(), enable_grad(), _saving_with(keep), self._context:
            self._function(*self._args, **self._kwargs)
        if [(x.shape, x.dtype, x.device) for x in saved[: len(self._types)]] != self._types:
            raise CheckpointError(
                "checkpoint: the function ran other ops, or on other shapes, when it was called again"
            )
        for reference, x in zip(self._slots, saved):
            if slot := reference():
                slot.tensor = x


def noop_context_fn() -> tuple[Any, Any]:
    return contextlib.nullcontext(), contextlib.nullcontext()


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    context_fn: Callable[[], tuple[Any, Any]] = noop_context_fn,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, of which only the arguments are kept for the backward pass.

    The second call has the same random numbers and autocast. `context_fn` gives a scope for each of the two calls.
    There is one method, which gives every gradient, always compares the calls, and skips work that nothing needs;
    so `use_reentrant`, `determinism_check`, `debug` and `early_stop` change nothing.
    """
    first_context, second_context = context_fn()
    with first_context:
        if not _C.is_grad_enabled() or _C.is_tracing() or _C.count_forward_levels(0):
            return function(*args, **kwargs)
        with _saving_with(_Region(function, args, kwargs, _Settings(preserve_rng_state), second_context).pack):
            return function(*args, **kwargs)


def checkpoint_sequential(
    functions: Sequence[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    **kwargs: Any,
) -> Any:
    """Applies `functions` in turn, with a checkpoint around each of `segments` runs of them but the last."""
    steps = list(functions)
    if not 0 < segments <= len(steps):
        raise ValueError(f"checkpoint_sequential: {len(steps)} functions cannot make {segments} segments")

    def run(x: Any, segment: list[Callable[[Any], Any]]) -> Any:
        for step in segment:
            x = step(x)
        return x

    length = len(steps) // segments
    last = length * (segments - 1)
    for start in range(0, last, length):
        input = checkpoint(run, input, steps[start : start + length], **kwargs)
    return run(input, steps[last:])


def get_device_states(*args: Any) -> tuple[list[int], list[Tensor]]:
    """The indices of the accelerators that hold tensors in `args`, and the random state of each."""
    devices = {x.device for x in _tree.tree_leaves(args) if isinstance(x, Tensor) and not (x.is_cpu or x.is_meta)}
    return sorted(device.index for device in devices), [_C.default_generator.get_state() for _ in devices]


def set_device_states(devices: Sequence[int], states: Sequence[Tensor], *, device_type: str | None = None) -> None:
    for _device, state in zip(devices, states):
        _C.default_generator.set_state(state)
