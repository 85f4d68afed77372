"""The mathematics of the layers, as functions without state."""

from collections.abc import Sequence as _Sequence

from treadle import _C
from treadle._C.functional import *  # noqa: F403

#: The older name.
upsample = _C.functional.interpolate


def adaptive_avg_pool1d(input: _C.Tensor, output_size: int | _Sequence[int]) -> _C.Tensor:
    """Means over windows of the last dimension that are chosen to give a result of `output_size`."""
    sizes = output_size if isinstance(output_size, _Sequence) else [output_size]
    return _C.private.adaptive_avg_pool2d(input.unsqueeze(-2), [1, *sizes]).squeeze(-2)


def adaptive_avg_pool2d(input: _C.Tensor, output_size: int | _Sequence[int | None]) -> _C.Tensor:
    """Means over windows that are chosen to give a result of `output_size`, in which None keeps a dimension's size."""
    return _C.private.adaptive_avg_pool2d(input, _filled_in(output_size, input))


def _filled_in(output_size: int | _Sequence[int | None], images: _C.Tensor) -> int | list[int]:
    if not isinstance(output_size, _Sequence):
        return output_size
    return [images.size(dim - 2) if size is None else size for dim, size in enumerate(output_size)]
