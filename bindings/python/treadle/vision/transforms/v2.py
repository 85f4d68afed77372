"""torchvision's newer spelling. Here too, a transform takes one image."""

from __future__ import annotations

from typing import Any

import treadle
from treadle._C import Tensor
from treadle.vision.transforms import transforms
from treadle.vision.transforms.transforms import *  # noqa: F403

__all__ = ["ToDtype", "ToImage"]
__all__ += transforms.__all__


class ToImage:
    """A Pillow image, an array or a tensor as a tensor [channels, height, width] of the same numbers."""

    def __call__(self, image: Any) -> Tensor:
        if isinstance(image, Tensor):
            return image[None] if image.dim() == 2 else image
        return transforms._pixels_of("ToImage", image)

    def __repr__(self) -> str:
        return "ToImage()"


class ToDtype:
    """Converts a tensor. With `scale`, integers from 0 to their largest become floats from 0 to 1."""

    def __init__(self, dtype: treadle.dtype, scale: bool = False) -> None:
        if scale and not dtype.is_floating_point:
            raise NotImplementedError(f"ToDtype: `scale` is supported only to a floating dtype, not to {dtype}")
        self.dtype, self.scale = dtype, scale

    def __call__(self, image: Tensor) -> Tensor:
        converted = image.to(self.dtype)
        return converted / treadle.iinfo(image.dtype).max if self.scale and not image.is_floating_point() else converted

    def __repr__(self) -> str:
        return f"ToDtype(scale={self.scale})"
