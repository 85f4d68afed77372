import math

import numpy as np

import dense_reference as reference

from . import COMPLEX, FLOATING, FULL, INTEGER, NUMERIC, Op, T, case, mask, raises

INF, NAN = math.inf, math.nan


def U(*shape, **options):
    """Small values, so that a sum of many products stays within the tolerances."""
    return T(*shape, low=-1.01, high=1.01, **options)


def products(*shapes):
    return [case(U(*a), U(*b)) for a, b in shapes]


def add_product(addend, a, b, beta=1, alpha=1):
    return (0 if beta == 0 else beta * addend) + alpha * (a @ b)


def linear(x, weight, bias=None):
    return x @ weight.T if bias is None else x @ weight.T + bias


def einsum(equation, *operands):
    return np.einsum(equation, *(operands[0] if isinstance(operands[0], list) else operands))


def equation(text, *shapes):
    return case(text, *(U(*shape) for shape in shapes))


def along_one_axis(function, **neutral):
    """The reference for one spatial dimension; `neutral` has the values of the arguments for a height of 1."""

    def lifted(*tensors, **options):
        sizes = {key: value for key, value in options.items() if key in neutral and not isinstance(value, str)}
        options |= {key: (neutral[key], reference.pair(value)[0]) for key, value in sizes.items()}
        result = function(*(x[..., None, :] if x.ndim > 1 else x for x in tensors), **options)
        return [y[..., 0, :] for y in result] if isinstance(result, tuple) else result[..., 0, :]

    return lifted


FLAT = {"kernel_size": 1, "stride": 1, "padding": 0, "dilation": 1}
OTHER_DTYPE = raises(RuntimeError, "float64", T(2, 2), T(2, 2, dtype="float64"))
BOOLS = raises(NotImplementedError, "bool", mask(2, 2), mask(2, 2))

