"""The transforms that move the pixels of a Pillow image, an array [height, width, ...] or a tensor.

Each reads its settings when it is called, since programs change them between epochs.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import treadle
from treadle._C import Tensor
from treadle.vision._pillow import as_image
from treadle.vision.transforms import _pixels

Sizes = int | Sequence[int]

#: The settings that are supported only at these values.
_FIXED = {"interpolation": _pixels.BILINEAR, "max_size": None, "antialias": True, "pad_if_needed": False}
_TRIES_TO_FIT = 10


class _Geometry:
    """Gives back the kind of image that it got."""

    def _change(self, image: Any) -> Any:
        """`image` is a tensor or a Pillow image."""
        raise NotImplementedError

    def __call__(self, img: Any) -> Any:
        if isinstance(img, Tensor) or hasattr(img, "getbands"):
            return self._change(img)
        import numpy

        if not isinstance(img, numpy.ndarray):
            raise TypeError(f"expected a tensor, an array or a Pillow image, but got {type(img).__name__}")
        # A picture comes out the same to the byte, whether it is an array or an image.
        is_picture = img.dtype == numpy.uint8 and img.ndim > 1 and img.shape[2:] in ((), (3,))
        if is_picture and (image := as_image(img)) is not img:
            return numpy.array(self._change(image))
        pixels = treadle.tensor(img, device="cpu").movedim((0, 1), (-2, -1))
        return self._change(pixels).movedim((-2, -1), (0, 1)).contiguous().numpy()

    def _require_defaults(self, **settings: Any) -> None:
        for name, value in settings.items():
            if name in _FIXED and value != _FIXED[name]:
                raise NotImplementedError(f"{type(self).__name__}: `{name}` is supported only at its default")

    def __setattr__(self, name: str, value: Any) -> None:
        self._require_defaults(**{name: value})
        if name == "padding_mode" and value not in _pixels.PADDING_MODES:
            raise NotImplementedError(f"`padding_mode` must be one of {list(_pixels.PADDING_MODES)}, not {value!r}")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in vars(self).items() if not name.startswith("_"))
        return f"{type(self).__name__}({settings})"


def _listed(sizes: Sizes, counts: tuple[int, ...], least: int) -> list[int]:
    listed = list(sizes) if isinstance(sizes, Sequence) else [sizes]
    if len(listed) not in counts or min(listed) < least:
        raise ValueError(f"expected {' or '.join(map(str, counts))} sizes of at least {least}, but got {sizes}")
    return listed


def _height_and_width(size: Sizes) -> tuple[int, int]:
    sides = _listed(size, (1, 2), least=1)
    return sides[0], sides[-1]


def _margins(padding: Sizes) -> list[int]:
    left, top, right, bottom = (_listed(padding, (1, 2, 4), least=0) * 4)[:4]
    return [left, right, top, bottom]


def _uniform(low: float = 0, high: float = 1) -> float:
    return low + (high - low) * float(treadle.rand((), device="cpu"))


def _part_at_random(image: Any, size: tuple[int, int]) -> Any:
    starts = []
    for whole, part in zip(_pixels.size_of(image), size):
        if part > whole:
            raise ValueError(f"RandomCrop: cannot take {part} pixels of {whole}")
        starts.append(treadle.randint(whole - part + 1, (), device="cpu").item())
    return _pixels.cropped(image, starts[0], starts[1], *size)


class Resize(_Geometry):
    """Resamples bilinearly, without aliasing, to (height, width), or so that the shorter side is `size`.

    A palette image or a 1-bit one takes the nearest pixel.
    """

    def __init__(self, size: Sizes, interpolation: Any = 2, max_size: int | None = None, antialias: bool = True):
        self._require_defaults(interpolation=interpolation, max_size=max_size, antialias=antialias)
        _height_and_width(size)
        self.size = size

    def _change(self, image: Any) -> Any:
        sides, old = _listed(self.size, (1, 2), least=1), _pixels.size_of(image)
        return _pixels.resized(image, *(sides if len(sides) == 2 else [side * sides[0] // min(old) for side in old]))


class CenterCrop(_Geometry):
    """The middle of an image, which is padded with zeros if it is too small."""

    def __init__(self, size: Sizes) -> None:
        self.size = _height_and_width(size)

    def _change(self, image: Any) -> Any:
        margins: list[int] = []
        for old, new in zip(_pixels.size_of(image), _height_and_width(self.size)):
            gain = new - old
            first = gain // 2 if gain > 0 else round(gain / 2)
            margins[:0] = first, gain - first
        return _pixels.padded(image, margins)


class Pad(_Geometry):
    """Adds a border. `padding` is one number, (across, down), or (left, top, right, bottom)."""

    def __init__(self, padding: Sizes, fill: float = 0, padding_mode: str = "constant") -> None:
        _margins(padding)
        self.padding, self.fill, self.padding_mode = padding, fill, padding_mode

    def _change(self, image: Any) -> Any:
        return _pixels.padded(image, _margins(self.padding), self.fill, self.padding_mode)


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
        self._require_defaults(pad_if_needed=pad_if_needed)
        _margins(padding or 0)
        self.size, self.padding, self.fill, self.padding_mode = _height_and_width(size), padding, fill, padding_mode

    def _change(self, image: Any) -> Any:
        image = _pixels.padded(image, _margins(self.padding or 0), self.fill, self.padding_mode)
        return _part_at_random(image, _height_and_width(self.size))

    def __setstate__(self, state: dict[str, Any]) -> None:
        # The first release saved `fill` and `padding_mode` in a `Pad`.
        vars(self).update(vars(state["_pad"]) if "_pad" in state else {}, **state)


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
        self._require_defaults(interpolation=interpolation, antialias=antialias)
        self.size, self.scale, self.ratio = _height_and_width(size), scale, ratio

    def _change(self, image: Any) -> Any:
        return _pixels.resized(self._part_of(image), *_height_and_width(self.size))

    def _part_of(self, image: Any) -> Any:
        height, width = _pixels.size_of(image)
        for _ in range(_TRIES_TO_FIT):
            area = height * width * _uniform(*self.scale)
            ratio = math.exp(_uniform(*map(math.log, self.ratio)))
            rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < rows <= height and 0 < columns <= width:
                return _part_at_random(image, (rows, columns))
        rows, columns = min(height, round(width / min(self.ratio))), min(width, round(height * max(self.ratio)))
        return _pixels.cropped(image, (height - rows) // 2, (width - columns) // 2, rows, columns)


class _RandomFlip(_Geometry):
    _dim: int

    def __init__(self, p: float = 0.5) -> None:
        self.p = p

    def _change(self, image: Any) -> Any:
        return _pixels.flipped(image, self._dim) if _uniform() < self.p else image


class RandomHorizontalFlip(_RandomFlip):
    """Mirrors an image with the probability `p`."""

    _dim = -1


class RandomVerticalFlip(_RandomFlip):
    """Turns an image upside down with the probability `p`."""

    _dim = -2
