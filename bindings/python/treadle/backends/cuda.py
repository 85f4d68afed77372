"""The precision of matrix products on a GPU."""

import warnings

from treadle.backends._tf32 import Tf32Switch

__all__ = ["enable_cudnn_sdp", "enable_flash_sdp", "enable_math_sdp", "enable_mem_efficient_sdp", "matmul"]


class _Matmul(Tf32Switch):
    __slots__ = ("_fast_name", "allow_bf16_reduced_precision_reduction", "allow_fp16_reduced_precision_reduction")
    _field = "tf32_matmul"

    def __init__(self) -> None:
        self._fast_name = "high"
        # Permissions that are never taken up: sums of 16-bit products are always kept in float32.
        self.allow_bf16_reduced_precision_reduction = True
        self.allow_fp16_reduced_precision_reduction = True


matmul = _Matmul()


def enable_math_sdp(enabled: bool) -> None:
    """A hint on speed, which is ignored: Treadle chooses the kernels of attention itself."""


enable_cudnn_sdp = enable_flash_sdp = enable_mem_efficient_sdp = enable_math_sdp


def set_float32_matmul_precision(precision: str) -> None:
    """With "high" or "medium", a GPU may multiply float32 matrices in TF32. The default, "highest", is full float32."""
    if precision not in ("highest", "high", "medium"):
        warnings.warn(f"{precision!r} is not 'highest', 'high' or 'medium', so the precision stays", stacklevel=2)
        return
    matmul.allow_tf32 = precision != "highest"
    matmul._fast_name = "medium" if precision == "medium" else "high"


def get_float32_matmul_precision() -> str:
    return matmul._fast_name if matmul.allow_tf32 else "highest"
