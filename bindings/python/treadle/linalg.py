"""Linear algebra on the matrices in a tensor's last two dimensions, with PyTorch's names and arguments."""

from treadle._C import LinAlgError as LinAlgError
from treadle._C.function import matmul as matmul
from treadle._C.linalg import *  # noqa: F403
