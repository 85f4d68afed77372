"""Timing that deferred work cannot mislead."""

import math
import statistics
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

import treadle

_FEWEST_CALLS = 5
_MOST_CALLS = 100_000


@dataclass(frozen=True)
class Timing:
    """What `benchmark` measured. Times are in seconds, for one call."""

    median: float
    #: The interquartile range.
    spread: float
    #: The first call, with its planning, compiling and loading. It is not among `times`.
    first: float
    #: How many kernels a call ran, on average.
    kernels: float
    times: tuple[float, ...] = field(repr=False)

    def __str__(self) -> str:
        return (
            f"{_duration(self.median)} ± {_duration(self.spread)} "
            f"(median ± interquartile range of {len(self.times)} calls; the first took {_duration(self.first)})"
        )


def benchmark(fn: Callable[[], object], *, warmup: int = 3, repeats: int | None = None, seconds: float = 0.5) -> Timing:
    """Times `fn()`, each call from an idle device to the end of the work that it asked for.

    `fn` must return its results, or store them: work whose result nothing holds is never done. After `warmup` calls,
    it is timed `repeats` times; by default for about `seconds`, and at least 5 times.
    """
    if not callable(fn):
        raise TypeError(f"benchmark: `fn` must be callable, such as `lambda: a @ b`, but is a {type(fn).__name__}")
    if warmup < 1 or (repeats is not None and repeats < 1):
        raise ValueError(f"benchmark: `warmup` and `repeats` must be at least 1, but are {warmup} and {repeats}")
    if not 0 <= seconds < math.inf:
        raise ValueError(f"benchmark: `seconds` must be finite and not negative, but is {seconds}")

    result = None

    def timed_call() -> float:
        nonlocal result
        start = time.perf_counter()
        result = fn()
        treadle.synchronize()
        return time.perf_counter() - start

    treadle.synchronize()
    first = timed_call()
    for _ in range(warmup - 1):
        timed_call()

    kernels_before = treadle.stats()["kernels"]
    deadline = time.perf_counter() + seconds
    times = [timed_call() for _ in range(repeats or _FEWEST_CALLS)]
    while repeats is None and len(times) < _MOST_CALLS and time.perf_counter() < deadline:
        times.append(timed_call())
    kernels = (treadle.stats()["kernels"] - kernels_before) / len(times)

    if kernels == 0 and result is None:
        warnings.warn("benchmark: `fn` ran no kernel; return its result, or the work is dropped", stacklevel=2)
    lower, _, upper = statistics.quantiles(times, method="inclusive") if len(times) > 1 else (0.0, 0.0, 0.0)
    return Timing(statistics.median(times), upper - lower, first, kernels, tuple(times))


def _duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} µs"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"
