from collections.abc import Callable as _Callable

from treadle import Tensor as _Tensor
from treadle.nn import functional as _functional


def _get_activation_fn(activation: str) -> _Callable[[_Tensor], _Tensor]:
    if activation not in ("relu", "gelu"):
        raise RuntimeError(f"the activation must be 'relu' or 'gelu', not {activation!r}")
    return getattr(_functional, activation)
