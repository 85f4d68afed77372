"""Settings of the libraries behind the devices."""

from treadle.backends import cuda, cudnn, mps
from treadle.backends.cuda import get_float32_matmul_precision, set_float32_matmul_precision

__all__ = ["cuda", "cudnn", "get_float32_matmul_precision", "mps", "set_float32_matmul_precision"]
