"""The version of PyTorch that Treadle stands for."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any


def _comparison(compare: Callable[[Any, Any], bool]) -> Any:
    def method(self: TorchVersion, other: Any) -> bool:
        # Scripts mean the release, which is what a tuple or "2.13" names, and not the label after it.
        theirs = _release(other)
        if theirs is None or (isinstance(other, str) and "+" in other and theirs == _release(self)):
            return compare(str(self), other)
        return compare(_release(self), theirs)

    return method


def _release(version: Any) -> tuple[int, ...] | None:
    """Its leading numbers, without zeros at the end."""
    import re

    found = re.match(r"\d+(\.\d+)*", ".".join(map(str, version)) if isinstance(version, tuple) else str(version))
    return tuple(map(int, re.sub(r"(\.0+)+$", "", found[0]).split("."))) if found else None


class TorchVersion(str):
    """A string that compares as a version, with strings, tuples and `packaging`'s versions."""

    __slots__ = ()
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(
        _comparison, (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
    )
    __hash__ = str.__hash__


__version__ = TorchVersion("2.13.0+treadle")
