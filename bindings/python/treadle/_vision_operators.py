"""What torchvision's two compiled libraries define: operators on boxes, and the coding of images, through Pillow."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any, NoReturn

import treadle
from treadle import _C, Tensor
from treadle._absent import absence

#: By the value of torchvision's `ImageReadMode`.
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def _read_file(path: str) -> Tensor:
    try:
        with open(path, "rb") as file:
            return _C.from_bytes(file.read(), treadle.uint8)
    except OSError as error:
        raise RuntimeError(f"read_file: {error}") from error


def _bytes_of(data: Tensor, op: str) -> bytes:
    if data.dtype != treadle.uint8 or data.dim() != 1 or not data.numel():
        raise RuntimeError(
            f"{op}: expected a vector of uint8 that is not empty, but got {data.dtype} {list(data.shape)}"
        )
    return _C.to_bytes(data)


def _write_file(path: str, data: Tensor) -> None:
    content = _bytes_of(data, "write_file")
    with open(path, "wb") as file:
        file.write(content)


def _channels_first(image: Any) -> Tensor:
    import numpy

    pixels = treadle.tensor(numpy.asarray(image), device="cpu")
    return pixels[None] if pixels.dim() == 2 else pixels.permute(2, 0, 1)


def _in_mode(image: Any, mode: int) -> Any:
    is_deep = image.format == "PNG" and any(";16" in str(tile[3]) for tile in image.tile)
    if is_deep and (image.mode != "I;16" or mode > 1):
        raise NotImplementedError("decode_png: of images with 16 bits, only grey ones are supported, and only as grey")
    if is_deep:
        return image
    if mode and image.format == "JPEG":
        image.draft(_MODES[mode], None)  # the stored luminance, not one that is computed from rounded colours
    wanted = _MODES.get(mode, "L" if image.mode == "1" else image.mode)
    return image if image.mode == wanted else image.convert(wanted)


def _decoder(op: str, *formats: str) -> Callable[..., Tensor]:
    def decode(data: Tensor, mode: int = 0, apply_exif_orientation: bool = False) -> Tensor:
        from PIL import Image, ImageOps, ImageSequence

        try:
            image = Image.open(io.BytesIO(_bytes_of(data, op)), formats=formats)
            if image.format == "GIF":
                frames = [_channels_first(frame.convert("RGB")) for frame in ImageSequence.Iterator(image)]
                return treadle.stack(frames).squeeze(0)
            converted = _in_mode(image, mode)
            return _channels_first(ImageOps.exif_transpose(converted) if apply_exif_orientation else converted)
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise RuntimeError(f"{op}: the data is no whole image in {' or '.join(formats)}: {error}") from error

    return decode


def _encoder(op: str, format: str, option: str, allowed: range) -> Callable[[Tensor, int], Tensor]:
    def encode(data: Tensor, setting: int) -> Tensor:
        from PIL import Image

        if data.dtype != treadle.uint8 or data.dim() != 3 or len(data) not in (1, 3):
            raise RuntimeError(f"{op}: expected uint8 of [1 or 3, H, W], but got {data.dtype} {list(data.shape)}")
        if setting not in allowed:
            raise RuntimeError(f"{op}: the {option} must be from {allowed[0]} to {allowed[-1]}, not {setting}")
        file = io.BytesIO()
        Image.fromarray(data.permute(1, 2, 0).squeeze(2).numpy()).save(file, format, **{option: setting})
        return _C.from_bytes(file.getvalue(), treadle.uint8)

    return encode


def _deform_conv2d(input: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *numbers: Any) -> Tensor:
    """The numbers are three pairs, two counts of groups, which the shapes tell too, and whether there is a mask."""
    geometry = {"stride": numbers[0:2], "padding": numbers[2:4], "dilation": numbers[4:6]}
    return _C.private.deform_conv2d(input, weight, offset, mask if numbers[8] else None, bias, **geometry)


def _without_second_result(name: str) -> Callable[..., Any]:
    """torchvision's second result only serves its own derivative."""
    return lambda *args, **kwargs: (getattr(_C.private, name)(*args, **kwargs), None)


def _lacking(name: str) -> Callable[..., NoReturn]:
    def refuse(*_args: Any, **_kwargs: Any) -> NoReturn:
        raise NotImplementedError(absence(f"torchvision's operator {name}", "libraries.md"))

    return refuse


_POOLS = ("roi_pool", "ps_roi_align", "ps_roi_pool")
#: torchvision registers rules for these when it is imported.
_LACKING = (
    "box_iou_rotated",
    "qnms",
    "qroi_align",
    *(f"_{op}_backward" for op in ("roi_align", "deform_conv2d", *_POOLS)),
)

#: The operators of each library, by the name of its file.
LIBRARIES: dict[str, dict[str, Callable[..., Any]]] = {
    "_C": {
        "torchvision::_cuda_version": lambda: -1,
        "torchvision::nms": _C.private.nms,
        "torchvision::roi_align": _C.private.roi_align,
        "torchvision::deform_conv2d": _deform_conv2d,
        **{f"torchvision::{name}": _without_second_result(name) for name in _POOLS},
        **{f"torchvision::{name}": _lacking(name) for name in _LACKING},
    },
    "image": {
        "image::read_file": _read_file,
        "image::write_file": _write_file,
        "image::decode_image": _decoder("decode_image", "JPEG", "PNG", "GIF", "WEBP"),
        **{
            f"image::decode_{kind}": _decoder(f"decode_{kind}", kind.upper()) for kind in ("jpeg", "png", "gif", "webp")
        },
        "image::encode_jpeg": _encoder("encode_jpeg", "JPEG", "quality", range(1, 101)),
        "image::encode_png": _encoder("encode_png", "PNG", "compress_level", range(10)),
    },
}
