"""Looking at batches of images."""

from __future__ import annotations

import contextlib
import os
import struct
import zlib
from typing import Any, BinaryIO

import treadle
from treadle._C import Tensor

__all__ = ["make_grid", "save_image"]


def make_grid(
    tensor: Tensor | list[Tensor],
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    """One picture [channels, height, width] of a batch of images, `nrow` to a row. Grey ones get three channels.

    `normalize` maps `value_range`, or else the range of the batch or with `scale_each` of each image, to [0, 1].
    """
    images = treadle.stack(tensor) if isinstance(tensor, list) else tensor
    if not isinstance(images, Tensor):
        raise TypeError(f"make_grid: expected a tensor or a list of tensors, but got {type(tensor).__name__}")
    if not 2 <= images.dim() <= 4 or images.numel() == 0:
        raise ValueError(f"make_grid: expected one image or a batch of them, but got the shape {list(images.shape)}")
    if nrow < 1 or padding < 0:
        raise ValueError(f"make_grid: `nrow` must be positive and `padding` not negative, not {nrow} and {padding}")
    images = images.detach()[(None,) * (4 - images.dim())]
    if images.shape[1] == 1:
        images = images.repeat(1, 3, 1, 1)
    if normalize:
        images = _stretched(images, value_range, (1, 2, 3) if scale_each else (0, 1, 2, 3))
    count, channels, height, width = images.shape
    if count == 1:
        return images[0]

    columns = min(nrow, count)
    rows = -(-count // columns)
    cells = images.new_full((rows * columns, channels, padding + height, padding + width), pad_value)
    cells[:count, :, padding:, padding:] = images
    tiled = cells.unflatten(0, (rows, columns)).permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)
    return treadle.nn.functional.pad(tiled, (0, padding, 0, padding), value=pad_value)


def save_image(
    tensor: Tensor | list[Tensor], fp: str | os.PathLike[str] | BinaryIO, format: str | None = None, **kwargs: Any
) -> None:
    """Saves `make_grid(tensor, **kwargs)`, whose values are in [0, 1]. Formats other than PNG need Pillow."""
    grid = make_grid(tensor, **kwargs).float()
    if grid.shape[0] not in _PNG_COLOUR_TYPES:
        raise ValueError(f"save_image: an image has 1 to 4 channels, but this has {grid.shape[0]}")
    pixels = (grid * 255 + 0.5).clamp(0, 255).to(treadle.uint8).permute(1, 2, 0).cpu().contiguous().numpy()

    is_path = isinstance(fp, str | os.PathLike)
    name = os.fspath(fp) if isinstance(fp, str | os.PathLike) else str(getattr(fp, "name", ""))
    kind = format or os.path.splitext(name)[1][1:]
    if not kind:
        raise ValueError("save_image: give a `format`, or a file name with an extension")
    if kind.lower() != "png":
        _pillow(kind).fromarray(pixels).save(fp, format)
        return
    file: Any
    with open(name, "wb") if is_path else contextlib.nullcontext(fp) as file:
        file.write(_png(pixels))


def _stretched(images: Tensor, value_range: tuple[float, float] | None, dims: tuple[int, ...]) -> Tensor:
    if value_range is not None:
        low, high = value_range
        return (images.clamp(low, high) - low) / max(high - low, 1e-5)
    lowest, highest = images.amin(dims, keepdim=True), images.amax(dims, keepdim=True)
    return (images - lowest) / (highest - lowest).clamp(min=1e-5)


def _pillow(kind: str) -> Any:
    import importlib

    try:
        return importlib.import_module("PIL.Image")
    except ImportError:
        raise ImportError(f"save_image: writing {kind} needs Pillow; install it, or save a PNG") from None


_PNG_COLOUR_TYPES = {2: 4, 3: 2, 4: 6}
"""By the number of channels: grey with alpha, RGB, and RGBA."""


def _png(pixels: Any) -> bytes:
    """A PNG file of a byte array [height, width, channels]."""

    def chunk(kind: bytes, body: bytes) -> bytes:
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    height, width, channels = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 8, _PNG_COLOUR_TYPES[channels], 0, 0, 0)
    unfiltered_rows = b"".join(b"\0" + row.tobytes() for row in pixels)
    chunks = chunk(b"IHDR", header), chunk(b"IDAT", zlib.compress(unfiltered_rows)), chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)
