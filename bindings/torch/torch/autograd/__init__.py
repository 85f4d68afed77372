from treadle import profiler as _profiler


def _profiler_enabled() -> bool:
    return any(each._running is not None for each in _profiler._started)
