"""Treadle has no symbolic tracer, so there is nothing for a direction to it to change."""

from typing import TypeVar as _TypeVar

_T = _TypeVar("_T")


def wrap(fn_or_name: _T) -> _T:
    return fn_or_name
