"""`__torch_function__`: classes and modes that take over the calls of ops."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from treadle import _C
from treadle._C import Tensor

__all__ = [
    "TorchFunctionMode",
    "get_default_nowrap_functions",
    "handle_torch_function",
    "has_torch_function",
    "has_torch_function_unary",
    "has_torch_function_variadic",
    "is_tensor_like",
]


class _Modes(threading.local):
    def __init__(self) -> None:
        self.stack: list[TorchFunctionMode] = []

    def push(self, mode: TorchFunctionMode) -> None:
        self.stack.append(mode)
        _C.count_modes(1)

    def pop(self) -> TorchFunctionMode:
        mode = self.stack.pop()
        _C.count_modes(-1)
        return mode

    def are_active(self) -> bool:
        return bool(self.stack) and _C.are_modes_enabled()


_modes = _Modes()


class TorchFunctionMode:
    """In its scope, this thread's calls go to `__torch_function__`, which does not see those that it makes itself."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise NotImplementedError("a TorchFunctionMode must define __torch_function__")

    def __enter__(self) -> Any:
        _modes.push(self)
        return self

    def __exit__(self, *_exception: object) -> None:
        _modes.pop()


def has_torch_function(arguments: Iterable[Any]) -> bool:
    """Whether a mode, or the class of one of `arguments`, would take a call."""
    return _modes.are_active() or any(map(_C.has_override, arguments))


def has_torch_function_unary(argument: Any) -> bool:
    return has_torch_function([argument])


def has_torch_function_variadic(*arguments: Any) -> bool:
    return has_torch_function(arguments)


def is_tensor_like(inp: Any) -> bool:
    return hasattr(type(inp), "__torch_function__")


def get_default_nowrap_functions() -> set[Callable[..., Any]]:
    """Those whose results a subclass must return as they are, since they are another tensor that exists already."""
    return {vars(Tensor)["grad"].__get__}


def _overriders(arguments: Iterable[Any]) -> list[Any]:
    """One argument of each class that overrides, from left to right, but a subclass ahead of its base."""
    found: list[Any] = []
    for argument in filter(_C.has_override, arguments):
        if all(type(other) is not type(argument) for other in found):
            bases = (i for i, other in enumerate(found) if isinstance(argument, type(other)))
            found.insert(next(bases, len(found)), argument)
    return found


def handle_torch_function(
    public_api: Callable[..., Any], relevant_args: Iterable[Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Offers a call to the innermost mode, and then to the classes of `relevant_args`, until one takes it."""
    overriders = _overriders(relevant_args)
    types = tuple(map(type, overriders))
    if _modes.are_active():
        mode = _modes.pop()
        try:
            result = mode.__torch_function__(public_api, types, args, kwargs)
        finally:
            _modes.push(mode)
        if result is not NotImplemented:
            return result
    for overrider in overriders:
        result = overrider.__torch_function__(public_api, types, args, kwargs)
        if result is not NotImplemented:
            return result
    name = getattr(public_api, "__name__", public_api)
    raise TypeError(f"{name}: every __torch_function__ returned NotImplemented, for the types {list(types)}")


def _items(arguments: Iterable[Any]) -> Iterator[Any]:
    for argument in arguments:
        yield argument
        if isinstance(argument, tuple | list):
            yield from argument


def _dispatch(func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Where the extension sends a call that something overrides."""
    return handle_torch_function(func, _items([*args, *kwargs.values()]), *args, **kwargs)


def _as_class(result: Any, cls: type[Tensor]) -> Any:
    if isinstance(result, Tensor):
        return result if isinstance(result, cls) else result.as_subclass(cls)
    if isinstance(result, tuple | list) and any(isinstance(item, Tensor) for item in result):
        items = [_as_class(item, cls) for item in result]
        return getattr(result, "_make", type(result))(items)
    return result


def _keep_class(cls: type[Tensor], func: Any, types: Iterable[type], args: Any, kwargs: Any) -> Any:
    """What a subclass does by default: the op itself, with results of its own class."""
    if not all(issubclass(cls, other) for other in types):
        return NotImplemented
    with _C.DisableTorchFunctionSubclass():
        result = func(*args, **(kwargs or {}))
        return result if func in get_default_nowrap_functions() else _as_class(result, cls)
