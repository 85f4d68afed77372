"""Normalisations, and resampling."""

import numpy as np

from op_records import FULL, HALF, Op, T, case, raises

F = "nn.functional."


def standardized(x, axes, eps):
    return x if x.size == 0 else (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def affine(x, weight, bias, shape=None):
    x = x if weight is None else x * weight.reshape(shape or weight.shape)
    return x if bias is None else x + bias.reshape(shape or bias.shape)


def per_channel(x):
    return (-1,) + (1,) * (x.ndim - 2)


def layer_norm(x, shape, weight=None, bias=None, eps=1e-5):
    return affine(standardized(x, tuple(range(-len(shape), 0)), eps), weight, bias)


def rms_norm(x, shape, weight=None, eps=0):
    return affine(x / np.sqrt((x * x).mean(tuple(range(-len(shape), 0)), keepdims=True) + eps), weight, None)


def group_norm(x, groups, weight=None, bias=None, eps=1e-5):
    grouped = x.reshape(len(x), groups, int(np.prod(x.shape[1:])) // groups)
    return affine(standardized(grouped, 2, eps).reshape(x.shape), weight, bias, per_channel(x))


def batch_norm(x, mean, var, weight=None, bias=None, training=False, momentum=0.1, eps=1e-5):
    shape = per_channel(x)
    if training:
        return affine(standardized(x, (0, *range(2, x.ndim)), eps), weight, bias, shape)
    return affine((x - mean.reshape(shape)) / np.sqrt(var.reshape(shape) + eps), weight, bias, shape)


def normalize(x, p=2, dim=1, eps=1e-12):
    return x / np.maximum((np.abs(x) ** p).sum(dim, keepdims=True) ** (1 / p), eps)


def cosine_similarity(a, b, dim=1, eps=1e-8):
    a, b = np.broadcast_arrays(a, b)
    return (normalize(a, 2, dim, eps) * normalize(b, 2, dim, eps)).sum(dim)


def cubic(distance):
    near = 1.25 * distance**3 - 2.25 * distance**2 + 1
    return near if distance <= 1 else -0.75 * (distance - 1) * (distance - 2) ** 2


def sample_weights(i, count, size, step, mode, align_corners):
    """How much each of `size` samples adds to the `i`th of `count` new ones."""
    row = np.zeros(size)
    source = i * (size - 1) / max(count - 1, 1) if align_corners else (i + 0.5) * step - 0.5
    if mode.startswith("nearest"):
        row[min(int((i + (0.5 if mode == "nearest-exact" else 0)) * step), size - 1)] = 1
    elif mode == "area":
        first, last = i * size // count, -(-(i + 1) * size // count)
        row[first:last] = 1 / (last - first)
    elif mode == "bicubic":
        for j in range(int(np.floor(source)) - 1, int(np.floor(source)) + 3):
            row[np.clip(j, 0, size - 1)] += cubic(abs(source - j))
    else:
        row = np.maximum(1 - np.abs(np.clip(source, 0, size - 1) - np.arange(size)), 0)
    return row


def interpolate(x, size=None, scale_factor=None, mode="nearest", align_corners=None, recompute_scale_factor=None):
    given = np.broadcast_to(scale_factor if size is None else size, x.ndim - 2)
    for axis, number in enumerate(given, 2):
        old = x.shape[axis]
        new = int(old * number) if size is None else number
        step = 1 / number if size is None and not recompute_scale_factor else old / new
        matrix = np.array([sample_weights(i, new, old, step, mode, align_corners) for i in range(new)])
        x = np.moveaxis(np.moveaxis(x, axis, -1) @ matrix.T, -1, axis)
    return x


MEAN, VARIANCE = T(3, grad=False), T(3, low=0.5, grad=False)

OPS = [
    Op(
        F + "layer_norm",
        layer_norm,
        [
            case(T(3, 37), [37], T(37), T(37)),
            case(T(2, 3, 4), [3, 4], T(3, 4), eps=0.1),
            case(T(5), [5], None, T(5)),
            case(T(2, 5), [5]),
            case(T(0, 4), [4], T(4), T(4)),
            case(T(2, 5), [5], T(5, dtype="float32"), T(5, dtype="float32")).only(*HALF),
        ],
        errors=[
            raises(RuntimeError, "normalized_shape", T(2, 3), [2]),
            raises(RuntimeError, "normalized_shape", T(2, 3), []),
            raises(RuntimeError, "weight", T(2, 3), [3], T(2)),
            raises(RuntimeError, "float64", T(2, 3), [3], T(3, dtype="float64")),
        ],
    ),
    Op(
        F + "rms_norm",
        rms_norm,
        [case(T(3, 37), [37], T(37)), case(T(2, 3, 4), [3, 4], eps=0.1), case(T(0, 4), [4], T(4))],
        errors=[raises(RuntimeError, "normalized_shape", T(2, 3), [2])],
    ),
    Op(
        F + "group_norm",
        group_norm,
        [case(T(2, 6, 2, 3), 2, T(6), T(6)), case(T(3, 8), 2, eps=0.1), case(T(2, 3, 5), 3, T(3)), case(T(0, 4, 2), 2)],
        errors=[raises(RuntimeError, "3 groups", T(2, 4), 3)],
    ),
    Op(
        F + "batch_norm",
        batch_norm,
        [
            case(T(4, 3, 2, 5), MEAN, VARIANCE, T(3), T(3), True),
            case(T(6, 3), None, None, training=True, eps=0.1),
            case(T(0, 3), MEAN, VARIANCE, training=True),
            case(T(2, 3, 4), MEAN, VARIANCE, T(3), T(3)),
            case(T(1, 3), MEAN, VARIANCE),
        ],
        errors=[
            raises(ValueError, "more than 1 value", T(1, 3), None, None, training=True),
            raises(RuntimeError, "running_mean", T(2, 3), None, None),
            raises(RuntimeError, "running_mean", T(2, 4), MEAN, VARIANCE),
        ],
    ),
    Op(
        F + "normalize",
        normalize,
        [case(T(3, 5)), case(T(2, 3, 4), 1.0, -1), case(T(0, 3)), case(T.of([[0.0, 0.0]])).only(*FULL).kinked()],
    ),
    Op(
        F + "cosine_similarity",
        cosine_similarity,
        [case(T(3, 5), T(3, 5)), case(T(2, 1, 4), T(3, 1), -1), case(T(0, 3), T(3))],
    ),
    Op(
        F + "interpolate",
        interpolate,
        [
            case(T(2, 2, 3, 2), scale_factor=2),
            case(T(1, 2, 5, 7), (7, 3)),
            case(T(1, 2, 5), scale_factor=1.75),
            case(T(1, 1, 2, 2, 3), scale_factor=(1, 2, 1.5)),
            case(T(1, 2, 5, 7), (9, 3), mode="nearest-exact"),
            case(T(0, 2, 3), 6),
            case(T(2, 2, 5), 8, mode="linear"),
            case(T(1, 2, 3, 2), scale_factor=(3, 2), mode="bilinear"),
            case(T(1, 2, 5), 1, mode="linear", align_corners=True),
            case(T(1, 2, 3, 5), scale_factor=1.7, mode="bilinear"),
            case(T(1, 2, 3, 5), scale_factor=1.7, mode="bilinear", recompute_scale_factor=True),
            case(T(1, 2, 3, 5), (6, 3), mode="bilinear", align_corners=True),
            case(T(1, 1, 2, 3, 2), 3, mode="trilinear"),
            case(T(1, 2, 4, 5), (7, 3), mode="bicubic"),
            case(T(1, 2, 4, 5), scale_factor=2, mode="bicubic", align_corners=True),
            case(T(1, 2, 5, 7), (2, 3), mode="area"),
            case(T(1, 2, 7), 3, mode="area"),
        ],
        errors=[
            raises(ValueError, "exactly one", T(1, 2, 3)),
            raises(ValueError, "2 numbers", T(1, 2, 3), (2, 2)),
            raises(ValueError, "align_corners", T(1, 2, 3), 2, align_corners=True),
            raises(NotImplementedError, "bilinear", T(1, 2, 3), 2, mode="bilinear"),
            raises(NotImplementedError, "lumpy", T(1, 2, 3), 2, mode="lumpy"),
            raises(RuntimeError, "size 3 to 0", T(1, 2, 3), 0),
        ],
    ),
]
