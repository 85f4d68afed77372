"""Settings of the libraries behind the devices."""

import sys
from types import ModuleType

from treadle.backends import cpu, cuda, cudnn, mkl, mkldnn, mps

__all__ = ["cpu", "cuda", "cudnn", "fp32_precision", "mkl", "mkldnn", "mps"]

fp32_precision: str


class _Module(ModuleType):
    @property
    def fp32_precision(self) -> str:
        """That of both matrix products and convolutions on a GPU, or "none" while they differ."""
        precision = cuda.matmul.fp32_precision
        return precision if precision == cudnn.conv.fp32_precision else "none"

    @fp32_precision.setter
    def fp32_precision(self, name: str) -> None:
        cuda.matmul.fp32_precision = name
        cudnn.conv.fp32_precision = "tf32" if name == "none" else name


sys.modules[__name__].__class__ = _Module
