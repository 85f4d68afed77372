"""The precision of matrix products on a GPU."""

from treadle import _C
from treadle.backends._tf32 import Tf32Switch

__all__ = ["enable_cudnn_sdp", "enable_flash_sdp", "enable_math_sdp", "enable_mem_efficient_sdp", "is_built", "matmul"]


class _Matmul(Tf32Switch):
    __slots__ = ("allow_bf16_reduced_precision_reduction", "allow_fp16_reduced_precision_reduction")
    _field = "tf32_matmul"

    def __init__(self) -> None:
        # Permissions that are never taken up: sums of 16-bit products are always kept in float32.
        self.allow_bf16_reduced_precision_reduction = True
        self.allow_fp16_reduced_precision_reduction = True


matmul = _Matmul()


def is_built() -> bool:
    """Whether there is a usable GPU."""
    return _C.device_count("cuda") > 0


def enable_math_sdp(enabled: bool) -> None:
    """A hint on speed, which is ignored: Treadle chooses the kernels of attention itself."""


enable_cudnn_sdp = enable_flash_sdp = enable_mem_efficient_sdp = enable_math_sdp
