import numpy as np

from . import ALL, COMPLEX, FULL, NUMERIC, Op, T, case, raises

MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def counts(*values):
    return T.of(values, "int64")


def pad(x, amounts, mode="constant", value=0):
    pairs = [(0, 0)] * (x.ndim - len(amounts) // 2) + list(zip(amounts[::2], amounts[1::2]))[::-1]
    kept = tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in pairs)
    added = np.maximum(pairs, 0)
    if mode == "circular":
        return np.pad(x[kept], added, "wrap")
    return np.pad(x, added, MODES[mode], **({"constant_values": value} if mode == "constant" else {}))[kept]


def diag_embed(x, offset=0, dim1=-2, dim2=-1):
    matrices = np.apply_along_axis(np.diag, -1, x, offset)
    return np.moveaxis(matrices, (-2, -1), (dim1, dim2))


def triangle(name, reference):
    cases = [case(T(3, 4)), case(T(2, 4, 3), 1), case(T(4, 4), -2), case(T(2, 2), 2**40), case(T(0, 3))]
    return Op(name, reference, cases, ALL, errors=[raises(RuntimeError, "2 dimensions", T(3))])


OPS = [
    Op(
        "Tensor.repeat",
        lambda x, *repeats: np.tile(x, np.ravel(repeats)),
        [case(T(2, 3), 2, 1), case(T(2, 3), (2, 1, 3)), case(T(), 3), case(T(2), 0), case(T(2), 1)],
        ALL,
        errors=[raises(RuntimeError, "too few", T(2, 3), 2), raises(RuntimeError, "-1 times", T(2), -1)],
    ),
    Op("tile", np.tile, [case(T(2, 3), (2,)), case(T(2), (2, 3)), case(T(0, 2), (2, 2))], ALL),
    Op(
        "repeat_interleave",
        lambda x, repeats, dim=None, output_size=None: np.repeat(x, repeats, dim),
        [
            case(T(2, 3), 2),
            case(T(2, 3, 2), 3, dim=-2),
            case(T(), 2),
            case(T(3, 2), counts(2, 0, 3), 0),
            case(T(2, 3), counts(2), 1, output_size=6),
            case(T(2), counts(0, 0)),
        ],
        ALL,
        errors=[
            raises(RuntimeError, "-1 times", T(2), counts(1, -1)),
            raises(RuntimeError, "1 count or 3", T(3), counts(1, 1)),
            raises(RuntimeError, "should be 3", T(2), counts(1, 2), output_size=5),
        ],
    ),
    Op(
        "flip",
        np.flip,
        [*(case(T(3, 4, 5), dims) for dims in [(0,), (-1,), (0, 2), (1, 0, 2), ()]), case(T(0, 2), (0, 1))],
        ALL,
        errors=[raises(RuntimeError, "flip", T(2, 2), (0, 0))],
    ),
    Op(
        "roll",
        np.roll,
        [case(T(3, 4), 5), case(T(3, 4), -1, 0), case(T(3, 4), (1, 9), (0, -1)), case(T(3), 3, 0), case(T(0), 1, 0)],
        ALL,
        errors=[raises(RuntimeError, "one length", T(2, 2), 1, (0, 1))],
    ),
    triangle("tril", np.tril),
    triangle("triu", np.triu),
    Op(
        "diag",
        np.diag,
        [case(T(3)), case(T(2), -2), case(T(3, 4), 1), case(T(0), 1), case(T(2, 2), 5)],
        ALL,
        errors=[raises(RuntimeError, "vector or a matrix", T(2, 2, 2))],
    ),
    Op("diag_embed", diag_embed, [case(T(2, 3)), case(T(2, 3), 1, 0, 2), case(T(2, 3), -1, 2, 1)], ALL),
    Op("trace", np.trace, [case(T(3, 4)), case(T(0, 0))], FULL + COMPLEX + ("int32",)),
    Op(
        "meshgrid",
        np.meshgrid,
        [case(T(2), T(3), T(), indexing="ij"), case(T(2), T(3), T(4), indexing="xy"), case(T(2), indexing="xy")],
        ALL,
        errors=[raises(RuntimeError, "indexing", T(2), indexing="ji")],
    ),
    Op(
        "nn.functional.pad",
        pad,
        [
            case(T(3, 4), (1, 2)),
            case(T(2, 3, 4), (2, -1, -1, 3), value=2),
            case(T(3), (-1, -1)),
            case(T(0, 2), (1, 0, 1, 1)),
            *(
                case(T(*shape), amounts, mode)
                for mode in ("reflect", "replicate", "circular")
                for shape, amounts in [((2, 5), (4, 1)), ((2, 3, 4), (1, 3, 2, 0)), ((1, 5), (-2, 3))]
            ),
        ],
        NUMERIC,
        errors=[
            raises(RuntimeError, "two amounts", T(3), (1,)),
            raises(RuntimeError, "crops more", T(3), (-2, -2)),
            raises(RuntimeError, "less than the 3", T(1, 3), (3, 0), "reflect"),
            raises(RuntimeError, "exceeds the 3", T(1, 3), (4, 0), "circular"),
            raises(RuntimeError, "no `value`", T(1, 3), (1, 0), "replicate", 2.0),
            raises(NotImplementedError, "mirror", T(1, 3), (1, 0), "mirror"),
        ],
    ),
]
