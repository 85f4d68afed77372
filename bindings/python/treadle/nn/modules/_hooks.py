"""Functions that watch or change a module's calls."""

from __future__ import annotations

import functools
import itertools
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

import treadle
from treadle._handle import RemovableHandle
from treadle.nn.modules._gradient_hooks import GradientWatcher, as_tuple, with_dropped_hooks

#: Hooks by the `id` of their handles, in the order of their calls.
HookTable = dict[int, Callable[..., Any]]

_KINDS = ("before", "after", "backward")
_ids = itertools.count()


class Hooks:
    """All the hooks of one module. A hook may add or remove hooks while it runs."""

    def __init__(self) -> None:
        self.before: HookTable = OrderedDict()
        self.after: HookTable = OrderedDict()
        self.backward: HookTable = OrderedDict()
        self.before_backward: HookTable = OrderedDict()
        #: The ids of the hooks that have these options.
        self.with_kwargs: set[int] = set()
        self.always_call: set[int] = set()

    def add(
        self, kind: str, hook: Callable[..., Any], prepend: bool, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        # A pickle brings the ids of another process.
        taken = self.before, self.after, self.backward, self.before_backward, self.with_kwargs, self.always_call
        key = next(key for key in _ids if not any(key in keys for keys in taken))
        table = getattr(self, kind)
        later = list(table) if prepend else []
        table[key] = hook
        for other in later:
            table[other] = table.pop(other)
        if with_kwargs:
            self.with_kwargs.add(key)
        if always_call:
            self.always_call.add(key)
        return RemovableHandle(functools.partial(discard_hook, table, key), key)

    def call(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        watches_gradients = self.backward or self.before_backward
        if not (self.before or self.after or watches_gradients):
            return module.forward(*args, **kwargs)
        waiting = list(self.after.items())
        output = None

        def notify(key: int, hook: Callable[..., Any]) -> Any:
            return hook(module, args, *((kwargs,) if key in self.with_kwargs else ()), output)

        def forward(inputs: tuple[Any, ...]) -> Any:
            nonlocal args, output
            args = inputs
            output = module.forward(*args, **kwargs)
            while waiting:
                if (changed := notify(*waiting.pop(0))) is not None:
                    output = changed
            return output

        try:
            for key, hook in list(self.before.items()):
                if key in self.with_kwargs:
                    args, kwargs = hook(module, args, kwargs) or (args, kwargs)
                elif (changed := hook(module, args)) is not None:
                    args = as_tuple(changed)
            if watches_gradients and treadle._C.is_tracing():
                return with_dropped_hooks(forward(args))
            if watches_gradients and treadle.is_grad_enabled():
                return GradientWatcher(module, self.before_backward.values(), self.backward.values()).call(
                    forward, args
                )
            return forward(args)
        except Exception:
            for key, hook in waiting:
                if key in self.always_call:
                    notify(key, hook)
            raise

    def __setstate__(self, state: dict[str, Any]) -> None:
        Hooks.__init__(self)
        if "with_kwargs" in state:
            return vars(self).update(state)
        for kind in _KINDS:
            state[kind][:] = [(hook, self.add(kind, hook.function, False, *hook[1:])) for hook in state[kind]]


def add_hook(table: HookTable, hook: Callable[..., Any]) -> RemovableHandle:
    key = next(key for key in _ids if key not in table)
    table[key] = hook
    return RemovableHandle(functools.partial(discard_hook, table, key), key)


def discard_hook(table: HookTable, key: int) -> None:
    """Saved handles call this by name, so it must not move."""
    table.pop(key, None)


class HooksOf:
    """The attribute that is one table of a module's hooks. Programs that have lost a handle clear or replace it."""

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def __get__(self, module: Any, owner: type | None = None) -> HookTable:
        if module is None:
            raise AttributeError("only an instance of a module has hooks")
        return getattr(module._all_hooks(), self._kind)

    def __set__(self, module: Any, table: HookTable) -> None:
        setattr(module._all_hooks(), self._kind, table)


# The first release saved a list of `Hook` for each kind, and handles that call `remove_hook` on such a list.
# `Hooks.__setstate__` pairs each item with its new handle.


class Hook(NamedTuple):
    function: Callable[..., Any]
    with_kwargs: bool = False
    always_call: bool = False


def remove_hook(pairs: list[tuple[Hook, RemovableHandle]], hook: Hook) -> None:
    for saved, handle in pairs:
        if saved is hook:
            handle.remove()
