"""Resizing, padding, cropping and flipping of a tensor [..., height, width] or of a Pillow image of any mode.

Pillow works on its own images, since a mode gives its numbers a meaning: colours are weighed by their alpha, and the
indices of a palette cannot be blended.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import treadle
from treadle._C import Tensor
from treadle.nn.functional import pad

#: torchvision's and NumPy's names, and those that `pad` has for them.
PADDING_MODES = {"constant": "constant", "edge": "replicate", "reflect": "reflect"}
#: Pillow's number for it.
BILINEAR = 2


def size_of(image: Any) -> tuple[int, int]:
    """(height, width)"""
    return (image.shape[-2], image.shape[-1]) if isinstance(image, Tensor) else (image.height, image.width)


def cropped(image: Any, top: int, left: int, height: int, width: int) -> Any:
    if isinstance(image, Tensor):
        return image.narrow(-2, top, height).narrow(-1, left, width)
    return image.crop((left, top, left + width, top + height))


def flipped(image: Any, dim: int) -> Any:
    if isinstance(image, Tensor):
        return image.flip(dim)
    from PIL.Image import Transpose

    return image.transpose(Transpose.FLIP_LEFT_RIGHT if dim == -1 else Transpose.FLIP_TOP_BOTTOM)


def padded(image: Any, margins: Sequence[int], fill: Any = 0, mode: str = "constant") -> Any:
    """`margins` are (left, right, top, bottom). A negative one crops, in the constant mode."""
    if isinstance(image, Tensor):
        return pad(image, list(margins), PADDING_MODES[mode], fill if mode == "constant" else None)
    import numpy
    from PIL import Image

    left, right, top, bottom = margins
    canvas = image.crop((-left, -top, image.width + right, image.height + bottom))  # which keeps a palette
    if mode != "constant":
        array = numpy.asarray(image)
        widths = [(top, bottom), (left, right), (0, 0)][: array.ndim]
        canvas.frombytes(Image.fromarray(numpy.pad(array, widths, mode)).tobytes())  # type: ignore[call-overload]
    elif fill != 0:
        colour = _colour(image, fill)
        # Given a number of 16 bits, `paste` repeats its low byte.
        border = Image.new(image.mode, canvas.size, colour) if image.mode.startswith("I;16") else colour
        canvas.paste(border, (0, 0, *canvas.size))
        canvas.paste(image, (left, top))
    return canvas


def _colour(image: Any, fill: Any) -> Any:
    numbers = fill if isinstance(fill, Sequence) else [fill]
    numbers = tuple(numbers if image.mode == "F" else map(int, numbers))
    if len(numbers) == 1:
        numbers *= len(image.getbands())
    return numbers[0] if len(numbers) == 1 else numbers


def resized(image: Any, height: int, width: int) -> Any:
    if size_of(image) == (height, width):
        return image
    if not isinstance(image, Tensor):
        return _resized_by_pillow(image, (width, height))
    result = image if image.dtype == treadle.float64 else image.float()
    result = _resampled_rows(_resampled_rows(result, height).mT, width).mT
    is_whole = not image.is_floating_point() and image.dtype != treadle.bool
    return (result.round() if is_whole else result).to(image.dtype).contiguous()


def _resized_by_pillow(image: Any, size: tuple[int, int]) -> Any:
    if image.mode == "PA":  # which Pillow would blend
        return image.resize(size, 0)
    if not image.mode.startswith("I;16"):
        return image.resize(size, BILINEAR)
    import numpy
    from PIL import Image

    # Older versions cannot blend 16 bits, in either byte order.
    levels = numpy.asarray(image)
    wide = Image.fromarray(levels.astype(numpy.int32)).resize(size, BILINEAR)
    return Image.frombytes(image.mode, size, numpy.asarray(wide).astype(levels.dtype).tobytes())


def _resampled_rows(image: Tensor, count: int) -> Tensor:
    """Each new row weighs the old ones under a triangle as wide as the coarser of the two spacings, and no others."""
    before = image.shape[-2]
    if before == count:
        return image
    scale = before / count
    reach = max(scale, 1)
    centres = (treadle.arange(count, dtype=treadle.float64, device="cpu") + 0.5) * scale - 0.5
    rows = (centres - reach).floor() + 1 + treadle.arange(math.ceil(2 * reach), device="cpu")[:, None]
    weights = (1 - (rows - centres).abs() / reach).relu() * ((rows >= 0) & (rows < before))
    weights = (weights / weights.sum(0)).to(image)[..., None]
    nearby = image.index_select(-2, rows.clamp(0, before - 1).long().flatten()).unflatten(-2, rows.shape)
    # A weight of zero must not make NaN of an infinity.
    return (treadle.where(weights > 0, nearby, 0) * weights).sum(-3)
