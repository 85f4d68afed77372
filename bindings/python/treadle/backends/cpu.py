"""The processor."""

import functools

__all__ = ["get_cpu_capability"]


@functools.cache
def get_cpu_capability() -> str:
    """The widest vector instructions that it has: "AVX512", "AVX2" or "DEFAULT"."""
    with open("/proc/cpuinfo") as file:
        flags = next((line.split() for line in file if line.startswith("flags")), [])
    return "AVX512" if "avx512bw" in flags else "AVX2" if "avx2" in flags else "DEFAULT"
