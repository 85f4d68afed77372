import contextlib as _contextlib
from collections.abc import Iterator as _Iterator
from typing import Any as _Any

import treadle as _treadle


@_contextlib.contextmanager
def printoptions(**options: _Any) -> _Iterator[None]:
    """`set_printoptions` for a `with` block."""
    outer = _treadle._C.print_options()
    _treadle.set_printoptions(**options)
    try:
        yield
    finally:
        _treadle.set_printoptions(**outer)