MATRICES = [
    Op(
        "matmul",
        np.matmul,
        products(
            *[((5,), (5,)), ((3, 5), (5,)), ((5,), (5, 3)), ((7, 9), (9, 19)), ((2, 3, 4), (4,)), ((4,), (2, 4, 3))],
            *[((2, 3, 4), (4, 5)), ((3, 4), (2, 4, 5)), ((2, 1, 3, 4), (3, 4, 2)), ((1, 1), (1, 1)), ((3, 1), (1, 4))],
            *[((0, 3), (3, 2)), ((2, 0), (0, 3)), ((0, 2, 3), (3, 2)), ((2, 2, 0), (0, 3)), ((0,), (0,))],
        ),
        NUMERIC,
        [
            raises(RuntimeError, r"matmul: cannot multiply \[2, 3\] by \[4, 5\].* 3 and 4", T(2, 3), T(4, 5)),
            raises(RuntimeError, "batch sizes 2 and 3", T(2, 2, 2), T(3, 2, 2)),
            raises(RuntimeError, "at least one dimension", T(), T(2)),
            OTHER_DTYPE,
            BOOLS,
        ],
    ),
    Op(
        "mm",
        np.matmul,
        products(((3, 4), (4, 5)), ((0, 4), (4, 5)), ((3, 0), (0, 5))),
        NUMERIC,
        [raises(RuntimeError, "`input` must have 2 dimensions", T(2), T(2, 2)), OTHER_DTYPE, BOOLS],
    ),
    Op(
        "bmm",
        np.matmul,
        products(((2, 3, 4), (2, 4, 5)), ((0, 3, 4), (0, 4, 5))),
        NUMERIC,
        [raises(RuntimeError, "batch sizes 1 and 2", T(1, 2, 2), T(2, 2, 2))],
    ),
    Op(
        "mv",
        np.matmul,
        products(((3, 11), (11,)), ((3, 0), (0,))),
        NUMERIC,
        [raises(RuntimeError, "`vec`", T(2, 2), T(2, 2))],
    ),
    Op("dot", np.dot, products(((37,), (37,)), ((0,), (0,))), NUMERIC, [raises(RuntimeError, "2 and 1", T(2), T(1))]),
    Op(
        "kron",
        np.kron,
        [case(T(2, 3), T(3, 2)), case(T(3), T(2, 1, 2)), case(T(), T(2)), case(T(0, 2), T(2, 2))],
        has_own_strides=True,
    ),
    Op(
        "outer",
        np.outer,
        products(((3,), (4,)), ((0,), (2,))),
        NUMERIC,
        [raises(RuntimeError, "`input`", T(2, 2), T(2))],
        aliases=["ger"],
    ),
    Op(
        "addmm",
        add_product,
        [
            case(U(3, 5), U(3, 4), U(4, 5)),
            case(U(5), U(3, 4), U(4, 5), beta=2, alpha=3),
            case(U(), U(3, 0), U(0, 5), beta=0.5).only(*FLOATING),
            case(T.of([NAN, INF], grad=False), U(3, 4), U(4, 2), beta=0).only(*FLOATING),
            case(U(2), U(3, 4), U(4, 2), beta=1j, alpha=2 - 1j).only(*COMPLEX),
        ],
        NUMERIC,
        [raises(RuntimeError, "does not broadcast", T(2, 2, 2), T(2, 2), T(2, 2))],
        tolerance=2,
    ),
    Op(
        "baddbmm",
        add_product,
        [case(U(2, 3, 5), U(2, 3, 4), U(2, 4, 5)), case(U(3, 1), U(2, 3, 4), U(2, 4, 5), beta=2, alpha=3)],
        NUMERIC,
        tolerance=2,
    ),
    Op(
        "nn.functional.linear",
        linear,
        [
            case(U(3, 4), U(5, 4), U(5)),
            case(U(2, 3, 4), U(5, 4), U(5)),
            case(U(4), U(5, 4), U(5)),
            case(U(3, 4), U(5, 4), U(3, 1)),
            case(U(0, 4), U(5, 4), U(5)),
            case(U(3, 0), U(5, 0), U(5)),
            *products(((3, 4), (1, 4)), ((2, 3, 4), (5, 4)), ((3, 4), (4,))),
        ],
        NUMERIC,
        [
            raises(RuntimeError, "3 features.*takes 4", T(2, 3), T(5, 4)),
            raises(RuntimeError, "`bias`", T(2, 3), T(5, 3), T(4)),
            raises(RuntimeError, "`bias`", T(2, 3), T(5, 3), T(5, dtype="float64")),
            OTHER_DTYPE,
        ],
    ),
    Op(
        "einsum",
        einsum,
        [
            equation("ij,jk", (2, 3), (3, 4)),
            equation("bhid, bhjd -> bhij", (2, 2, 3, 4), (2, 2, 5, 4)),
            equation("...ij,...jk->...ki", (2, 1, 2, 3), (3, 3, 2)),
            equation("ij,jk,kl->li", (2, 3), (3, 2), (2, 4)),
            equation("ijk,kjl->il", (2, 3, 2), (2, 3, 4)),
            equation("i,j", (2,), (3,)),
            equation("ij,ij->ij", (2, 1), (2, 3)),
            equation("ij,jk", (2, 1), (3, 4)).only("int64", *FLOATING, *COMPLEX),
            equation(",i", (), (3,)),
            equation("ij,jk", (2, 0), (0, 4)),
            equation("bA", (2, 3)),
            equation("ij", (2, 3)),
            equation("i...i->...i", (3, 2, 3)),
            equation("iii->i", (2, 2, 2)),
            equation("ii", (3, 3)).only("int64", *FLOATING, *COMPLEX),
            equation("ij,k->i", (2, 3), (2,)).only("int64", *FLOATING, *COMPLEX),
            case("i,i", [U(3), U(3)]),
        ],
        NUMERIC,
        [
            raises(RuntimeError, "2 operands, but got 1", "i,i", T(2)),
            raises(RuntimeError, "do not fit operand 0", "ij", T(2)),
            raises(RuntimeError, "letters", "i1", T(2, 2)),
            raises(RuntimeError, "letters", "...i...", T(2, 2)),
            raises(RuntimeError, "j has the sizes 3 and 4", "ij,jk", T(2, 3), T(4, 2)),
            raises(RuntimeError, "i is repeated", "ii", T(2, 3)),
            raises(RuntimeError, "k belongs to no operand", "ij->k", T(2, 3)),
            raises(RuntimeError, "i twice", "ij->ii", T(2, 3)),
            raises(RuntimeError, "same dtype", "i,i", T(2), T(2, dtype="float64")),
        ],
        tolerance=2,
    ),
    Op(
        "tensordot",
        lambda a, b, dims=2: np.tensordot(a, b, dims),
        [
            case(U(2, 3, 4), U(3, 4, 2)),
            case(U(2, 3), U(4), dims=0),
            case(U(2, 3), U(2, 3)),
            case(U(2, 3, 4), U(4, 5, 2), dims=([0, -1], [2, 0])),
            case(U(2, 0), U(0, 3), 1),
        ],
        NUMERIC,
        [
            raises(RuntimeError, "sizes differ", T(2, 3), T(2, 3), 1),
            raises(RuntimeError, "cannot contract 3", T(2, 3), T(2, 3), 3),
            raises(RuntimeError, "cannot pair", T(2, 3), T(2, 3), ([0, 1], [0])),
            raises(RuntimeError, "repeated", T(2, 2), T(2, 2), ([0, 0], [0, 1])),
        ],
    ),
]

