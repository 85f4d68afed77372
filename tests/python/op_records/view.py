import math

import numpy as np

from . import Op, T, case, raises

#: One of each size: a view only moves elements.
DTYPES = ("bool", "int16", "int64", "bfloat16", "float32", "float64", "complex128")


def view(name, reference, cases, errors=(), **more):
    return Op(name, reference, cases, DTYPES, errors, **more)


def sizes(args):
    """Integers given one by one or as a sequence."""
    return tuple(args[0]) if len(args) == 1 and isinstance(args[0], tuple | list) else args


def flatten(x, start_dim=0, end_dim=-1):
    shape = x.shape or (1,)
    start, end = start_dim % len(shape), end_dim % len(shape) + 1
    return x.reshape(*shape[:start], math.prod(shape[start:end]), *shape[end:])


def squeeze(x, dim=None):
    dims = range(x.ndim) if dim is None else np.atleast_1d(dim)
    return x.squeeze(tuple(d for d in dims if x.ndim and x.shape[d] == 1))


def expand(x, *size):
    size = sizes(size)
    return np.broadcast_to(x, [x.shape[i - len(size)] if n == -1 else n for i, n in enumerate(size)])


def unfold(x, dimension, size, step):
    windows = np.lib.stride_tricks.sliding_window_view(x, size, dimension)
    return windows.take(range(0, windows.shape[dimension % x.ndim], step), dimension % x.ndim)


def split(x, size, dim=0):
    return np.split(x, np.cumsum(size)[:-1] if isinstance(size, list) else range(size, x.shape[dim], size), dim)


def attribute(name, reference, cases, errors=()):
    return view(f"Tensor.{name}", reference, cases, errors, call=lambda _, x: getattr(x, name))


reshapes = [case(T(2, 6), (3, 4)), case(T(2, 3, 4), (-1, 4)), case(T(), (1, 1)), case(T(1), ()), case(T(0, 3), (3, 0))]
bad_shapes = [
    raises(RuntimeError, r"\[4, 2\]", T(2, 3), (4, 2)),
    raises(RuntimeError, "-1", T(2, 3), (-1, -1)),
    raises(RuntimeError, "-2", T(2, 3), (-2, 3)),
    raises(RuntimeError, "-1", T(0), (0, -1)),
]

