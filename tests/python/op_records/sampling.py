"""Sampling images at any points, and resizing them with a filter."""

import itertools
import math

import numpy as np

from op_records import FULL, Op, T, case, raises

F = "nn.functional."
MODES, PADDINGS = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")


def cubic(distance, a):
    d = np.abs(distance)
    return np.where(d < 1, (a + 2) * d**3 - (a + 3) * d**2 + 1, np.where(d < 2, a * (d**3 - 5 * d**2 + 8 * d - 4), 0))


def weights_along(coordinate, size, mode, padding, corners):
    """The weight of each pixel of one dimension."""

    def padded(x):
        low, high = (0, size - 1) if corners else (-0.5, size - 0.5)
        while padding == "reflection" and size > 1 and not low <= x <= high:
            x = 2 * (low if x < low else high) - x
        return x if padding == "zeros" else min(max(x, 0), size - 1)

    x = (coordinate + 1) / 2 * (size - 1) if corners else ((coordinate + 1) * size - 1) / 2
    pixels = np.arange(size)
    if mode == "bicubic":
        return sum(cubic(x - j, -0.75) * (pixels == padded(j)) for j in range(math.floor(x) - 1, math.floor(x) + 3))
    return pixels == round(padded(x)) if mode == "nearest" else np.maximum(1 - np.abs(pixels - padded(x)), 0)


def grid_sample(x, grid, mode="bilinear", padding_mode="zeros", align_corners=False):
    y = np.zeros((*x.shape[:2], *grid.shape[1:-1]))
    for n, *place in np.ndindex(grid.shape[:-1]):
        rest = x[n]
        for coordinate in grid[(n, *place)]:
            rest = rest @ weights_along(coordinate, rest.shape[-1], mode, padding_mode, align_corners)
        y[(n, ..., *place)] = rest
    return y


def by_number(x, grid, mode, padding, corners):
    return grid_sample(x, grid, MODES[mode], PADDINGS[padding], corners)


def affine_grid(theta, size, align_corners=False):
    axes = [np.linspace(-1, 1, n) * (1 if align_corners else 1 - 1 / n) for n in size[2:]]
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(size[2:])], -1)
    return np.einsum("...j,nij->n...i", points, theta)


FILTERS = {
    "bilinear": lambda d: np.maximum(1 - np.abs(d), 0),
    "bicubic": lambda d: cubic(d, -0.5),
    "lanczos": lambda d: np.sinc(d) * np.sinc(d / 3) * (np.abs(d) < 3),
}


def antialiased(x, size=None, scale_factor=None, *, mode, antialias):
    for axis in (3, 2):
        count = size[axis - 2] if size else int(x.shape[axis] * scale_factor)
        step = 1 / scale_factor if scale_factor else x.shape[axis] / count
        offsets = np.arange(x.shape[axis])[:, None] + 0.5 - (np.arange(count) + 0.5) * step
        weights = FILTERS[mode](offsets / max(step, 1))
        x = (x.swapaxes(axis, -1) @ (weights / weights.sum(0))).swapaxes(axis, -1)
    return x


def points(*shape):
    return T(*shape, low=-2.3, high=2.3)


IMAGES, VOLUMES = (T(2, 2, 3, 4), points(2, 3, 2, 2)), (T(1, 2, 2, 3, 2), T(1, 2, 2, 1, 3, low=-1.4, high=1.4))
BYTES = T(1, 3, 9, 14, low=0, high=256)

OPS = [
    Op(
        F + "grid_sample",
        grid_sample,
        [
            *(case(*IMAGES, *options) for options in itertools.product(MODES, PADDINGS, (False, True))),
            *(case(*VOLUMES, mode, padding, mode == "nearest") for mode in MODES[:2] for padding in PADDINGS),
            case(T(1, 1, 1, 1), points(1, 2, 2, 2), "bilinear", "reflection", True),
            case(T(2, 9, 3, 2), points(2, 2, 3, 2), align_corners=True),
            case(T(0, 2, 3, 3), points(0, 2, 2, 2), align_corners=False),
            case(T(1, 2, 3, 3), points(1, 0, 2, 2), align_corners=False),
        ],
        FULL,
        [
            raises(ValueError, "'linear'", *IMAGES, "linear"),
            raises(RuntimeError, "only images", *VOLUMES, "bicubic"),
            raises(RuntimeError, r"\[2, 3, 2, 3\]", T(2, 2, 3, 4), T(2, 3, 2, 3)),
        ],
        tolerance=2,
    ),
    Op("grid_sampler_2d", by_number, [case(*IMAGES, 2, 1, True)], FULL, aliases=["grid_sampler"], tolerance=2),
    Op("grid_sampler_3d", by_number, [case(*VOLUMES, 0, 2, False)], FULL, tolerance=2),
    Op(
        F + "affine_grid",
        affine_grid,
        [
            case(T(2, 2, 3), (2, 1, 3, 4), True),
            case(T(2, 2, 3), (2, 1, 1, 4), False),
            case(T(1, 3, 4), (1, 1, 2, 3, 2), False),
        ],
        FULL,
        [raises(ValueError, r"\[1, 2, 3\]", T(1, 3, 4), (1, 1, 2, 2), False)],
    ),
    Op(
        F + "interpolate antialias",
        antialiased,
        [
            *(case(T(1, 2, 9, 4), (4, 7), mode=mode, antialias=True) for mode in FILTERS),
            *(case(T(2, 1, 3, 11), (5, 2), mode=mode, antialias=True) for mode in FILTERS),
            case(T(1, 1, 3, 4), (5, 1), mode="bilinear", antialias=True).differs("PyTorch garbles a width of 1"),
            case(T(1, 1, 7, 8), scale_factor=0.6, mode="bicubic", antialias=True),
            case(T(0, 2, 4, 4), (2, 2), mode="bilinear", antialias=True),
        ],
        FULL,
        [raises(ValueError, "`antialias`", T(1, 1, 4), 2, mode="linear", antialias=True)],
    ),
    # test_nn_functional.py holds these against the results for floats.
    Op(
        F + "interpolate uint8",
        None,
        [
            case(BYTES, size, mode=mode, antialias=antialias, align_corners=corners)
            for size, corners in (((4, 5), False), ((13, 17), False), ((9, 6), True))
            for mode in ("bilinear", "bicubic")
            for antialias in (False, True)
        ],
        ("uint8",),
    ),
]