CONVOLUTIONS = [
    Op(
        "nn.functional.conv1d",
        along_one_axis(reference.conv2d, **FLAT),
        [
            case(U(2, 3, 9), U(4, 3, 3), U(4)),
            case(U(4, 11), U(6, 2, 2), stride=2, padding=[3], dilation=3, groups=2),
            case(U(1, 2, 6), U(2, 2, 4), padding="same"),
            case(U(0, 2, 6), U(2, 2, 4)),
        ],
        FLOATING + COMPLEX,
        [raises(RuntimeError, r"spans \[4\].*\[3\]", T(1, 1, 3), T(1, 1, 4))],
        aliases=["conv1d"],
        tolerance=2,
    ),
    Op(
        "nn.functional.conv2d",
        reference.conv2d,
        [
            case(U(2, 2, 5, 6), U(3, 2, 3, 2), U(3)),
            case(U(2, 4, 7, 6), U(6, 2, 2, 3), U(6), (2, 1), (1, 2), (2, 1), 2).only("int64", *FLOATING, *COMPLEX),
            case(U(3, 5, 5), U(3, 1, 3, 3), stride=2, padding=1, groups=3),
            case(U(1, 2, 4, 5), U(2, 2, 2, 3), padding="same", dilation=(1, 2)).only(*FLOATING),
            case(U(1, 2, 4, 5), U(2, 2, 1, 1), padding="valid", stride=3),
            case(U(0, 2, 4, 5), U(3, 2, 2, 2), U(3)),
            case(U(3, 2, 2, 3), U(4, 2, 2, 3), U(4)),
        ],
        ("uint8", "int64", *FLOATING, *COMPLEX),
        [
            raises(RuntimeError, "conv2d: .* 3 channels.*takes 2", T(1, 3, 4, 4), T(1, 2, 3, 3)),
            raises(RuntimeError, "`input` must be", T(4, 4), T(1, 1, 3, 3)),
            raises(RuntimeError, "`weight` must", T(1, 4, 4), T(1, 3, 3)),
            raises(RuntimeError, "must not be empty", T(1, 1, 0, 4), T(1, 1, 1, 1), padding=1),
            raises(RuntimeError, r"spans \[5, 5\]", T(1, 4, 4), T(1, 1, 3, 3), dilation=2),
            raises(RuntimeError, "`bias`", T(1, 4, 4), T(2, 1, 3, 3), T(3)),
            raises(RuntimeError, "`groups`", T(2, 4, 4), T(3, 1, 3, 3), groups=2),
            raises(RuntimeError, "`stride`", T(1, 4, 4), T(1, 1, 3, 3), stride=0),
            raises(RuntimeError, "`stride`", T(1, 4, 4), T(1, 1, 3, 3), stride=(1, 1, 1)),
            raises(RuntimeError, "`padding`", T(1, 4, 4), T(1, 1, 3, 3), padding=-1),
            raises(RuntimeError, "'full'", T(1, 4, 4), T(1, 1, 3, 3), padding="full"),
            raises(RuntimeError, "stride of 1", T(1, 4, 4), T(1, 1, 3, 3), padding="same", stride=2),
            raises(RuntimeError, "float64", T(1, 4, 4), T(1, 1, 3, 3, dtype="float64")),
        ],
        aliases=["conv2d"],
        tolerance=2,
    ),
    Op(
        "nn.functional.conv_transpose1d",
        along_one_axis(reference.conv_transpose2d, output_padding=0, **FLAT),
        [
            case(U(2, 4, 3), U(4, 1, 3), U(2), stride=3, padding=1, output_padding=2, groups=2),
            case(U(2, 3), U(2, 2, 2), dilation=2),
        ],
        FULL,
        [raises(RuntimeError, "length", T(1, 1, 3, 3), T(1, 1, 2))],
    ),
    Op(
        "nn.functional.conv_transpose2d",
        reference.conv_transpose2d,
        [
            case(U(2, 2, 3, 4), U(2, 3, 3, 2), U(3)),
            case(U(2, 4, 3, 3), U(4, 1, 4, 3), U(2), stride=(2, 3), padding=1, output_padding=(1, 2), groups=2),
            case(U(2, 3, 3), U(2, 2, 2, 2), output_padding=(1, 2), dilation=3).only(*FULL),
            case(U(0, 2, 3, 3), U(2, 2, 2, 2), stride=2),
            case(U(3, 2, 1, 1), U(2, 4, 2, 3), U(4)),
        ],
        FLOATING + COMPLEX,
        [
            raises(RuntimeError, "`output_padding`", T(1, 3, 3), T(1, 1, 2, 2), output_padding=1),
            raises(RuntimeError, "leaves a result", T(1, 1, 1), T(1, 1, 2, 2), padding=1),
            raises(RuntimeError, "channels", T(2, 3, 3), T(1, 2, 2, 2)),
        ],
        tolerance=2,
    ),
]

