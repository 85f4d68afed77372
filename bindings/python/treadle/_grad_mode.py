"""Scopes, and decorators, that turn the recording of derivatives on or off."""

from __future__ import annotations

import functools
from _thread import _local
from collections.abc import Callable, Generator
from typing import Any

from treadle._C import is_grad_enabled
from treadle._C import set_grad_enabled as _set_enabled

_IS_GENERATOR = 0x20  # in a code object's flags; `inspect` would slow the start
_this_thread = _local()


def _decorate(function: Callable[..., Any], scope: Callable[[], Any]) -> Any:
    def call(step: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with scope():
            return step(*args, **kwargs)

    def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        # The mode holds while the generator runs, and not while it waits.
        generator = function(*args, **kwargs)
        try:
            item = call(next, generator)
            while True:
                try:
                    sent = yield item
                except BaseException as error:
                    item = call(generator.throw, error)
                else:
                    item = call(generator.send, sent)
        except StopIteration as stop:
            return stop.value

    def run(*args: Any, **kwargs: Any) -> Any:
        return call(function, *args, **kwargs)

    is_generator = getattr(getattr(function, "__code__", None), "co_flags", 0) & _IS_GENERATOR
    return functools.wraps(function)(generate if is_generator else run)


class _GradMode:
    __slots__ = ("_outer",)
    _enabled: bool
    _outer: tuple[bool, Any]

    def __new__(cls, function: Any = None, /) -> Any:
        return _decorate(function, cls) if callable(function) else object.__new__(cls)

    def __enter__(self) -> None:
        self._outer = (is_grad_enabled(), getattr(self, "_outer", None))
        _set_enabled(self._enabled)

    def __exit__(self, *_exception: object) -> None:
        enabled, self._outer = self._outer
        _set_enabled(enabled)

    def __call__(self, function: Callable[..., Any]) -> Any:
        return _decorate(function, type(self))


class no_grad(_GradMode):
    """Ops in this scope, or in this decorated function, record no derivatives."""

    __slots__ = ()
    _enabled = False


class enable_grad(_GradMode):
    """Ops in this scope, or in this decorated function, record derivatives."""

    __slots__ = ()
    _enabled = True


class inference_mode(_GradMode):
    """The same as `no_grad`, or with a false `mode` as `enable_grad`."""

    _enabled = False

    def __new__(cls, mode: Any = True) -> Any:
        return super().__new__(cls, mode)

    def __init__(self, mode: bool = True) -> None:
        self._enabled = not mode

    def __enter__(self) -> None:
        super().__enter__()
        vars(_this_thread).setdefault("inference", []).append(not self._enabled)

    def __exit__(self, *_exception: object) -> None:
        _this_thread.inference.pop()
        super().__exit__()

    def __call__(self, function: Callable[..., Any]) -> Any:
        return _decorate(function, lambda: inference_mode(not self._enabled))


def is_inference_mode_enabled() -> bool:
    return any(getattr(_this_thread, "inference", ())[-1:])


class set_grad_enabled:
    """Sets the mode at once. As a scope or a decorator, it puts the old one back afterwards."""

    def __init__(self, mode: bool) -> None:
        self._outer, self._enabled = is_grad_enabled(), bool(mode)
        _set_enabled(self._enabled)

    def __enter__(self) -> None:
        _set_enabled(self._enabled)

    def __exit__(self, *_exception: object) -> None:
        _set_enabled(self._outer)

    def __call__(self, function: Callable[..., Any]) -> Any:
        _set_enabled(self._outer)
        return _decorate(function, enable_grad if self._enabled else no_grad)
