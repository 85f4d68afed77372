"""Functions that watch or change a module's calls."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import treadle
from treadle import Tensor
from treadle._handle import RemovableHandle


class Hook(NamedTuple):
    function: Callable[..., Any]
    with_kwargs: bool = False
    always_call: bool = False


def remove_hook(hooks: list[Hook], hook: Hook) -> None:
    hooks[:] = [other for other in hooks if other is not hook]


def add_hook(hooks: list[Hook], hook: Hook, prepend: bool) -> RemovableHandle:
    hooks.insert(0 if prepend else len(hooks), hook)
    return RemovableHandle(functools.partial(remove_hook, hooks, hook))


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


class Hooks:
    """All the hooks of one module. A hook may add or remove hooks while it runs."""

    def __init__(self) -> None:
        self.before: list[Hook] = []
        self.after: list[Hook] = []
        self.backward: list[Hook] = []

    def call(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        waiting = list(self.after)
        output = None

        def notify(hook: Hook) -> Any:
            return hook.function(module, args, *((kwargs,) if hook.with_kwargs else ()), output)

        try:
            for hook in list(self.before):
                if hook.with_kwargs:
                    args, kwargs = hook.function(module, args, kwargs) or (args, kwargs)
                elif (changed := hook.function(module, args)) is not None:
                    args = _as_tuple(changed)
            watches = self.backward and treadle.is_grad_enabled() and not treadle._C.is_tracing()
            watcher = _GradientWatcher(module, self.backward) if watches else None
            if watcher:
                args = watcher.watch_inputs(args)
            output = module.forward(*args, **kwargs)
            while waiting:
                if (changed := notify(waiting.pop(0))) is not None:
                    output = changed
            return watcher.watch_output(output) if watcher else output
        except Exception:
            for hook in waiting:
                if hook.always_call:
                    notify(hook)
            raise


Gradients = tuple[Tensor | None, ...]


def _tap(values: tuple[Any, ...], observe: Callable[[Gradients], Gradients]) -> tuple[Any, ...] | None:
    """`values`, whose gradients pass through `observe` together; None if none of them has a gradient."""
    places = [i for i, value in enumerate(values) if isinstance(value, Tensor) and value.requires_grad]
    if not places:
        return None
    count = len(values)

    class BackwardHook(treadle.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *tensors: Tensor) -> tuple[Tensor, ...]:
            ctx.set_materialize_grads(False)
            return tuple(tensor.clone() for tensor in tensors)

        @staticmethod
        def backward(ctx: Any, *gradients: Tensor) -> Gradients:
            by_place = dict(zip(places, gradients))
            observed = observe(tuple(by_place.get(i) for i in range(count)))
            return tuple(observed[i] for i in places)

    tapped = dict(zip(places, BackwardHook.apply(*(values[i] for i in places))))
    return tuple(tapped.get(i, value) for i, value in enumerate(values))


class _GradientWatcher:
    """Runs the backward hooks of one call, once the gradients of its outputs and its inputs are known."""

    def __init__(self, module: Any, hooks: list[Hook]) -> None:
        self._module = module
        self._hooks = list(hooks)
        self._of_outputs: Gradients = ()
        # Set if no input has a gradient to wait for.
        self._of_inputs: Gradients | None = None

    def watch_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        tapped = _tap(args, self._run_hooks)
        if tapped is None:
            self._of_inputs = (None,) * len(args)
        return tapped or args

    def watch_output(self, output: Any) -> Any:
        tapped = _tap(_as_tuple(output), self._note_outputs)
        if tapped is None:
            return output
        if not isinstance(output, tuple):
            return tapped[0]
        return type(output)(*tapped) if hasattr(output, "_fields") else tapped

    def _note_outputs(self, gradients: Gradients) -> Gradients:
        self._of_outputs = gradients
        if self._of_inputs is not None:
            self._run_hooks(self._of_inputs)
        return gradients

    def _run_hooks(self, gradients: Gradients) -> Gradients:
        for hook in self._hooks:
            changed = hook.function(self._module, gradients, self._of_outputs)
            if changed is None:
                continue
            if len(changed) != len(gradients):
                raise RuntimeError(f"a backward hook must return {len(gradients)} gradients, not {len(changed)}")
            gradients = tuple(changed)
        return gradients
