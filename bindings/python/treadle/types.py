"""Names for annotations."""

from __future__ import annotations

from collections.abc import Sequence

from treadle import _C

__all__ = ["Device", "Number"]

Number = int | float | bool
Device = _C.device | str | int | None
_device, _dtype, _int, _float, _bool = _C.device, _C.dtype, int, float, bool
_size = _C.Size | Sequence[int]
