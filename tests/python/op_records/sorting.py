import numpy as np

from . import ALL, BOOL, FLOATING, FULL, INTEGER, REAL, DType, Op, T, case, raises

NAN, INF = np.nan, np.inf
SPECIAL = T.of([1, NAN, -0.0, INF, 0.0, -INF, -NAN, -1, -0.0], grad=False)


def argsort(x, dim=-1, descending=False, stable=True):
    if x.ndim == 0:
        return np.int64(0)
    if not descending:
        return np.argsort(x, dim, kind="stable")
    return np.flip(x.shape[dim] - 1 - np.argsort(np.flip(x, dim), dim, kind="stable"), dim)


def sort(x, dim=-1, descending=False, stable=True):
    order = argsort(x, dim, descending)
    return np.take_along_axis(x, order, dim) if x.ndim else x, order


def topk(x, k, dim=-1, largest=True):
    return [result.take(range(k), dim) for result in sort(x, dim, largest)]


def median(x, dim=None, keepdim=False):
    if dim is None:
        return median(x.ravel(), 0)[0]
    middle = argsort(x, dim).take([(x.shape[dim] - 1) // 2], dim)
    position = np.where(np.isnan(x).any(dim, keepdims=True), np.isnan(x).argmax(dim, keepdims=True), middle)
    return [result if keepdim else result.squeeze(dim) for result in (np.take_along_axis(x, position, dim), position)]


def unique(x, return_inverse=False, return_counts=False, dim=None):
    values, inverse, counts = np.unique(x, return_inverse=True, return_counts=True, axis=dim)
    inverse = inverse.reshape(x.shape if dim is None else -1)
    return [values] + [inverse] * return_inverse + [counts] * return_counts


def searchsorted(sequence, values, right=False, side=None, out_int32=False, sorter=None):
    if sequence.ndim > 1:
        return np.stack([searchsorted(*pair, right) for pair in zip(sequence, values)])
    found = np.searchsorted(sequence, values, side or ("right" if right else "left"), sorter)
    return found.astype(np.int32 if out_int32 else np.int64)


def scan(function):
    def reference(x, dim, dtype=None):
        return function(x, dim, dtype=np.int64 if x.dtype.kind in "biu" and not dtype else dtype).reshape(x.shape)

    return reference


ORDERS = [
    case(T(70), stable=True),
    case(T(3, 20, 2), dim=1, descending=True, stable=True),
    case(T()),
    case(T(0, 3), 0),
    *(case(SPECIAL, descending=descending, stable=True).only(*FLOATING) for descending in (False, True)),
]
SCANS = [
    case(T(2, 5, 3, low=-2, high=2), 1),
    case(T(3, 6, low=-2, high=2), -1),
    case(T(), 0),
    case(T(0, 2), 1),
    case(T(4), 0, dtype=DType("float64")).only("int32", "float64"),
]
ZEROS = T.of([[2, 0, 3, 4, 1], [0, 2, 0, 3, 0], [2, 3, 1, -1, 0], [2, 0, 0, 3, 2]])

OPS = [
    Op("sort", sort, ORDERS, BOOL + REAL, errors=[raises(RuntimeError, "no order", T(2, dtype="complex64"))]),
    Op("argsort", argsort, ORDERS, BOOL + REAL, errors=[raises(IndexError, "argsort", T(2), 1)]),
    Op(
        "topk",
        topk,
        [
            case(T(2, 200), 3).only(*FULL),
            case(T(9, 2), 4, 0, False).only(*FLOATING),
            case(T.of([5, 1, 7, 3]), 4),
            case(T(2, 3), 0),
            case(T.of([1, NAN, INF], grad=False), 2).only(*FLOATING),
        ],
        REAL,
        errors=[raises(RuntimeError, "`k` is 4.* 3 elements", T(3), 4)],
    ),
    Op(
        "median",
        median,
        [
            case(T(3, 4)),
            case(T(3, 6), 1),
            case(T(5, 2), 0, True),
            case(T.of([1, 2, 2, 3])).kinked(),
            case(T.of([[1, NAN, 0, NAN], [4, 3, 2, 1]], grad=False), 1).only(*FLOATING),
        ],
        REAL,
        errors=[raises(IndexError, "empty", T(2, 0), 1)],
    ),
    Op(
        "unique",
        unique,
        [
            case(T(40, then=np.round, grad=False)),
            case(T(4, 5, then=np.round, grad=False), return_inverse=True, return_counts=True),
            case(T(2, 30, low=0, then=np.round, grad=False), return_inverse=True, return_counts=True, dim=1),
            case(T(grad=False), return_inverse=True),
            case(T(0, grad=False), return_counts=True),
        ],
        BOOL + REAL,
        call=lambda torch, x, **options: x.unique(**options),
    ),
    Op(
        "bincount",
        lambda x, minlength=0: np.bincount(x, minlength=minlength),
        [case(T(30, low=0, high=9)), case(T(3, low=0), minlength=7), case(T(0), minlength=2)],
        INTEGER,
        errors=[raises(RuntimeError, "value -1", T.of([1, -1])), raises(RuntimeError, "vector", T(2, 2, low=0))],
    ),
    Op("bincount with weights", np.bincount, [case(T(30, low=0, high=9, dtype="int64"), T(30, grad=False))], FULL),
    Op(
        "searchsorted",
        searchsorted,
        [
            case(T(9, then=np.sort), T(3, 40)),
            case(T(2, 9, then=np.sort), T(2, 70, then=np.sort), right=True),
            case(T(9, then=np.sort), 0.5, side="right", out_int32=True),
            case(T.of([3, 1, 2]), T(5), sorter=T.of([1, 2, 0], "int64")),
            case(T(0), T(2)),
            case(T.of([-INF, 0, INF]), SPECIAL).only(*FLOATING),
        ],
        REAL,
        errors=[raises(RuntimeError, "last dimension", T(2, 3), T(3, 3))],
        derivatives=0,
    ),
    Op("cumsum", scan(np.cumsum), SCANS, ALL, errors=[raises(IndexError, "cumsum", T(2), 1)], tolerance=4),
    Op("cumprod", scan(np.cumprod), [*SCANS, case(ZEROS, 1).only(*FULL), case(ZEROS, 0).only(*FULL)], ALL, tolerance=4),
]
