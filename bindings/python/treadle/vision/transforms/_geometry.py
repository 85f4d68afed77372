"""Resizing, padding, cropping and flipping of a Pillow image, an array [height, width, ...] or a tensor."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import treadle
from treadle._C import Tensor
from treadle.nn.functional import pad

Sizes = int | Sequence[int]

#: torchvision's names, and those that `pad` has for them.
_PADDING_MODES = {"constant": "constant", "edge": "replicate", "reflect": "reflect"}
_TRIES_TO_FIT = 10


class _Geometry:
    """Works on a tensor, and gives back the kind of image that it got."""

    def _change(self, image: Tensor) -> Tensor:
        raise NotImplementedError

    def __call__(self, img: Any) -> Any:
        return self._change(img) if isinstance(img, Tensor) else _as_tensor(self._change, img)

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in vars(self).items() if not name.startswith("_"))
        return f"{type(self).__name__}({settings})"


def _as_tensor(change: Callable[[Tensor], Tensor], image: Any) -> Any:
    import numpy

    if not isinstance(image, numpy.ndarray):
        if getattr(image, "mode", None) not in ("L", "RGB", "RGBA", "I", "F"):
            raise TypeError(f"expected a tensor, an array, or a grey or RGB Pillow image, but got {image!r}")
        from PIL import Image

        return Image.fromarray(_as_tensor(change, numpy.asarray(image)))
    pixels = treadle.tensor(image, device="cpu").movedim((0, 1), (-2, -1))
    return change(pixels).movedim((-2, -1), (0, 1)).contiguous().numpy()


def _listed(sizes: Sizes, counts: tuple[int, ...], least: int) -> list[int]:
    listed = list(sizes) if isinstance(sizes, Sequence) else [sizes]
    if len(listed) not in counts or min(listed) < least:
        raise ValueError(f"expected {' or '.join(map(str, counts))} sizes of at least {least}, but got {sizes}")
    return listed


def _height_and_width(size: Sizes) -> tuple[int, int]:
    sides = _listed(size, (1, 2), least=1)
    return sides[0], sides[-1]


def _uniform(low: float = 0, high: float = 1) -> float:
    return low + (high - low) * float(treadle.rand((), device="cpu"))


def _part_at_random(image: Tensor, size: Sequence[int]) -> Tensor:
    for dim in (-2, -1):
        spare = image.shape[dim] - size[dim]
        if spare < 0:
            raise ValueError(f"RandomCrop: cannot take {size[dim]} pixels of {image.shape[dim]}")
        image = image.narrow(dim, int(treadle.randint(spare + 1, (), device="cpu")), size[dim])
    return image


class Resize(_Geometry):
    """Resamples bilinearly, without aliasing, to (height, width), or so that the shorter side is `size`."""

    def __init__(self, size: Sizes, interpolation: Any = 2, max_size: int | None = None, antialias: bool = True):
        for name, is_usual in (
            ("interpolation", interpolation == 2),
            ("max_size", not max_size),
            ("antialias", antialias),
        ):
            if not is_usual:
                raise NotImplementedError(f"Resize: `{name}` is supported only at its default")
        self.size = size
        self._sides = _listed(size, (1, 2), least=1)

    def _change(self, image: Tensor) -> Tensor:
        old = list(image.shape[-2:])
        new = self._sides if len(self._sides) == 2 else [side * self._sides[0] // min(old) for side in old]
        if new == old:
            return image
        exact = image if image.is_floating_point() else image.float()
        rows, columns = (_resampling(before, after).to(exact) for before, after in zip(old, new))
        resized = rows @ exact @ columns.T
        return resized if image.is_floating_point() else resized.round().to(image.dtype)


def _resampling(before: int, after: int) -> Tensor:
    """The weight [after, before] of each old pixel: a triangle as wide as the coarser of the two spacings."""
    scale = before / after
    old, new = (treadle.arange(count, dtype=treadle.float64, device="cpu") + 0.5 for count in (before, after))
    weights = (1 - (new[:, None] * scale - old).abs() / max(scale, 1)).relu()
    return weights / weights.sum(1, keepdim=True)


class CenterCrop(_Geometry):
    """The middle of an image, which is padded with zeros if it is too small."""

    def __init__(self, size: Sizes) -> None:
        self.size = _height_and_width(size)

    def _change(self, image: Tensor) -> Tensor:
        margins = []
        for dim in (-1, -2):
            gain = self.size[dim] - image.shape[dim]
            first = gain // 2 if gain > 0 else round(gain / 2)
            margins += [first, gain - first]
        return pad(image, margins)


class Pad(_Geometry):
    """Adds a border. `padding` is one number, (across, down), or (left, top, right, bottom)."""

    def __init__(self, padding: Sizes, fill: float = 0, padding_mode: str = "constant") -> None:
        if padding_mode not in _PADDING_MODES:
            raise NotImplementedError(f"`padding_mode` must be one of {list(_PADDING_MODES)}, not {padding_mode!r}")
        self.padding, self.fill, self.padding_mode = padding, fill, padding_mode
        left, top, right, bottom = (_listed(padding, (1, 2, 4), least=0) * 4)[:4]
        self._margins = [left, right, top, bottom]

    def _change(self, image: Tensor) -> Tensor:
        fill = self.fill if self.padding_mode == "constant" else None
        return pad(image, self._margins, _PADDING_MODES[self.padding_mode], fill)


class RandomCrop(_Geometry):
    """A part of an image at a random place, after `Pad(padding, fill, padding_mode)`."""

    def __init__(
        self,
        size: Sizes,
        padding: Sizes | None = None,
        pad_if_needed: bool = False,
        fill: float = 0,
        padding_mode: str = "constant",
    ) -> None:
        if pad_if_needed:
            raise NotImplementedError("RandomCrop: `pad_if_needed` is not supported")
        self.size, self.padding = _height_and_width(size), padding
        self._pad = Pad(padding or 0, fill, padding_mode)

    def _change(self, image: Tensor) -> Tensor:
        return _part_at_random(self._pad(image), self.size)


class RandomResizedCrop(_Geometry):
    """A random part of an image, resized. `scale` bounds its share of the area, and `ratio` its width / height."""

    def __init__(
        self,
        size: Sizes,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Any = 2,
        antialias: bool = True,
    ) -> None:
        self.size, self.scale, self.ratio = _height_and_width(size), scale, ratio
        self._resize = Resize(self.size, interpolation, antialias=antialias)

    def _change(self, image: Tensor) -> Tensor:
        height, width = image.shape[-2:]
        for _ in range(_TRIES_TO_FIT):
            area = height * width * _uniform(*self.scale)
            ratio = math.exp(_uniform(*map(math.log, self.ratio)))
            rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < rows <= height and 0 < columns <= width:
                return self._resize(_part_at_random(image, (rows, columns)))
        largest = min(height, round(width / min(self.ratio))), min(width, round(height * max(self.ratio)))
        return self._resize(CenterCrop(largest)(image))


class _RandomFlip(_Geometry):
    _dim: int

    def __init__(self, p: float = 0.5) -> None:
        self.p = p

    def _change(self, image: Tensor) -> Tensor:
        return image.flip(self._dim) if _uniform() < self.p else image


class RandomHorizontalFlip(_RandomFlip):
    """Mirrors an image with the probability `p`."""

    _dim = -1


class RandomVerticalFlip(_RandomFlip):
    """Turns an image upside down with the probability `p`."""

    _dim = -2
