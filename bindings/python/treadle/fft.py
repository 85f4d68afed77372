"""Discrete Fourier transforms, in O(n log n) for every length, with PyTorch's names and arguments."""

from treadle._C.fft import *  # noqa: F403
