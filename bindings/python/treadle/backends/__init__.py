"""Settings of the libraries behind the devices."""

from treadle.backends import cuda, cudnn, mps

__all__ = ["cuda", "cudnn", "mps"]
