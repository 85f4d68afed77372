"""PyTorch's version, beside Treadle's CUDA."""

from torch import torch_version as _torch_version
from treadle.version import cuda as cuda
from treadle.version import hip as hip

__version__ = str(_torch_version.__version__)
debug = False
git_version = xpu = None