OPS = [
    view("reshape", lambda x, shape: x.reshape(shape), reshapes, bad_shapes),
    view("Tensor.reshape", lambda x, *shape: x.reshape(shape), [case(T(2, 6), 4, -1), case(T(2, 6), 12)]),
    view("Tensor.reshape_as", lambda x, y: x.reshape(y.shape), [case(T(2, 6), T(4, 3))]),
    view("Tensor.view", np.reshape, reshapes, bad_shapes, call=lambda _, x, shape: x.contiguous().view(shape)),
    view("Tensor.view splitting", lambda x, *shape: x.reshape(shape), [case(T(2, 6), 2, 3, -1)]),
    view("Tensor.view_as", lambda x, y: x.reshape(y.shape), [case(T(12), T(4, 3)), case(T(1), T())]),
    view(
        "flatten",
        flatten,
        [case(T(2, 3, 4)), case(T(2, 3, 4), 1), case(T(2, 3, 4), end_dim=-2), case(T()), case(T(2, 0, 3), 1)],
        [raises(RuntimeError, "start_dim", T(2, 3), 1, 0), raises(IndexError, "3", T(2, 3), 3)],
    ),
    view(
        "unflatten",
        lambda x, dim, sizes: x.reshape(*x.shape[:dim], *sizes, *x.shape[dim % x.ndim + 1 :]),
        [case(T(2, 6), 1, (2, 3)), case(T(6, 2), -2, (-1, 2)), case(T(0, 4), 1, (2, 2))],
        [raises(RuntimeError, r"\[2, 2\]", T(2, 6), 1, (2, 2))],
    ),
    view(
        "squeeze",
        squeeze,
        [case(T(1, 3, 1), *dim) for dim in [(), (0,), (1,), ((0, -1),), ((),)]] + [case(T(), 0), case(T(0, 1))],
        [raises(IndexError, "2", T(1, 3), 2)],
    ),
    view(
        "unsqueeze",
        np.expand_dims,
        [case(T(2, 3), 1), case(T(2, 3), -1), case(T(2, 3), -3), case(T(), 0), case(T(0), 1)],
        [raises(IndexError, "3", T(2, 3), 3), raises(IndexError, "1", T(), 1)],
    ),
    view(
        "permute",
        np.transpose,
        [case(T(2, 3, 4), (2, 0, 1)), case(T(0, 3), (-1, 0)), case(T(), ())],
        [raises(RuntimeError, "", T(2, 3), (0, 0)), raises(RuntimeError, "", T(2, 3), (0,))],
    ),
    view(
        "transpose",
        lambda x, a, b: x.swapaxes(a, b) if x.ndim else x,
        [case(T(2, 3, 4), 0, -1), case(T(3, 3), 0, 1), case(T(2, 0), 1, 1), case(T(), 0, -1)],
        [raises(IndexError, "2", T(2, 3), 0, 2)],
        aliases=["swapaxes", "swapdims"],
    ),
    view("t", np.transpose, [case(T(2, 3)), case(T(3)), case(T())], [raises(RuntimeError, "2", T(2, 3, 4))]),
    attribute("T", np.transpose, [case(T(2, 3)), case(T(2, 3, 4)), case(T(3)), case(T())]),
    attribute("mT", lambda x: x.swapaxes(-1, -2), [case(T(2, 3, 4)), case(T(0, 3))], [raises(RuntimeError, "", T(3))]),
    view(
        "movedim",
        np.moveaxis,
        [case(T(2, 3, 4), 0, -1), case(T(2, 3, 4, 1), (0, 3), (2, 0)), case(T(0, 2), 1, 0)],
        [raises(RuntimeError, "", T(2, 3), (0, 1), (0,)), raises(RuntimeError, "", T(2, 3), (0, 0), (0, 1))],
        aliases=["moveaxis"],
    ),
    view(
        "Tensor.expand",
        expand,
        [case(T(3, 1), 2, -1, 4), case(T(3, 1), (3, 0)), case(T(), 2, 2), case(T(), ())],
        [
            raises(RuntimeError, r"\[3, 4\]", T(3, 2), 3, 4),
            raises(RuntimeError, r"\[2\]", T(3, 2), 2),
            raises(RuntimeError, "-1", T(3), -1, 3),
        ],
    ),
    view("Tensor.expand_as", lambda x, y: expand(x, y.shape), [case(T(3, 1), T(2, 3, 4))]),
    view("broadcast_to", np.broadcast_to, [case(T(3, 1), (2, 3, 4)), case(T(), (0,))]),
    view("broadcast_tensors", np.broadcast_arrays, [case(T(3, 1), T(4), T()), case(T(0, 1), T(2))]),
    view(
        "narrow",
        lambda x, dim, start, length: x.take(np.arange(start, start + length), dim),
        [case(T(4, 5), 1, 1, 3), case(T(4, 5), 0, -3, 2), case(T(4), 0, 4, 0)],
        [raises(RuntimeError, "4", T(4), 0, 2, 3), raises(IndexError, "5", T(4), 0, 5, 0)],
    ),
    view(
        "select",
        lambda x, dim, index: x.take(index, dim),
        [case(T(4, 5), 1, 2), case(T(4), 0, -1), case(T(2, 0), 0, 1)],
        [raises(IndexError, "4", T(4), 0, 4), raises(IndexError, "", T(), 0, 0)],
    ),
    view(
        "diagonal",
        lambda x, offset=0, dim1=0, dim2=1: np.diagonal(x, offset, dim1, dim2),
        [case(T(3, 4)), case(T(3, 4), 2), case(T(3, 4), -5), case(T(3, 2, 4), -1, dim1=2, dim2=0), case(T(0, 2))],
        [raises(RuntimeError, "", T(3, 3), 0, 1, -1)],
    ),
    view(
        "Tensor.unfold",
        unfold,
        [case(T(7), 0, 3, 1), case(T(8, 2), 0, 3, 2), case(T(2, 9), -1, 2, 3), case(T(0, 4), 1, 2, 2)],
        [raises(RuntimeError, "5", T(4), 0, 5, 1), raises(RuntimeError, "step", T(4), 0, 2, 0)],
    ),
    view(
        "as_strided",
        lambda x, size, stride, offset=0: x.ravel()[offset + np.tensordot(stride, np.indices(size), 1)],
        [case(T(2, 3), [3, 2], [1, 3]), case(T(7), [3, 3], [2, 1]), case(T(6), [2, 2], [0, 2], 1)],
        [raises(RuntimeError, "out of bounds", T(4), [3], [2])],
        call=lambda torch, x, *arguments: torch.as_strided(x.contiguous().clone(), *arguments),
    ),
    view(
        "split",
        split,
        [case(T(7, 2), 3), case(T(2, 6), [1, 0, 5], dim=-1), case(T(3), 9), case(T(0, 2), 2)],
        [raises(RuntimeError, "5", T(5), [2, 2]), raises(RuntimeError, "0", T(5), 0), raises(RuntimeError, "", T(), 1)],
    ),
    view("split_with_sizes", split, [case(T(2, 6), [2, 4], 1)], [raises(RuntimeError, "-1", T(5), [6, -1])]),
    view(
        "chunk",
        lambda x, chunks, dim=0: split(x, -(-x.shape[dim] // chunks) or [0] * chunks, dim),
        [case(T(7, 2), 3), case(T(2, 6), 4, dim=1), case(T(2), 5), case(T(0, 2), 3)],
        [raises(RuntimeError, "chunks", T(5), 0)],
    ),
    view(
        "unbind",
        lambda x, dim=0: list(np.moveaxis(x, dim, 0)),
        [case(T(3, 2)), case(T(2, 3), -1), case(T(3)), case(T(0, 2))],
        [raises(IndexError, "", T())],
    ),
    view(
        "cat",
        lambda tensors, dim=0: np.concatenate([x for x in tensors if x.shape != (0,)] or tensors, dim),
        [
            case([T(2, 3), T(1, 3), T(0, 3)]),
            case((T(2, 3, 2), T(2, 1, 2)), dim=-2),
            case([T(3)]),
            case([T(0), T(2, 3)], 1),
            case([T(0), T(0)]),
            case([T(2, dtype="bool"), T(3)]),
        ],
        [
            raises(RuntimeError, r"\[2, 3\].*\[2, 4\]|\[2, 4\].*\[2, 3\]", [T(2, 3), T(2, 4)]),
            raises(RuntimeError, "", [T(2, 3), T(3)]),
            raises(RuntimeError, "", [T(), T()]),
            raises(IndexError, "2", [T(2, 3)], 2),
            raises(ValueError, "", []),
        ],
        aliases=["concat", "concatenate"],
    ),
    view(
        "stack",
        lambda tensors, dim=0: np.stack(tensors, dim),
        [case([T(2, 3), T(2, 3)]), case([T(2), T(2), T(2)], dim=-1), case([T(), T()]), case([T(0), T(0)], 1)],
        [raises(RuntimeError, r"\[2\].*\[3\]|\[3\].*\[2\]", [T(2), T(3)]), raises(RuntimeError, "", [])],
    ),
]
