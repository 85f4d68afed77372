"""Assertions for tests of code that uses Treadle."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import treadle
from treadle import Tensor

__all__ = ["assert_close", "make_tensor"]

#: Relative and absolute; other dtypes must match exactly.
_TOLERANCES = {
    treadle.float16: (1e-3, 1e-5),
    treadle.bfloat16: (1.6e-2, 1e-5),
    treadle.float32: (1.3e-6, 1e-5),
    treadle.float64: (1e-7, 1e-7),
    treadle.complex64: (1.3e-6, 1e-5),
    treadle.complex128: (1e-7, 1e-7),
}


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raises AssertionError unless `|actual - expected| <= atol + rtol * |expected|` for every element.

    Takes tensors, NumPy arrays and numbers, and sequences and mappings of them. The default tolerances depend on the
    dtype. `msg` replaces the message, or is a function of it. Every tensor is strided, so `check_layout` always holds.
    """
    __tracebackhide__ = True
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close: give both `rtol` and `atol`, or neither")
    checks: dict[str, Callable[[Tensor], object]] = {"shape": lambda x: tuple(x.shape)}
    if check_stride:
        checks["stride"] = lambda x: x.stride()
    if check_device:
        checks["device"] = lambda x: x.device
    if check_dtype:
        checks["dtype"] = lambda x: x.dtype
    for place, left, right in _pairs(actual, expected, ""):
        a, b = _as_tensors(left, right, allow_subclasses)
        differing = (f"The {name}s differ: {of(a)} != {of(b)}." for name, of in checks.items() if of(a) != of(b))
        problem = next(differing, None) or _compare_values(a, b, rtol, atol, equal_nan)
        if problem:
            problem += f"\n\nThis is about the item {place}." if place else ""
            raise AssertionError(msg(problem) if callable(msg) else msg or problem)


def _pairs(actual: Any, expected: Any, place: str) -> Iterator[tuple[str, Any, Any]]:
    """The leaves of two containers, side by side."""
    both, where = (actual, expected), f" at {place}" if place else ""
    if all(isinstance(item, Mapping) for item in both):
        if unmatched := actual.keys() ^ expected.keys():
            raise AssertionError(f"Only one of the mappings{where} has the keys {sorted(unmatched, key=repr)}.")
        keys = list(actual)
    elif all(isinstance(item, Sequence) and not isinstance(item, str) for item in both):
        if len(actual) != len(expected):
            raise AssertionError(f"The lengths of the sequences{where} differ: {len(actual)} != {len(expected)}.")
        keys = list(range(len(actual)))
    else:
        if actual is not None or expected is not None:
            yield place, actual, expected
        return
    for key in keys:
        yield from _pairs(actual[key], expected[key], f"{place}[{key!r}]")


def _as_tensors(actual: Any, expected: Any, allow_subclasses: bool) -> tuple[Tensor, Tensor]:
    both = (actual, expected)
    if all(isinstance(item, numbers.Number) for item in both):
        return _widest(actual), _widest(expected)
    related = isinstance(actual, type(expected)) or isinstance(expected, type(actual))
    if not hasattr(actual, "__array__") or not (related if allow_subclasses else type(actual) is type(expected)):
        raise TypeError(f"assert_close: cannot compare a {type(actual).__name__} with a {type(expected).__name__}")
    a, b = (item.detach() if isinstance(item, Tensor) else treadle.tensor(item) for item in both)
    return a, b


def _widest(number: Any) -> Tensor:
    if isinstance(number, numbers.Integral):
        return treadle.tensor(number)
    return treadle.tensor(number, dtype=treadle.float64 if isinstance(number, numbers.Real) else treadle.complex128)


def _compare_values(a: Tensor, b: Tensor, rtol: float | None, atol: float | None, equal_nan: bool) -> str | None:
    """Describes the mismatch, if there is one."""
    if rtol is None or atol is None:
        rtol, atol = map(max, _TOLERANCES.get(a.dtype, (0.0, 0.0)), _TOLERANCES.get(b.dtype, (0.0, 0.0)))
    shape, dtype = a.shape, treadle.result_type(a, b)
    a, b = (x.to("cpu", dtype).reshape(-1) for x in (a, b))
    wide = treadle.complex128 if dtype.is_complex else treadle.float64
    if dtype in _TOLERANCES:
        gap = (a.to(wide) - b.to(wide)).abs()
        wrong = ~treadle.isclose(a.to(wide), b.to(wide), rtol, atol, equal_nan)
    else:  # float64 cannot tell large integers apart, and their difference may not fit int64
        gap = treadle.maximum((a.long() - b.long()).to(wide).abs(), (a.to(wide) - b.to(wide)).abs())
        wrong = gap > atol + rtol * b.to(wide).abs()
    count = int(wrong.sum())
    if count == 0:
        return None
    lines = ["The values are not close.", f"Mismatched elements: {count} / {a.numel()} ({count / a.numel():.1%})"]
    for kind, gaps, allowed in (("absolute", gap, atol), ("relative", gap / b.to(wide).abs(), rtol)):
        worst = int(treadle.where(wrong, gaps, -1).argmax())
        lines.append(
            f"Greatest {kind} difference: {gaps[worst].item()} at index {_unravel(worst, shape)}, "
            f"where {a[worst].item()} should be {b[worst].item()} (allowed: {allowed})"
        )
    return "\n".join(lines)


def _unravel(position: int, shape: Sequence[int]) -> tuple[int, ...]:
    index = []
    for size in reversed(shape):
        position, remainder = divmod(position, size)
        index.append(remainder)
    return tuple(reversed(index))


def make_tensor(
    *shape: Any,
    dtype: treadle.dtype,
    device: Any,
    low: float | None = None,
    high: float | None = None,
    requires_grad: bool = False,
    noncontiguous: bool = False,
    exclude_zero: bool = False,
    memory_format: Any = None,
) -> Tensor:
    """Uniform random values in [low, high), by default from -9 (or 0) to 9, or for integers to 10."""
    size = tuple(shape[0]) if len(shape) == 1 and isinstance(shape[0], Sequence) else shape
    is_fractional = dtype.is_floating_point or dtype.is_complex
    if noncontiguous and memory_format is not None:
        raise ValueError("make_tensor: `noncontiguous` and `memory_format` are mutually exclusive")
    if requires_grad and not is_fractional:
        raise ValueError(f"make_tensor: {dtype} cannot require a gradient")
    low, high = -9 if low is None else low, (9 if is_fractional else 10) if high is None else high
    if not low <= high:
        raise ValueError(f"make_tensor: `low` must not exceed `high`, but they are {low} and {high}")

    result = treadle.empty(size, dtype=dtype, device=device)
    if is_fractional:
        limits = treadle.finfo(dtype)
        parts = treadle.view_as_real(result) if dtype.is_complex else result
        parts.copy_(
            treadle.empty_like(parts, dtype=treadle.float64).uniform_(max(low, limits.min), min(high, limits.max))
        )
    else:
        least, most = (0, 1) if dtype == treadle.bool else (treadle.iinfo(dtype).min, treadle.iinfo(dtype).max)
        bounds = math.ceil(max(low, least)), math.ceil(min(high, most + (most < 2**62)))
        result.copy_(treadle.randint(*bounds, size, device=device))
    if exclude_zero:
        result = result.masked_fill(result == 0, treadle.finfo(dtype).tiny if is_fractional else 1)
    if noncontiguous and result.numel() > 1:
        result = result.repeat_interleave(2, -1)[..., ::2]
    elif memory_format is not None:
        result = result.clone(memory_format=memory_format)
    return result.requires_grad_(requires_grad)
