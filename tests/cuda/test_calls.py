"""The primitives that are never fused give the CPU's values."""

import math

import pytest
from against_cpu import agree, whole_numbers, with_gradients

import treadle
from treadle.nn import functional as F


@pytest.mark.parametrize("dtype", [treadle.bool, treadle.float16, treadle.float32, treadle.complex128])
def test_writes_into_views(dtype):
    def write(x, y):
        before = x[:]
        kept = x.clone()
        x[1:, ::2] = y.t()
        x[0, 1:] = 1
        return before, kept

    agree(write, whole_numbers(4, 6, dtype=dtype), whole_numbers(3, 3, dtype=dtype))


@pytest.mark.parametrize("count", [5, 300])
def test_gathers_and_scatters_keep_the_order_of_their_indices(count):
    def move(table, index, rows):
        return table[index], table.index_add(0, index, rows), table.long().index_add(0, index, rows.long())

    table, index, rows = treadle.randn(9, 3), treadle.randint(9, (count,)), treadle.randn(count, 3) * 9
    agree(move, table, index, rows)
    agree(lambda x, index, rows: x[:, 0].scatter(0, index, rows[:, 0]), table, index, rows)


@pytest.mark.parametrize("count", [64, 700, 13_000])
def test_long_segments_of_a_scatter_are_reduced_as_trees(count):
    def reduce(table, index, rows):
        spread = index[:, None].expand_as(rows)
        others = (
            table.scatter_reduce(0, spread, x, how) for x, how in [(rows, "amax"), (rows, "amin"), (odd(rows), "prod")]
        )
        return table.index_add(0, index, rows), *others

    def odd(rows):
        return 1 - 2 * (rows > 0).float()

    index = (treadle.rand(count) ** 9 * (count // 64)).long().clamp(max=8)
    agree(reduce, whole_numbers(9, 2), index, whole_numbers(count, 2) * treadle.randint(99, (count, 1)))


@pytest.mark.parametrize(("length", "count"), [(300, 1), (2100, 5), (2100, 256), (2100, 700)])
def test_topk_merges_only_what_is_wanted(length, count):
    x = treadle.randint(500, (2, length)).float()
    agree(lambda x: [*x.topk(count), *x.topk(count, largest=False)], x)


@pytest.mark.parametrize("fold", [(3, 64, 1), (2, 65, 3), (1, 2500, 1), (1, 3, 400)], ids=str)
def test_scans(fold):
    x = whole_numbers(*fold)
    agree(lambda x: [x.cumsum(1), x.long().cumsum(1), (x.long() * 2 + 1).cumprod(1)], x)


@pytest.mark.parametrize("length", [2, 256, 257, 700, 1030])
@pytest.mark.parametrize("dtype", [treadle.float32, treadle.float64, treadle.int64])
def test_sorting_is_stable(length, dtype):
    x = whole_numbers(2, length, dtype=dtype)
    if dtype.is_floating_point:
        x[0, ::7], x[0, 1::9], x[1, ::5], x[1, 1::11] = math.nan, math.inf, -0.0, -math.inf
    agree(lambda x: [x.argsort(stable=True), x.argsort(descending=True, stable=True)], x)


def test_searching():
    rows = treadle.tensor([[-1.0, 0, 0, 2, math.nan], [1, 1, 1, 1, math.inf]])
    values = treadle.tensor([[-2.0, -0.0, 2, math.nan], [0, 1, 3, math.inf]])
    agree(lambda a, b: [treadle.searchsorted(a, b), treadle.searchsorted(a, b, right=True)], rows, values)


@pytest.mark.parametrize(
    "pool",
    [
        lambda x: F.max_pool2d(x, 2),
        lambda x: F.max_pool2d(x, (3, 2), stride=(2, 1), padding=1, dilation=(1, 2), ceil_mode=True),
        lambda x: F.avg_pool2d(x, (2, 4), stride=(1, 3), padding=(1, 2)),
    ],
)
def test_pooling(pool):
    x = whole_numbers(2, 3, 7, 9)
    x[0, 0, 2:4, 3], x[1, 1] = math.nan, -math.inf
    agree(with_gradients(pool), x)


PRODUCTS = {
    "plain": lambda a, b: a[0, 0] @ b[0, 0].t(),
    "transposed": lambda a, b: a[0, 0, :, :20].t() @ a[1, 1],
    "misaligned": lambda a, b: a[0, 1, 1:, 1:] @ b[1, 0, :, 1:].t(),
    "vector": lambda a, b: a[0, 0] @ b[0, 0, 0],
    "dot": lambda a, b: a[0, 0, 0] @ b[0, 0, 0],
    "batched": lambda a, b: a @ b.mT,
    "broadcast": lambda a, b: a[0].mT @ a[1, 0].expand(3, -1, -1),
    "unevenly batched": lambda a, b: a.transpose(0, 1) @ b[:1].transpose(0, 1).mT,
}


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("size", [6, 132], ids=["generated", "library"])
def test_products(name, size):
    agree(PRODUCTS[name], whole_numbers(2, 3, size, size), whole_numbers(2, 3, 5, size))


def test_a_batch_of_products_that_is_longer_than_a_grid():
    agree(treadle.bmm, whole_numbers(70_000, 1, 3), whole_numbers(70_000, 3, 2))


@pytest.mark.parametrize("dtype", [treadle.int32, treadle.int64, treadle.float16, treadle.bfloat16, treadle.float64])
@pytest.mark.parametrize("depth", [6, 136])
def test_products_of_each_dtype(dtype, depth):
    agree(treadle.mm, whole_numbers(8, depth, dtype=dtype), whole_numbers(depth, 16, dtype=dtype))


@pytest.mark.parametrize("channels", [4, 132], ids=["generated", "library"])
@pytest.mark.parametrize("dtype", [treadle.float32, treadle.bfloat16])
def test_convolutions(channels, dtype, full_precision):
    def convolve(x, weight):
        return F.conv2d(x[1:], weight, stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2)

    x, weight = whole_numbers(3, channels, 7, 5, dtype=dtype), whole_numbers(channels + 2, channels // 2, 3, 2)
    agree(with_gradients(convolve), x, weight.to(dtype), tolerance=1e-4 if dtype == treadle.float32 else 2**-7)


@pytest.mark.parametrize(("size", "calls"), [(4, 0), (132, 1)])
def test_large_work_goes_to_the_libraries_and_small_work_does_not(size, calls, counted):
    x = treadle.ones(2, size, 3, 3).cuda()
    assert (F.conv2d(x, x, padding=1).max().item(), counted("library_calls")) == (9 * size, calls)
    assert ((x.flatten(1) @ x.flatten(1).t()).max().item(), counted("library_calls")) == (9 * size, calls)


def test_a_convolution_that_cudnn_cannot_express_is_counted(counted):
    x = treadle.ones(1, 132, 3, 3).cuda()
    assert F.conv2d(x, x, stride=2**30, padding=2**30).flatten().tolist() == [0, 0, 0, 0, 9 * 132, 0, 0, 0, 0]
    assert [counted("library_fallbacks"), counted("library_calls")] == [1, 0]


def test_tf32_is_used_where_it_is_allowed(counted, monkeypatch):
    # A library may pass over its tensor cores for small or ragged operands.
    x = treadle.full((64, 64, 4, 4), 1 + 2**-12).cuda()
    ones = treadle.ones_like(x)

    def is_exact():
        results = x.flatten(1) @ ones.flatten(1).t(), F.conv2d(x, ones, padding=1)
        return [y.max().item() == 1024 + 2**-2 for y in results]

    assert is_exact() == [True, False]
    monkeypatch.setattr(treadle.backends.cuda.matmul, "allow_tf32", True)
    monkeypatch.setattr(treadle.backends.cudnn, "allow_tf32", False)
    assert is_exact() == [False, True]
    assert counted("library_calls") == 4
