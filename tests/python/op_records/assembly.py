import itertools

import numpy as np
import scipy.linalg

from . import FULL, Device, DType, Op, T, case, raises

SOME = ("bool", "int32", *FULL, "complex64")


def copy_of(name, reference, *cases):
    """The views have records of their own."""
    return Op(f"{name}_copy", reference, cases, ("int32", *FULL))


def combinations(x, r=2, with_replacement=False):
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    return np.array(list(choose(x, r)), x.dtype).reshape(-1, r)


def split(name):
    cases = [case(T(4, 2, 6), 2), case(T(4, 2, 6), [1, 3]), *[case(T(4), 2)] * (name == "hsplit")]
    return Op(name, getattr(np, name), cases, SOME, [raises(RuntimeError, "equal", T(3, 3, 3), 2)])


OPS = [
    Op("flipud", np.flipud, [case(T(3, 2)), case(T(0))], SOME, [raises(RuntimeError, "at least 1", T())]),
    Op("fliplr", np.fliplr, [case(T(2, 3, 2))], SOME, [raises(RuntimeError, "at least 2", T(3))]),
    Op(
        "rot90",
        np.rot90,
        [case(T(2, 3)), *(case(T(2, 3, 4), k, (2, 0)) for k in (-1, 0, 2, 5))],
        SOME,
        [raises(RuntimeError, "", T(2, 3), 1, (0, 0))],
    ),
    Op("diagflat", np.diagflat, [case(T(2, 2)), case(T(3), -1), case(T())], SOME),
    Op("atleast_3d", np.atleast_3d, [case(T()), case(T(3), T(2, 3)), case(T(2, 1, 2, 1))], SOME),
    Op("dstack", np.dstack, [case([T(3), T(3)]), case([T(2, 3), T(2, 3, 2)])], SOME, has_own_strides=True),
    *map(split, ("vsplit", "hsplit", "dsplit")),
    Op(
        "block_diag",
        scipy.linalg.block_diag,
        [case(T(2, 3), T(), T(2), T(0, 2))],
        SOME,
        [raises(RuntimeError, "at most 2", T(2, 2, 2))],
    ),
    Op(
        "cartesian_prod",
        lambda *vectors: np.array(list(itertools.product(*vectors))),
        [case(T(2), T(3), T(2))],
        SOME,
        [raises(RuntimeError, "vector", T(2, 2), T(2))],
    ),
    Op("combinations", combinations, [case(T(4)), case(T(3), 3, True), case(T(2), 3)], SOME),
    Op("fill", np.full_like, [case(T(2, 3), 1), case(T(), 0)], SOME),
    Op(
        "constant_pad_nd",
        lambda x, pad, value: np.pad(x, [(0, 0), pad], constant_values=value),
        [case(T(2, 3), (1, 2), 1)],
        SOME,
    ),
    Op(
        "scalar_tensor",
        lambda s, dtype=float, device=None: np.array(s, dtype),
        [case(2, device=Device()).only("float32"), case(1, dtype=DType(), device=Device())],
        SOME,
    ),
    copy_of("alias", np.copy, case(T(2, 3))),
    Op(
        "as_strided_copy",
        lambda x: x[np.array([[1, 3], [2, 4]])],
        [case(T(6))],
        FULL,
        call=lambda torch, x: torch.as_strided_copy(x.contiguous(), (2, 2), (1, 2), 1),
    ),
    copy_of("diagonal", np.diagonal, case(T(3, 4), 1)),
    copy_of("expand", np.broadcast_to, case(T(3, 1), (2, 3, 2))),
    copy_of("narrow", lambda x, dim, start, length: x[:, start : start + length], case(T(2, 4), 1, 1, 2)),
    copy_of("permute", np.transpose, case(T(2, 3, 4), (2, 0, 1))),
    copy_of("split_with_sizes", lambda x, sizes: np.split(x, sizes[:1]), case(T(5, 2), (2, 3))),
    copy_of("squeeze", np.squeeze, case(T(1, 3, 1)), case(T(1, 3, 1), 0)),
    copy_of("t", np.transpose, case(T(2, 3))),
    copy_of("transpose", np.swapaxes, case(T(2, 3, 4), 0, 2)),
    copy_of("unbind", list, case(T(2, 3))),
    copy_of("unfold", lambda x, dim, size, step: np.stack([x[:3], x[2:]]), case(T(5), 0, 3, 2)),
    copy_of("unsqueeze", np.expand_dims, case(T(2, 3), 1)),
    copy_of("view", np.reshape, case(T(2, 3), (3, -1))),
]
