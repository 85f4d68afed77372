from math import inf, nan

import numpy as np

from . import ALL, COMPLEX, FLOATING, FULL, INTEGER, REAL, Op, T, case, elementwise, index, raises, within
from .creation import TYPED, made
from .reduction import along, everything, one_dim, several_dims, whole
from .view import view

holes = T.of([[1.0, nan, 3.0], [nan, -2.0, 0.5]])
with_holes = [case(holes).only(*FLOATING), case(holes, 1, keepdim=True).only(*FLOATING)]
parts = [case([T(3), T(3)]), case([T(2, 3), T(2, 3)]), case([T(), T()]), case([T(0), T(0)])]
shifts = [
    *elementwise(within(-100, 100), within(0, 7)),
    case(T(9), 2),
    case(T(4), T.of([61, 62, 63, 64])).only("int64"),
    case(T.of([8, -8]), -1).only("int32", "int64"),
]
ranks = [case(T()), case(T(3)), case(T(2, 0, 3))]


def cdist(a, b, p=2):
    return np.linalg.norm(a[..., :, None, :] - b[..., None, :, :], p, axis=-1)


def pairwise_distance(a, b, p=2, eps=1e-6, keepdim=False):
    return np.linalg.norm(a - b + eps, p, axis=-1, keepdims=keepdim)


def pixel_shuffle(x, r):
    *batch, channels, height, width = x.shape
    result = np.empty((*batch, channels // r**2, height * r, width * r), x.dtype)
    for i, j in np.ndindex(r, r):
        result[..., i::r, j::r] = x[..., i * r + j :: r * r, :, :]
    return result


OPS = [
    Op("clamp_min", np.maximum, [*elementwise(T, T), case(T(9), 1)], REAL),
    Op("clamp_max", np.minimum, [*elementwise(T, T), case(T(9), 1)], REAL),
    Op("frac", lambda x: x - np.trunc(x), elementwise(T)),
    Op("bitwise_left_shift", np.left_shift, shifts, INTEGER, aliases=["Tensor.__lshift__"]),
    Op("bitwise_right_shift", np.right_shift, shifts, INTEGER, aliases=["Tensor.__rshift__"]),
    Op("logspace", made(np.logspace), [case(-2, 1, 7, **TYPED), case(0, 3, 4, base=2, **TYPED)], FULL),
    view("ravel", np.ravel, ranks),
    view("atleast_1d", np.atleast_1d, ranks),
    view("atleast_2d", np.atleast_2d, ranks),
    view("hstack", np.hstack, parts, [raises(RuntimeError, "hstack", [])]),
    view("vstack", np.vstack, parts, [raises(RuntimeError, "vstack", [T(2), T(3)])], aliases=["row_stack"]),
    view("column_stack", np.column_stack, [*parts, case([T(2), T(2, 3)])]),
    view(
        "tensor_split",
        lambda x, where, dim=0: np.array_split(x, where, dim),
        [case(T(7), 3), case(T(2), 4), case(T(2, 6), [1, -2, 9], dim=1), case(T(0), 2)],
        [raises(RuntimeError, "sections", T(3), 0)],
    ),
    view(
        "take_along_dim",
        lambda x, indices, dim=None: np.take_along_axis(x, indices.ravel() if dim is None else indices, dim),
        [
            case(T(3, 4), index(3, 2, high=4), 1),
            case(T(3, 4), index(2, 1, low=-3, high=3), 0),
            case(T(1, 4), index(3, 0, high=4), dim=-1),
            case(T(3, 4), index(2, 2, high=12)),
        ],
        [raises(RuntimeError, r"\[2\]", T(3, 4), index(2, high=3), 0)],
    ),
    Op(
        "bucketize",
        lambda x, edges, right=False: np.searchsorted(edges, x, "right" if right else "left"),
        [case(T(2, 5), T.of([0, 1, 2])), case(T(9), T.of([0, 1, 2]), right=True), case(T(0), T.of([1]))],
        REAL,
        derivatives=0,
    ),
    Op(
        "diff",
        lambda x, n=1, dim=-1, **ends: np.diff(x, n, dim, **ends),
        [case(T(2, 5)), case(T(5, 2), 2, 0), case(T(3), prepend=T(1), append=T(2)), case(T(2), 5), case(T(0))],
        ALL,
        [raises(RuntimeError, "diff", T()), raises(RuntimeError, "-1", T(3), -1)],
        tolerance=2,
    ),
    Op(
        "isin",
        np.isin,
        [
            case(T(3, 4), T.of([2, 0, 2])),
            case(T.of([0, 1, 2]), 1, invert=True),
            case(T(2), T(0)),
            case(holes, holes).only(*FULL),
        ],
        REAL,
        derivatives=0,
    ),
    Op(
        "cross",
        lambda a, b, dim=0: np.cross(a, b, axis=dim),
        [case(T(3), T(3)), case(T(3, 3), T(3, 3)), case(T(2, 3), T(1, 3), dim=-1), case(T(0, 3), T(0, 3), 1)],
        ("int64", *FULL, *COMPLEX),
        [raises(RuntimeError, r"\[2\]", T(2), T(2))],
    ),
    view(
        "Tensor.fill_diagonal_",
        lambda x, value, wrap=False: np.fill_diagonal(y := x.copy(), value, wrap) or y,
        [case(T(3, 3), 1), case(T(4, 2), 0), case(T(0, 2), 1), case(T(8, 2), 1, wrap=True), case(T(2, 2, 2), 1)],
    ),
    Op(
        "aminmax",
        lambda x, **over: (along(np.min)(x, **over), along(np.max)(x, **over)),
        [*whole(), case(T(3, 4), dim=1, keepdim=True)],
        REAL,
    ),
    Op("nansum", along(np.nansum), [*everything, *with_holes], REAL),
    Op(
        "nanmean",
        along(lambda x, **over: np.nansum(x, **over) / (x == x).sum(**over)),
        [*whole(), *one_dim(), *several_dims, *with_holes],
    ),
    Op("dist", lambda a, b, p=2: np.linalg.norm((a - b).ravel(), p), [*elementwise(T, T), case(T(4), T(4), 1)], FULL),
    Op(
        "cdist",
        cdist,
        [case(T(3, 4), T(5, 4)), case(T(0, 4), T(2, 4)), *(case(T(2, 3, 4), T(2, 4), p=p) for p in (1, 3, inf))],
        FULL,
        [raises(RuntimeError, r"\[3, 4\].*\[3, 5\]", T(3, 4), T(3, 5))],
    ),
    Op(
        "nn.functional.pairwise_distance",
        pairwise_distance,
        [case(T(3, 4), T(4)), case(T(4), T(4), 1, 0.5, True), case(T(0, 4), T(0, 4))],
        FULL,
    ),
    Op("nn.functional.softsign", lambda x: x / (1 + abs(x)), elementwise(T), tolerance=2),
    view(
        "nn.functional.pixel_shuffle",
        pixel_shuffle,
        [case(T(8, 2, 3), 2), case(T(2, 9, 1, 2), 3), case(T(0, 4, 2, 2, grad=False), 2)],
        [raises(RuntimeError, r"r = 2.*\[6, 2, 2\]", T(6, 2, 2), 2), raises(RuntimeError, "positive", T(1, 2, 2), 0)],
    ),
]