SPECIAL_PLANE = T.of([[[1, NAN, -INF, -INF, 2, 2], [NAN, 2, -INF, -INF, 2, 2]]])

POOLINGS = [
    Op(
        "nn.functional.max_pool1d",
        along_one_axis(reference.max_pool2d, **FLAT),
        [
            case(T(2, 2, 9), kernel_size=2),
            case(T(2, 10), kernel_size=3, stride=2, padding=1, dilation=2, ceil_mode=True, return_indices=True),
            case(T(0, 2, 9), kernel_size=2),
        ],
        errors=[raises(RuntimeError, "too small", T(1, 1, 2), 3)],
    ),
    Op(
        "nn.functional.max_pool2d",
        reference.max_pool2d,
        [
            case(T(2, 2, 5, 7), 2),
            case(T(2, 6, 7), 3, 2, 1, return_indices=True),
            case(T(1, 2, 6, 7), (2, 3), (1, 3), (1, 0), (2, 1), True, True),
            case(T(1, 1, 5, 5), 2, 2, 1, ceil_mode=True),
            case(T(1, 2, 2), 3, 2, ceil_mode=True),
            case(T(0, 2, 4, 4), 2, return_indices=True),
            case(SPECIAL_PLANE, 2, return_indices=True).only(*FLOATING).kinked(),
            case(SPECIAL_PLANE, 2, 1, 1, return_indices=True).only(*FLOATING).kinked(),
        ],
        INTEGER + FLOATING,
        [
            raises(RuntimeError, "`input` must be", T(4, 4), 2),
            raises(RuntimeError, "no channels", T(0, 4, 4), 2),
            raises(RuntimeError, "at most half", T(1, 4, 4), 2, 2, 2),
            raises(RuntimeError, "`kernel_size`", T(1, 4, 4), 0),
            raises(RuntimeError, "too small", T(1, 4, 4), 5),
            raises(NotImplementedError, "bool", mask(1, 4, 4), 2),
            raises(NotImplementedError, "2..53", T.of([[[2**60]]], dtype="int64"), 1).differs("compared as float64"),
        ],
    ),
    Op(
        "nn.functional.avg_pool1d",
        along_one_axis(reference.avg_pool2d, **FLAT),
        [
            case(T(2, 2, 9), kernel_size=2),
            case(T(2, 10), kernel_size=3, stride=2, padding=1, ceil_mode=True),
            case(T(2, 10), kernel_size=3, stride=1, padding=1, count_include_pad=False),
        ],
    ),
    Op(
        "nn.functional.avg_pool2d",
        reference.avg_pool2d,
        [
            case(T(2, 2, 5, 7), 2),
            case(T(2, 6, 7), 3, 2, 1),
            case(T(2, 6, 7), 3, 2, 1, ceil_mode=True),
            case(T(1, 2, 6, 7), (2, 3), (1, 3), 1, True, False),
            case(T(2, 6, 7), 3, 2, 1, True, divisor_override=5),
            case(T(0, 2, 4, 4), 2),
        ],
        errors=[
            raises(RuntimeError, "`divisor_override`", T(1, 4, 4), 2, divisor_override=0),
            raises(NotImplementedError, "int32", T(1, 4, 4, dtype="int32"), 2),
        ],
    ),
    Op(
        "nn.functional.adaptive_avg_pool2d",
        reference.adaptive_avg_pool2d,
        [
            *(case(T(2, 2, 6, 5), size) for size in (1, (3, 5), (4, 3), (7, 11), (None, 2), (6, 5))),
            case(T(2, 6, 5, grad=False), (0, 2)),
            case(T(2, 5, 5), 3),
            case(T(0, 2, 5, 5), 3),
        ],
        errors=[
            raises(RuntimeError, "`output_size`", T(1, 4, 4), -1),
            raises(RuntimeError, "more than", T(0, 1, 4, 4), 10**6).differs("a stated limit"),
            raises(RuntimeError, "empty", T(1, 0, 4), 2),
        ],
    ),
    Op(
        "nn.functional.adaptive_max_pool1d",
        along_one_axis(reference.adaptive_max_pool2d, output_size=1),
        [case(T(2, 2, 7), output_size=1), case(T(2, 7), output_size=3, return_indices=True)],
    ),
    Op(
        "nn.functional.adaptive_max_pool2d",
        reference.adaptive_max_pool2d,
        [
            case(T(1, 2, 6, 5), (3, 2), True),
            case(T(1, 3, 4), (4, 3), True),
            case(T.of([[[1, 2, 2], [2, 0, 2]]]), 1, True).kinked(),
            case(T(0, 2, 5, 5), 3),
        ],
        errors=[raises(RuntimeError, "empty", T(1, 0, 4), 2)],
    ),
]

