"""Resizing, cropping and flipping of a Pillow image, an array [height, width, ...] or a tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import treadle
from treadle._C import Tensor
from treadle.nn.functional import pad

Sizes = int | Sequence[int]


class _Geometry:
    """Works on a tensor, and gives back the kind of image that it got."""

    def _change(self, image: Tensor) -> Tensor:
        raise NotImplementedError

    def __call__(self, img: Any) -> Any:
        return self._change(img) if isinstance(img, Tensor) else _as_tensor(self._change, img)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value}' for name, value in vars(self).items())})"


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


def _height_and_width(size: Sizes) -> list[int]:
    return (_listed(size, (1, 2), least=1) * 2)[:2]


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
        self.size = _listed(size, (1, 2), least=1)

    def _change(self, image: Tensor) -> Tensor:
        old = list(image.shape[-2:])
        new = self.size if len(self.size) == 2 else [side * self.size[0] // min(old) for side in old]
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


class RandomCrop(_Geometry):
    """A part of an image at a random place. `padding` is one number, (across, down), or (left, top, right, bottom)."""

    def __init__(
        self,
        size: Sizes,
        padding: Sizes | None = None,
        pad_if_needed: bool = False,
        fill: float = 0,
        padding_mode: str = "constant",
    ) -> None:
        if pad_if_needed or padding_mode != "constant":
            raise NotImplementedError(f"RandomCrop: `{'pad_if_needed' if pad_if_needed else 'padding_mode'}`")
        self.size = _height_and_width(size)
        self.padding = (_listed(padding or 0, (1, 2, 4), least=0) * 4)[:4]
        self.fill = fill

    def _change(self, image: Tensor) -> Tensor:
        left, top, right, bottom = self.padding
        image = pad(image, [left, right, top, bottom], value=self.fill)
        for dim in (-2, -1):
            spare = image.shape[dim] - self.size[dim]
            if spare < 0:
                raise ValueError(f"RandomCrop: cannot take {self.size[dim]} pixels of {image.shape[dim]}")
            image = image.narrow(dim, int(treadle.randint(spare + 1, (), device="cpu")), self.size[dim])
        return image


class RandomHorizontalFlip(_Geometry):
    """Mirrors an image with the probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = p

    def _change(self, image: Tensor) -> Tensor:
        return image.flip(-1) if treadle.rand((), device="cpu") < self.p else image
