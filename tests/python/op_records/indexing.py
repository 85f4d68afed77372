import numpy as np

from . import ALL, BOOL, FLOATING, FULL, INTEGER, NUMERIC, Op, T, case, index, mask, raises


def at(*positions):
    return T.of(positions, "int64")


def coordinates(dim, positions):
    grid = list(np.indices(np.atleast_1d(positions).shape))
    grid[dim] = np.atleast_1d(positions)
    return tuple(grid)


def slices(x, dim, positions):
    return (slice(None),) * (dim % max(x.ndim, 1)) + (np.atleast_1d(positions),)


def edited(x, key, values, add=False):
    result = np.atleast_1d(x).copy()
    if add:
        np.add.at(result, key, values)
    else:
        result[key] = values
    return result.reshape(x.shape)


def gather(x, dim, positions):
    return np.atleast_1d(x)[coordinates(dim, positions)].reshape(positions.shape)


def scatter(x, dim, positions, src=None, value=None, reduce=None):
    if isinstance(src, np.ndarray):
        src = np.atleast_1d(src)[tuple(map(slice, np.atleast_1d(positions).shape))]
    return edited(x, coordinates(dim, positions), value if src is None else src, reduce == "add")


def embedding(tokens, weight, padding_idx=None, max_norm=None):
    rows = weight[tokens]
    norms = np.linalg.norm(rows, axis=-1, keepdims=True)
    return rows * np.where(norms > max_norm, max_norm / (norms + 1e-7), 1) if max_norm else rows


DISTINCT = T.of([[2, 0], [1, 3], [0, 2]], "int64")

