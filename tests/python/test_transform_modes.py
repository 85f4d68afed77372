"""Transforms of Pillow images in every mode, and of tensors with holes."""

import math

import numpy as np
import pytest

import treadle
from treadle.vision import transforms

Image = pytest.importorskip("PIL.Image")

MODES = ["1", "L", "LA", "P", "PA", "RGB", "RGBA", "CMYK", "YCbCr", "I", "I;16", "I;16B", "F"]


def picture(mode):
    size = 6, 4
    length = len(Image.new(mode, size).tobytes())
    rng = np.random.default_rng(0)
    image = Image.frombytes(mode, size, rng.random(24, "f").tobytes() if mode == "F" else rng.bytes(length))
    if mode in ("P", "PA"):
        image.putpalette(rng.bytes(768))
    return image


def around(array, *widths, **options):
    return np.pad(array, [*widths, (0, 0)][: array.ndim], **options)


MOVES = {
    "crop": (transforms.CenterCrop(2), lambda a: a[1:3, 2:4]),
    "wide crop": (transforms.CenterCrop((2, 9)), lambda a: around(a[1:3], (0, 0), (1, 2))),
    "random crop": (transforms.RandomCrop((6, 8), 1), lambda a: around(a, (1, 1), (1, 1))),
    "fill": (transforms.Pad((1, 2), fill=1), lambda a: around(a, (2, 2), (1, 1), constant_values=1)),
    "reflect": (transforms.Pad((1, 2, 3, 0), 0, "reflect"), lambda a: around(a, (2, 0), (1, 3), mode="reflect")),
    "mirror": (transforms.RandomHorizontalFlip(1), lambda a: a[:, ::-1]),
    "turn": (transforms.RandomVerticalFlip(1), lambda a: a[::-1]),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("transform", "expected"), MOVES.values(), ids=MOVES)
def test_moving_pixels_keeps_their_mode_and_palette(mode, transform, expected):
    image = picture(mode)
    moved = transform(image)
    assert (moved.mode, moved.getpalette()) == (mode, image.getpalette())
    assert np.asarray(moved).tolist() == expected(np.asarray(image)).tolist()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("transform", [transforms.Resize((7, 3)), transforms.RandomResizedCrop((7, 3))], ids=repr)
def test_resizing_keeps_the_mode_and_invents_no_label(mode, transform):
    image = picture(mode)
    resized = transform(image)
    assert (resized.mode, resized.size, resized.getpalette()) == (mode, (3, 7), image.getpalette())
    if mode in ("1", "P", "PA"):
        assert set(np.unique(resized)) <= set(np.unique(image))


def test_a_transparent_pixel_lends_no_colour():
    for pixels in [[255, 0, 0, 255], [0, 255, 0, 0]], [[255, 255], [0, 0]]:
        blended = transforms.Resize((1, 1))(Image.fromarray(np.uint8([pixels])))
        assert list(blended.getpixel((0, 0))) == [*pixels[0][:-1], 128]


@pytest.mark.parametrize("order", "<>")
def test_sixteen_bits_keep_their_values(order):
    image = Image.fromarray(np.array([[1000, 65000]], f"{order}u2"))
    assert transforms.ToTensor()(image).tolist() == [[[1000, 65000]]]
    scaled = transforms.v2.ToDtype(treadle.float64, scale=True)(transforms.v2.ToImage()(image))
    assert scaled.flatten().tolist() == pytest.approx([1000 / 65535, 65000 / 65535])
    assert transforms.ToTensor()(transforms.Resize((1, 1))(image)).item() == 33000


def test_single_bits_become_ones_or_bools():
    image = Image.fromarray(np.array([[True, False]]))
    mask = transforms.PILToTensor()(image)
    assert (transforms.ToTensor()(image).tolist(), mask.dtype, mask.sum().item()) == ([[[1, 0]]], treadle.bool, 1)


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "CMYK", "YCbCr", "I", "I;16", "F"])
def test_a_tensor_becomes_an_image_of_the_mode_that_is_asked_for(mode):
    image = picture(mode)
    assert transforms.ToPILImage(mode)(transforms.PILToTensor()(image)) == image


@pytest.mark.parametrize("size", [(2, 3), (4, 5), (3, 6), (9, 17), (1, 1)])
def test_a_tensor_is_resized_as_pillow_does(size):
    image = picture("F")
    resized = transforms.Resize(size)(transforms.ToTensor()(image))
    np.testing.assert_allclose(resized[0].numpy(), transforms.Resize(size)(image), atol=1e-6)


@pytest.mark.parametrize("hole", [math.nan, math.inf])
@pytest.mark.parametrize("size", [8, 5, 48, (16, 24)])
def test_a_hole_spoils_only_the_pixels_that_it_has_a_share_in(hole, size):
    marked = treadle.zeros(1, 16, 16)
    marked[0, 7, 0] = 1
    has_share = transforms.Resize(size)(marked) > 0
    resized = transforms.Resize(size)(treadle.ones(1, 16, 16).masked_fill(marked > 0, hole))
    assert 0 < has_share.sum() < has_share.numel() / 8
    treadle.testing.assert_close(resized, treadle.where(has_share, hole, 1.0), equal_nan=True)


def test_a_setting_that_is_changed_later_takes_effect_or_is_refused():
    image = treadle.ones(1, 8, 8)
    for kind in transforms.Resize, transforms.CenterCrop, transforms.RandomCrop, transforms.RandomResizedCrop:
        transform = kind(4)
        transform.size = 2
        assert transform(image).shape == (1, 2, 2)
    for transform in transforms.Pad(0), transforms.RandomCrop(10):
        transform.padding, transform.fill = 1, 2
        assert transform(image).sum() == 64 + 36 * 2
    with pytest.raises(NotImplementedError, match="`interpolation`"):
        transforms.Resize(2).interpolation = 0
