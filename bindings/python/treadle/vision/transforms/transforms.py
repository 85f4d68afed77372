"""The transforms. Those that change an image's size, or move its pixels, come from `_geometry`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import treadle
from treadle._C import Tensor
from treadle.vision.transforms._geometry import (
    CenterCrop,
    Pad,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
)

__all__ = [
    "CenterCrop",
    "Compose",
    "Grayscale",
    "Lambda",
    "Normalize",
    "PILToTensor",
    "Pad",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomVerticalFlip",
    "Resize",
    "ToPILImage",
    "ToTensor",
]

#: The modes of Pillow's that hold the same bytes.
_OTHER_READINGS = {"RGB": ("YCbCr", "HSV"), "RGBA": ("CMYK", "RGBX")}


class Compose:
    """Applies several transforms in turn."""

    def __init__(self, transforms: Sequence[Callable[[Any], Any]]) -> None:
        self.transforms = transforms

    def __call__(self, img: Any) -> Any:
        for transform in self.transforms:
            img = transform(img)
        return img

    def __repr__(self) -> str:
        return "".join(["Compose(\n", *(f"    {transform}\n" for transform in self.transforms), ")"])


class Lambda:
    """Any function as a transform."""

    def __init__(self, lambd: Callable[[Any], Any]) -> None:
        if not callable(lambd):
            raise TypeError(f"Lambda: expected a function, but got {type(lambd).__name__}")
        self.lambd = lambd

    def __call__(self, img: Any) -> Any:
        return self.lambd(img)

    def __repr__(self) -> str:
        return "Lambda()"


class ToTensor:
    """A Pillow image, or an array [height, width] or [height, width, channels], as [channels, height, width].

    Bytes and an image's single bits become floats in [0, 1], and its 16 bits int32; other numbers stay as they are.
    """

    def __call__(self, pic: Any) -> Tensor:
        mode = "" if isinstance(pic, Tensor) else getattr(pic, "mode", "")
        if mode == "1":
            pic = pic.convert("L")
        elif mode.startswith("I;16"):
            import numpy

            pic = numpy.asarray(pic).astype(numpy.int32)
        return _unit_range(_pixels_of("ToTensor", pic))

    def __repr__(self) -> str:
        return "ToTensor()"


class PILToTensor:
    """A Pillow image as [channels, height, width] of the same numbers."""

    def __call__(self, pic: Any) -> Tensor:
        return _pixels_of("PILToTensor", pic)

    def __repr__(self) -> str:
        return "PILToTensor()"


class ToPILImage:
    """Undoes `ToTensor`. It also takes an array [height, width] or [height, width, channels]."""

    def __init__(self, mode: str | None = None) -> None:
        self.mode = mode

    def __call__(self, pic: Any) -> Any:
        from PIL import Image

        pixels = pic.detach().cpu() if isinstance(pic, Tensor) else _pixels_of("ToPILImage", pic)
        if pixels.is_floating_point():
            pixels = pixels.float() if self.mode == "F" else (pixels * 255).to(treadle.uint8)
        array = (pixels if pixels.dim() == 2 else pixels.permute(1, 2, 0).squeeze(2)).numpy()
        image = Image.fromarray(array.view("uint16") if array.dtype == "int16" else array)
        if self.mode in (None, image.mode):
            return image
        if self.mode not in _OTHER_READINGS.get(image.mode, ()):
            raise ValueError(f"ToPILImage: `mode` is {self.mode!r}, but this image's is {image.mode!r}")
        return Image.frombytes(self.mode, image.size, image.tobytes())

    def __repr__(self) -> str:
        return "ToPILImage()"


class Grayscale:
    """The brightness of an image, in one channel or in three equal ones."""

    def __init__(self, num_output_channels: int = 1) -> None:
        if num_output_channels not in (1, 3):
            raise ValueError(f"Grayscale: `num_output_channels` must be 1 or 3, not {num_output_channels}")
        self.num_output_channels = num_output_channels

    def __call__(self, img: Any) -> Any:
        if hasattr(img, "getbands"):
            return img.convert("L").convert("L" if self.num_output_channels == 1 else "RGB")
        if not isinstance(img, Tensor) or img.dim() < 3 or img.shape[-3] not in (1, 3):
            raise TypeError("Grayscale: expected a Pillow image, or a tensor [..., 1 or 3, height, width]")
        if img.shape[-3] == 3:
            red, green, blue = img.split(1, -3)
            img = (0.2989 * red + 0.587 * green + 0.114 * blue).to(img.dtype)
        return img.repeat_interleave(self.num_output_channels, -3)

    def __repr__(self) -> str:
        return f"Grayscale(num_output_channels={self.num_output_channels})"


class Normalize:
    """(image - mean) / std for [..., channels, height, width], with one number for each channel or one for all."""

    def __init__(self, mean: Sequence[float] | float, std: Sequence[float] | float, inplace: bool = False) -> None:
        self.mean, self.std, self.inplace = mean, std, inplace

    def __call__(self, tensor: Tensor) -> Tensor:
        if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
            kind = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
            raise TypeError(f"Normalize: expected a floating tensor, as ToTensor gives, but got {kind}")
        if tensor.dim() < 3:
            raise ValueError(f"Normalize: expected [..., channels, height, width], but got {list(tensor.shape)}")
        means, deviations = _numbers(self.mean), _numbers(self.std)
        if 0 in deviations:
            raise ValueError(f"Normalize: `std` is {deviations}, which would divide by zero")
        if not {len(means), len(deviations)} <= {1, tensor.shape[-3]}:
            raise RuntimeError(
                f"Normalize: {len(means)} means and {len(deviations)} deviations do not fit {tensor.shape[-3]} channels"
            )
        result = (tensor - _along_channels(means, tensor)) / _along_channels(deviations, tensor)
        return tensor.copy_(result) if self.inplace else result

    def __repr__(self) -> str:
        return f"Normalize(mean={self.mean}, std={self.std})"


def _pixels_of(caller: str, pic: Any) -> Tensor:
    """A Pillow image or an array as [channels, height, width]."""
    import numpy

    if not isinstance(pic, numpy.ndarray):
        if not hasattr(pic, "getbands"):
            raise TypeError(f"{caller}: expected a Pillow image or a NumPy array, but got {type(pic).__name__}")
        pic = numpy.asarray(pic.convert("L")) > 0 if pic.mode == "1" else numpy.asarray(pic)
    if pic.ndim not in (2, 3):
        raise ValueError(f"{caller}: an image has 2 or 3 dimensions, but this has the shape {list(pic.shape)}")
    return treadle.tensor(numpy.ascontiguousarray(pic[None] if pic.ndim == 2 else pic.transpose(2, 0, 1)), device="cpu")


def _numbers(values: Any) -> list[float]:
    if hasattr(values, "tolist"):
        return values.reshape(-1).tolist()
    return [float(value) for value in values] if isinstance(values, Sequence) else [float(values)]


def _along_channels(numbers: list[float], image: Tensor) -> float | Tensor:
    return numbers[0] if len(numbers) == 1 else image.new_tensor(numbers).view(-1, 1, 1)


def _unit_range(image: Tensor) -> Tensor:
    return image / 255 if image.dtype == treadle.uint8 else image


def _steps_of(transform: Any) -> list[Any]:
    if type(transform) is not Compose:
        return [transform]
    return [step for part in transform.transforms for step in _steps_of(part)]


def _for_grey_batches(transform: Any) -> Callable[[Tensor], Tensor] | None:
    """The same transform for a whole tensor [count, height, width] at once, if it is made of ones that allow that."""
    steps = _steps_of(transform)
    if not steps or type(steps[0]) is not ToTensor or any(type(step) is not Normalize for step in steps[1:]):
        return None
    return Compose([lambda images: _unit_range(images.unsqueeze(1)), *steps[1:]])
