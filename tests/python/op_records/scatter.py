import numpy as np

from . import COMPLEX, FULL, Device, Op, T, case, index, mask, raises

SOME = ("int32", "bfloat16", *FULL)
REDUCERS = {"sum": np.sum, "prod": np.prod, "mean": np.mean, "amax": np.max, "amin": np.min}


def scatter_reduce(x, dim, positions, src, reduce, include_self=True):
    result, met = np.atleast_1d(x).copy(), {}
    for place in np.ndindex(np.atleast_1d(positions).shape):
        target = list(place)
        target[dim] = np.atleast_1d(positions)[place]
        met.setdefault(tuple(target), [result[tuple(target)]] * include_self).append(np.atleast_1d(src)[place])
    for target, values in met.items():
        total = REDUCERS[reduce](values)
        result[target] = np.floor(total) if x.dtype.kind == "i" else total
    return result.reshape(x.shape)


def index_reduce(x, dim, positions, source, reduce, include_self=True):
    spread = np.broadcast_to(positions.reshape(-1, *[1] * (x.ndim - 1 - dim)), source.shape)
    return scatter_reduce(x, dim, spread, source, reduce, include_self)


def masked_scatter(x, chosen, source):
    result, chosen = (part.copy() for part in np.broadcast_arrays(x, chosen))
    result[chosen] = source.ravel()[: chosen.sum()]
    return result


def written(key):
    """A copy with `src` at the key that the other arguments give."""

    def reference(x, src, *args):
        result = x.copy()
        result[key(*args)] = src
        return result

    return reference


def put(x, positions, source, accumulate=False):
    flat = x.flatten()
    np.add.at(flat, positions.ravel(), source.ravel()) if accumulate else flat.put(positions, source)
    return flat.reshape(x.shape)


def nonzero_static(x, size, fill_value=-1):
    return np.concatenate([np.argwhere(x), np.full((size, x.ndim), fill_value)])[:size]


def as_strided_scatter(torch, x, src):
    return torch.as_strided_scatter(x.contiguous(), src, (2, 2), (1, 3), 1)


TIES = T.of([2, 2, 1, 2]), 0, T.of([0, 0, 1, 1, 1], "int64"), T.of([2, 1, 3, 3, 0])
ZEROS = T.of([2, 0, 3]), 0, T.of([0, 0, 1, 2, 2], "int64"), T.of([0, -1, 3, 0, 0])

OPS = [
    Op(
        "scatter_reduce",
        scatter_reduce,
        [
            *(
                case(T(3, 4), 1, index(3, 5, high=3), T(3, 5), reduce, include_self=include_self)
                for reduce in REDUCERS
                for include_self in (True, False)
            ),
            case(T(), 0, index(high=1), T(), "amax"),
            case(T(3), 0, index(0, high=1), T(0), "mean"),
            case(*TIES, "amax").kinked(),
            case(*ZEROS, "prod"),
            case(T(2), 0, T.of([0, 0], "int64"), T.of([np.nan, 1], grad=False), "amin")
            .only(*FULL)
            .kinked()
            .differs("no NaN in gradients"),
        ],
        SOME,
        [
            raises(RuntimeError, "`reduce`", T(2), 0, index(2, high=2), T(2), "median"),
            raises(RuntimeError, "out of bounds", T(2), 0, T.of([2], "int64"), T(1), "amax"),
        ],
        tolerance=2,
    ),
    Op(
        "index_reduce",
        index_reduce,
        [
            case(T(4, 3), 0, index(6, high=3), T(6, 3), reduce, include_self=reduce != "amax")
            for reduce in ("prod", "mean", "amax", "amin")
        ],
        SOME,
        tolerance=2,
    ),
    Op(
        "masked_scatter",
        masked_scatter,
        [
            case(T(3, 4), mask(3, 4), T(2, 7)),
            case(T(2, 3, 4), mask(2, 3, 1), T(25)),
            case(T(4), mask(3, 4), T(12)),
            case(T(), mask(), T(1)),
            case(T(0, 2), mask(2), T(0)),
            case(T(2), T.of([0, 0], "bool"), T(0)),
        ],
        ("bool", *SOME, "complex64"),
        [raises(RuntimeError, "has 1 elements", T(2), T.of([1, 1], "bool"), T(1))],
    ),
    Op(
        "take",
        np.take,
        [case(T(3, 4), index(2, 3, low=-12, high=12)), case(T(), index(high=1)), case(T(3), index(0, high=1))],
        SOME,
        [raises(IndexError, "out of bounds", T(2), T.of([2], "int64"))],
    ),
    Op(
        "put",
        put,
        [case(T(3, 4), T.of([[7, -1], [0, 3]], "int64"), T(4)), case(T(2, 2), index(6, high=4), T(6), accumulate=True)],
        ("int32", *FULL, *COMPLEX),
        [raises(IndexError, "elements", T(2), index(2, high=2), T(3))],
        has_own_strides=True,
    ),
    Op(
        "select_scatter",
        written(lambda dim, position: (*[slice(None)] * dim, position)),
        [case(T(3, 4), T(3), 1, -1), case(T(3), T(), 0, 1)],
        SOME,
        [raises(RuntimeError, "shape", T(3, 4), T(1), 0, 0)],
    ),
    Op(
        "slice_scatter",
        written(lambda dim, *bounds: (*[slice(None)] * dim, slice(*bounds))),
        [case(T(3, 6), T(3, 2), 1, 1, 5, 2), case(T(3), T(0), 0, 2, 2)],
        SOME,
    ),
    Op(
        "diagonal_scatter",
        written(lambda offset: np.eye(3, 4, offset, dtype=bool)),
        [case(T(3, 4), T(3), 1), case(T(3, 4), T(1), -2)],
        SOME,
    ),
    Op(
        "as_strided_scatter",
        written(lambda: np.array([[1, 4], [2, 5]])),
        [case(T(7), T(2, 2))],
        SOME,
        call=as_strided_scatter,
        differs="PyTorch gives `input` the gradient of the elements that were overwritten",
    ),
    Op(
        "unravel_index",
        np.unravel_index,
        [case(index(2, 3, high=24), (2, 3, 4)), case(index(high=5), (5,))],
        ["int64"],
        [raises(TypeError, "integers", T(2, dtype="float32"), (2, 2))],
        has_own_strides=True,
    ),
    Op(
        "nonzero_static",
        nonzero_static,
        [case(mask(3, 4), size=2), case(mask(5), size=7, fill_value=9), case(mask(0, 2), size=1)],
        ["bool"],
    ),
    *(
        Op(
            name,
            lambda rows, columns, offset, device, name=name: np.array(getattr(np, name)(rows, offset, columns)),
            [case(*sizes, device=Device()) for sizes in [(3, 4, 0), (4, 3, -1), (2, 3, 5), (0, 3, 0), (3, 3, -7)]],
            ["int64"],
        )
        for name in ("tril_indices", "triu_indices")
    ),
]
