"""The classes and functions that a user lets `load` call, beside those that only build values."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator

#: A class or a function, alone or with the name that files know it by.
Global = Callable[..., object] | tuple[Callable[..., object], str]

_allowed: list[Global] = []


def _named(item: Global) -> tuple[str, Callable[..., object]]:
    if isinstance(item, tuple) and len(item) == 2 and isinstance(item[1], str):
        return item[1], item[0]
    if isinstance(item, tuple) or not hasattr(item, "__qualname__"):
        raise TypeError(f"safe_globals: expected a class, a function, or a pair of one and its name, but got {item!r}")
    return f"{item.__module__}.{item.__qualname__}", item


def by_name() -> dict[str, Callable[..., object]]:
    return dict(map(_named, _allowed))


def add_safe_globals(safe_globals: Iterable[Global]) -> None:
    """Lets any file call these, with any arguments, and set any state on their instances."""
    items = list(safe_globals)
    for item in items:
        _named(item)
    _allowed.extend(items)


def get_safe_globals() -> list[Global]:
    return list(dict.fromkeys(_allowed))


def clear_safe_globals() -> None:
    _allowed.clear()


@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[Global]) -> Iterator[None]:
    """`add_safe_globals` for a `with` block."""
    items = list(safe_globals)
    add_safe_globals(items)
    try:
        yield
    finally:
        for item in items:
            if item in _allowed:
                _allowed.remove(item)