QKV = U(2, 2, 3, 4), U(2, 2, 5, 4), U(2, 2, 5, 3)
SECOND_ROW_HIDDEN = np.array([[1, 0, 1, 1, 0], [0] * 5, [1] * 5], bool)

ATTENTION = Op(
    "nn.functional.scaled_dot_product_attention",
    reference.attention,
    [
        case(*QKV),
        case(*QKV, is_causal=True, scale=0.7),
        case(*QKV, U(2, 1, 3, 5)),
        case(*QKV, T.of(SECOND_ROW_HIDDEN, dtype="bool")),
        case(*QKV, T.of(np.where(SECOND_ROW_HIDDEN, 0.5, -INF), grad=False)),
        case(U(5, 4), U(3, 4), U(3, 2), is_causal=True, scale=-1.0),
        case(U(2, 3, 4), U(5, 4), U(1, 5, 2)),
        case(U(1, 4, 3, 2), U(1, 2, 5, 2), U(1, 1, 5, 3), enable_gqa=True),
        case(U(3, 4), U(0, 4), U(0, 2)),
        case(U(0, 4), U(3, 4), U(3, 2)),
    ],
    errors=[
        raises(RuntimeError, "must be", T(3, 4), T(5, 3), T(5, 2)),
        raises(RuntimeError, "must be", T(3, 4), T(5, 4), T(4, 2)),
        raises(RuntimeError, "float64", T(3, 4), T(5, 4, dtype="float64"), T(5, 2)),
        raises(RuntimeError, "`attn_mask` must be", *QKV, T(3, 5, dtype="int64")),
        raises(RuntimeError, "`attn_mask` has the shape", *QKV, T(3, 4)),
        raises(RuntimeError, "`dropout_p`", *QKV, dropout_p=1.5),
        raises(RuntimeError, "must divide", T(3, 2, 2), T(2, 2, 2), T(2, 2, 2), enable_gqa=True),
    ],
)

OPS = [*MATRICES, *CONVOLUTIONS, *POOLINGS, ATTENTION]
