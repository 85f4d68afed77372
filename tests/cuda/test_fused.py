"""Generated kernels give the CPU's values, in each schedule and for each elementwise primitive."""

import math

import numpy as np
import pytest
from against_cpu import agree, whole_numbers

import treadle

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.5, 0.3, 7.25, 1e-30, 1e10, math.inf, -math.inf, math.nan]
EXACT = "neg abs floor ceil round trunc sqrt"
ROUNDED = "exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh erf"
#: [outer, length, inner], on both sides of each size at which the threads are arranged differently.
FOLDS = [
    *((3, length, 1) for length in (2, 8, 9, 256, 257, 1025, 4096, 4097, 4104)),
    (300, 7, 1),
    (1, 70_001, 1),
    (1, 2, 300),
    (70, 5, 3),
    (2, 3000, 2),
    (1, 1100, 33),
]


def pairs(values, dtype):
    x = treadle.tensor(values, dtype=dtype)
    return x.repeat_interleave(len(values)), x.repeat(len(values))


@pytest.mark.parametrize("dtype", [treadle.float32, treadle.float64])
def test_floating_point(dtype):
    a, b = pairs(SPECIAL, dtype)
    agree(lambda x: [getattr(x, name)() for name in EXACT.split()], a)
    agree(lambda x, y: [x + y, x - y, x * y + x, x / y, x.fmod(y), x.maximum(y), x.minimum(y), x * 0.1], a, b)
    agree(lambda x, y: [x == y, x != y, x < y, x <= y, treadle.where(x > y, x, 2.0)], a, b)
    tolerance = 8 * treadle.finfo(dtype).eps
    agree(lambda x: [getattr(x, name)() for name in ROUNDED.split()], a, tolerance=tolerance)
    agree(lambda x, y: [x**y, x.atan2(y), treadle.complex(x, y).abs()], a, b, tolerance=tolerance)


@pytest.mark.parametrize("dtype", [treadle.uint8, treadle.int32, treadle.int64])
def test_integers_wrap(dtype):
    limits = treadle.iinfo(dtype)
    a, b = pairs([1, 2, 3, 7, limits.max, *([limits.min, -1, -5] if limits.min else [])], dtype)
    agree(lambda x, y: [-x, x.abs(), x + y, x - y, x * y, x // y, x % y, x.fmod(y), x ** (y & 7), ~x | y, x ^ y], a, b)


def test_casts_round_and_wrap():
    x = treadle.tensor([0.0, -0.0, 1.00048828125, 1.00390625, -2.7, 300.9, -130.5, 65519.0, 65520.0, 1e-7])
    names = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float64", "complex128"]
    narrow = agree(lambda x: [x.to(getattr(treadle, name)) for name in names], x)
    agree(lambda *xs: [x.float() for x in xs], *narrow[:-1])
    agree(lambda x: [x.half() * 3, x.bfloat16() * 3, ~(x > 0) & (x < 1)], treadle.tensor(SPECIAL))


def test_complex_numbers_and_wide_scalars():
    z = treadle.complex(whole_numbers(9).double(), whole_numbers(9).double())
    agree(lambda z: [z * z.conj(), treadle.where(z.real > 0, z, 2 - 3j), treadle.full_like(z, 1.5 + 4j)], z)


def test_random_bits_are_the_cpus():
    def draw(x):
        treadle.manual_seed(2**40 + 5)
        return treadle.rand_like(x), treadle.rand_like(x.double()), treadle.randint(1000, (70,), device=x.device)

    agree(draw, treadle.zeros(600))


def test_strided_and_broadcast_operands():
    x = whole_numbers(6, 7, 11)
    agree(lambda x: x.permute(2, 0, 1)[1:, ::2] + x[0, :, 0] * x[1, 2, 3] + treadle.arange(7, device=x.device), x)


@pytest.mark.parametrize("dtype", [treadle.bool, treadle.bfloat16, treadle.float32, treadle.complex128])
@pytest.mark.parametrize("shape", [(2, 16, 24), (3, 5, 49), (1, 40, 3)], ids=str)
def test_runs_that_are_packed_misaligned_repeated_or_transposed(shape, dtype):
    def each(x):
        written = x.clone()
        written[:, 1:].mT.copy_(x[:, :-1].mT.contiguous())
        return (
            x[..., 1:] * x[..., :-1],
            x * x[..., :1],
            x * x[0, 0],
            x.mT.contiguous(),
            x.flatten()[1:] * x[0, 0, 0],
            written,
        )

    agree(each, whole_numbers(*shape, dtype=dtype))


@pytest.mark.parametrize("fold", FOLDS, ids=str)
def test_reductions(fold):
    x = whole_numbers(*fold)
    x[0, fold[1] // 2, 0] = math.nan
    agree(lambda x: [(x * 2).sum(1) + 1, x.amax(1), x.amin(1), x.sign().prod(1)], x)


@pytest.mark.parametrize("fold", [(3, 600, 1), (2, 3000, 2)], ids=str)
@pytest.mark.parametrize("dtype", [treadle.int64, treadle.float64])
def test_reductions_of_wide_types(fold, dtype):
    agree(lambda x: [x.sum(1), x.amax(1), x.amin(1), x.argmax(1)], whole_numbers(*fold, dtype=dtype) * 2**33)


@pytest.mark.parametrize("length", [3, 100, 1500])
def test_rows_are_reused_after_their_reduction(length):
    def rows(x, scale):
        scale.mul_(x.sum(1, keepdim=True))
        return x.softmax(1), treadle.nn.functional.layer_norm(x, [length]), x * scale, scale

    agree(rows, treadle.randn(5, length), treadle.randn(5, 1), tolerance=1e-4)


@pytest.mark.parametrize("fold", [(3, 100, 1), (2, 3000, 1), (1, 30_000, 1), (2, 900, 5)], ids=str)
def test_what_a_sum_is_fused_with_changes_no_bit(fold):
    x = treadle.randn(fold).cuda()
    fused = (x * x + x).sum(1).cpu()
    terms = x * x + x
    treadle.synchronize()
    assert treadle.equal(fused, terms.sum(1).cpu())


def test_new_sizes_offsets_and_scalars_compile_nothing():
    def step(rows, columns):
        x = treadle.rand(rows + 1, columns).cuda()[1:]
        return ((x * rows).softmax(1) + x[0]).sum(0).cpu()

    step(5, 6)
    before = treadle.stats()["compiles"]
    for rows, columns in [(7, 3), (33, 129), (900, 20), (4, 4000)]:
        step(rows, columns)
    assert treadle.stats()["compiles"] == before


def test_offsets_beyond_32_bits():
    spaced = treadle.from_numpy(np.zeros(2**31 + 1, np.uint8)).cuda()[:: 2**27]
    spaced.copy_(treadle.arange(17))
    assert (spaced + 1).tolist() == list(range(1, 18))
    assert spaced[1:].view(4, 4).t().sum(1).tolist() == [28, 32, 36, 40]
    del spaced
    treadle.cuda.empty_cache()