OPS = [
    Op(
        "gather",
        gather,
        [
            case(T(3, 4), 1, index(3, 7, high=4)),
            case(T(3, 4, 2), -2, index(2, 5, 1, high=4)),
            case(T(3, 4), 0, T(5, 4, low=0, high=3, dtype="int32")),
            case(T(), 0, index(high=1)),
            case(T(3, 4), 1, index(3, 0, high=4)),
        ],
        ALL,
        errors=[
            raises(RuntimeError, "gather: index 4 .* dimension 1 with size 4", T(1, 4), 1, T.of([[4]], "int64")),
            raises(RuntimeError, "index -1 ", T(4), 0, at(-1)),
            raises(RuntimeError, "as many dimensions", T(3, 4), 1, at(0)),
            raises(RuntimeError, "only in dimension 1", T(3, 4), 1, index(4, 1, high=4)),
            raises(RuntimeError, "int64", T(4), 0, T(2)),
        ],
    ),
    Op(
        "gather with an expanded index",
        lambda x, rows: gather(x, 1, np.broadcast_to(rows, (2, 5, 4))),
        [case(T(2, 3, 4), index(2, 5, 1, high=3)), case(T(2, 3, 6), index(1, 5, 1, high=3))],
        FULL,
        call=lambda torch, x, rows: x.gather(1, rows.expand(2, 5, 4)),
    ),
    Op(
        "scatter",
        scatter,
        [
            case(T(3, 4), 1, DISTINCT, T(3, 2)),
            case(T(4, 4), -1, DISTINCT, T(5, 3)).differs("PyTorch cannot differentiate a larger `src`"),
            case(T(4, 2), 0, DISTINCT, 1).only(*NUMERIC),
            case(T(4, 2), 0, DISTINCT, value=2).only(*FULL),
            case(T(4, 2), 0, DISTINCT, 2.0, reduce="add").only(*FULL).kinked().differs("PyTorch has no derivative"),
            case(T(), 0, index(high=1), T()),
            case(T(3, 4), 1, index(3, 0, high=4), T(3, 0)),
        ],
        ALL,
        errors=[
            raises(RuntimeError, "scatter: index 4 ", T(4), 0, at(4), T(1)),
            raises(RuntimeError, "must cover", T(4), 0, at(0, 1), T(1)),
            raises(RuntimeError, "float64", T(4), 0, at(0), T(1, dtype="float64")),
        ],
    ),
    Op(
        "scatter_add",
        lambda x, dim, positions, src: scatter(x, dim, positions, src, reduce="add"),
        [case(T(3, 4), 1, index(3, 9, high=4), T(3, 9)), case(T(3), 0, at(1, 1), T(2)), case(T(), 0, at(0), T(1))],
        ALL,
        tolerance=4,
    ),
    Op(
        "index_select",
        lambda x, dim, positions: x[slices(x, dim, positions)] if x.ndim else x,
        [
            *(case(T(3, 4, 9), dim, index(5, high=3)) for dim in (0, 1, -1)),
            case(T(9, 4), 0, index(high=9)),
            case(T(), 0, at(0)),
            case(T(3, 4), 1, index(0, high=4)),
        ],
        ALL,
        errors=[
            raises(IndexError, "index_select: index 3 .* size 3", T(3, 4), 0, at(3)),
            raises(RuntimeError, "index 4 ", T(3, 4), 1, at(4)),
            raises(IndexError, "vector", T(3, 4), 0, index(2, 2, high=3)),
        ],
    ),
    Op(
        "index_add",
        lambda x, dim, positions, source, alpha=1: edited(x, slices(x, dim, positions), source * alpha, add=True),
        [
            case(T(3, 4), 0, at(2, 0, 2), T(3, 4)),
            case(T(3, 4), 1, at(1, 1), T(3, 2), alpha=2),
            case(T(3), 0, index(0, high=3), T(0)),
        ],
        NUMERIC,
        errors=[
            raises(IndexError, "index 3 ", T(3), 0, at(3), T(1)),
            raises(RuntimeError, r"\[1, 4\], not \[2, 4\]", T(3, 4), 0, at(1), T(2, 4)),
        ],
        tolerance=4,
    ),
    Op(
        "index_copy",
        lambda x, dim, positions, source: edited(x, slices(x, dim, positions), source),
        [case(T(3, 4), 0, at(2, 0), T(2, 4)), case(T(3, 4), -1, at(1), T(3, 1))],
        ALL,
        errors=[raises(IndexError, "index 3 ", T(3, 4), 0, at(3), T(1, 4))],
    ),
    Op(
        "index_fill",
        lambda x, dim, positions, value: edited(x, slices(x, dim, positions), value),
        [case(T(3, 4), 0, at(-1, 0), 1), case(T(3, 4), 1, at(1), T())],
        ALL,
        errors=[raises(IndexError, "index 3 ", T(3, 4), 0, at(3), 1)],
    ),
    Op(
        "index_put",
        lambda x, key, values, accumulate=False: edited(x, key, values, accumulate),
        [
            case(T(3, 4), (at(2, 0),), T(4)),
            case(T(3, 4), (at(1, 1, -2), at(3, 0, 3)), T(3), accumulate=True),
            case(T(3, 4), (mask(3, 4),), T()),
            case(T(3, 4), (mask(3, 4),), T(), accumulate=True),
        ],
        ALL,
        errors=[raises(RuntimeError, r"\[3\] cannot be broadcast .* \[1, 4\]", T(3, 4), (at(0),), T(3))],
        tolerance=4,
    ),
    Op(
        "masked_select",
        lambda x, keep: np.extract(*np.broadcast_arrays(keep, x)),
        [case(T(3, 4), mask(3, 4)), case(T(3, 1), mask(2, 1, 4)), case(T(), mask()), case(T(0, 2), mask(2))],
        ALL,
        errors=[raises(RuntimeError, "bool", T(3), T(3))],
    ),
    Op(
        "nonzero",
        np.argwhere,
        [case(T(70)), case(T(3, 4, 5)), case(T()), case(T(0, 3)), case(T.of([0, 0])), case(T.of(np.eye(7)))],
        ALL,
        aliases=["argwhere"],
    ),
    Op("nonzero as a tuple", lambda x, as_tuple: x.nonzero(), [case(T(3, 4), as_tuple=True)], BOOL + INTEGER),
    Op("where with one argument", np.where, [case(T(9)), case(T(2, 3, 4))], BOOL, call=lambda torch, x: torch.where(x)),
    Op(
        "nn.functional.embedding",
        embedding,
        [
            case(index(2, 7, high=5), T(5, 9)),
            case(index(high=5), T(5, 3)),
            case(index(0, high=5), T(5, 3)),
            case(at(4, 0, 4), T(5, 3), padding_idx=-1).kinked(),
            case(at(0, 1, 2, 3, 1), T(5, 3, grad=False), max_norm=3.0).only(*FULL),
        ],
        FLOATING,
        errors=[
            raises(IndexError, "embedding: index 5 .* size 5", at(5), T(5, 3)),
            raises(IndexError, "index -1 ", at(-1), T(5, 3)),
            raises(RuntimeError, "int64", T(2), T(5, 3)),
            raises(RuntimeError, "matrix", at(0), T(5)),
        ],
    ),
    Op(
        "nn.functional.one_hot",
        lambda x, num_classes=None: np.eye(num_classes or x.max() + 1, dtype=np.int64)[x],
        [case(T(2, 3, low=0), 5), case(T(7, low=0)), case(T(low=0), num_classes=3), case(T(0), 2)],
        ("int64",),
        errors=[raises(RuntimeError, "class 3 .* 3 classes", at(3), 3), raises(RuntimeError, "class -1 ", at(-1))],
    ),
]
