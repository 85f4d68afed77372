"""Windows of `M` samples.

One with `sym=False` is periodic, for spectral analysis: the symmetric one of `M + 1` samples, without its last. Each
takes the keywords `dtype`, `layout`, `device` and `requires_grad`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from treadle._C import Tensor, function, private

__all__ = [
    "bartlett",
    "blackman",
    "cosine",
    "exponential",
    "gaussian",
    "general_cosine",
    "general_hamming",
    "hamming",
    "hann",
    "kaiser",
    "nuttall",
]


def _length(M: int) -> int:
    if M < 0:
        raise ValueError(f"a window's length must be at least 0, but is {M}")
    return M


def general_cosine(M: int, *, a: Iterable[float], sym: bool = True, **options: Any) -> Tensor:
    """The sum of `a[k] * cos(k * angle)`, for angles from -π to π."""
    return private.cosine_sum_window(_length(M), list(a), not sym, **options)


def general_hamming(M: int, *, alpha: float = 0.54, sym: bool = True, **options: Any) -> Tensor:
    """`alpha + (1 - alpha) * cos(angle)`, for angles from -π to π."""
    return general_cosine(M, a=(alpha, 1 - alpha), sym=sym, **options)


def hamming(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """A raised cosine that is 0.08 at its ends."""
    return function.hamming_window(_length(M), not sym, **options)


def hann(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """A raised cosine that is 0 at its ends."""
    return function.hann_window(_length(M), not sym, **options)


def blackman(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """Blackman's sum of three cosines."""
    return function.blackman_window(_length(M), not sym, **options)


def nuttall(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """Nuttall's sum of four cosines, with the lowest side lobes."""
    return general_cosine(M, a=(0.3635819, 0.4891775, 0.1365995, 0.0106411), sym=sym, **options)


def bartlett(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """A triangle that is 0 at its ends."""
    return function.bartlett_window(_length(M), not sym, **options)


def cosine(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """Half a period of a sine."""
    return private.cosine_window(_length(M), not sym, **options)


def kaiser(M: int, *, beta: float = 12.0, sym: bool = True, **options: Any) -> Tensor:
    """Kaiser's window, which a larger `beta` makes narrower."""
    if beta < 0:
        raise ValueError(f"kaiser: `beta` must be at least 0, but is {beta}")
    return function.kaiser_window(_length(M), not sym, beta, **options)


def gaussian(M: int, *, std: float = 1.0, sym: bool = True, **options: Any) -> Tensor:
    """A bell curve whose standard deviation is `std` samples."""
    if std <= 0:
        raise ValueError(f"gaussian: `std` must be positive, but is {std}")
    return private.gaussian_window(_length(M), std, not sym, **options)


def exponential(M: int, *, center: float | None = None, tau: float = 1.0, sym: bool = True, **options: Any) -> Tensor:
    """A peak at `center`, or in the middle, that falls by a factor of e in `tau` samples."""
    if tau <= 0:
        raise ValueError(f"exponential: `tau` must be positive, but is {tau}")
    if sym and center is not None:
        raise ValueError("exponential: a symmetric window takes no `center`")
    return private.exponential_window(_length(M), center, tau, not sym, **options)
