"""Every path of the matmul, convolution and pooling kernels. Small integers make each sum exact in any order."""

import itertools

import numpy as np
import pytest

import dense_reference as reference
import treadle
import treadle.nn.functional as F


def integers(*shape):
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(np.float64)


def tensor(array, dtype=treadle.float32, device="cpu"):
    return treadle.tensor(np.ascontiguousarray(array), dtype=dtype, device=device)


def assert_equal(actual, expected):
    rounded = tensor(expected, treadle.float64).to(actual.dtype)
    np.testing.assert_array_equal(actual.detach().cpu().double().numpy(), rounded.double().numpy(), strict=True)


def stored(array, by_columns, dtype, device):
    """A row-major or column-major view, at an offset and with gaps between its lines."""
    lines = array.swapaxes(-1, -2) if by_columns else array
    view = tensor(reference.padded(lines, (1, 1), (0, 2), value=7), dtype, device)[..., 1:, 1:-2]
    return view.mT if by_columns else view


def kernels_of(compute):
    treadle.synchronize()
    before = treadle.stats()["kernels"]
    kept = compute()
    treadle.synchronize()
    del kept
    return treadle.stats()["kernels"] - before


MATMULS = {
    "tiny": (3, 4, 5),
    "row": (1, 70, 45),
    "column": (70, 1, 45),
    "outer": (33, 29, 1),
    "thin result": (100, 10, 123),
    "few rows, streamed": (10, 700, 50),
    "long dots": (5, 3, 9001),
    "whole tiles": (48, 96, 32),
    "several blocks": (77, 331, 301),
}


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "float16", "bfloat16"])
@pytest.mark.parametrize("sizes", MATMULS.values(), ids=MATMULS)
def test_matmul_in_every_orientation(sizes, dtype, device, threads):
    m, n, k = sizes
    a, b = integers(m, k), integers(k, n)
    for by_columns in itertools.product((False, True), repeat=2):
        x, y = (stored(*item, getattr(treadle, dtype), device) for item in zip((a, b), by_columns))
        assert_equal(x @ y, a @ b)


def test_matmul_with_every_partial_tile():
    for m, n in zip(itertools.cycle(range(1, 20)), range(1, 100)):
        a, b = integers(m, 21 + n % 17), integers(21 + n % 17, n)
        for by_columns in (False, True):
            assert_equal(tensor(a) @ stored(b, by_columns, treadle.float32, "cpu"), a @ b)


@pytest.mark.parametrize("dtype", [treadle.float32, treadle.bfloat16])
def test_matmul_of_strided_and_broadcast_batches(dtype, device, threads):
    a, b = integers(2, 40, 5, 24), integers(5, 24, 37)
    heads = tensor(a, dtype, device).transpose(1, 2)
    assert_equal(heads @ tensor(b, dtype, device), a.swapaxes(1, 2) @ b)
    assert_equal(heads @ tensor(b[0], dtype, device), a.swapaxes(1, 2) @ b[0])
    assert_equal(tensor(b[0].T, dtype, device) @ heads.mT, b[0].T @ a.transpose(0, 2, 3, 1))
    rows = tensor(a[0, 0, :1], dtype, device).expand(9, 24)
    assert_equal(rows @ tensor(b, dtype, device), np.broadcast_to(a[0, 0, :1], (9, 24)) @ b)


@pytest.mark.parametrize("by_columns", [False, True])
@pytest.mark.parametrize(("rows", "dtype"), [(1001, treadle.float32), (1, treadle.bfloat16), (70, treadle.bfloat16)])
def test_matmul_large_enough_for_the_library(rows, dtype, by_columns, device):
    a, b = integers(rows, 651), integers(651, 1003)
    x, y = stored(a, by_columns, dtype, device), stored(b, not by_columns, dtype, device)
    assert_equal(x @ y, a.astype(np.float32) @ b.astype(np.float32))


def test_an_infinity_stays_in_its_row_and_column():
    a, b = np.ones((7, 21)), np.ones((21, 5))
    a[2, 14] = b[15, 4] = np.inf
    expected = (a[:, :, None] * b).sum(1)
    for by_columns in (False, True):
        assert_equal(tensor(a) @ stored(b, by_columns, treadle.float32, "cpu"), expected)


def test_integer_products_wrap(device):
    for dtype in (np.uint8, np.int8, np.int32, np.int64):
        a = np.full((2, 3), np.iinfo(dtype).max - 2, dtype)
        x = treadle.tensor(a, device=device)
        assert (x @ x.T).tolist() == (a @ a.T).tolist()


def test_views_are_multiplied_where_they_are():
    x, heads = treadle.rand(8, 12), treadle.rand(2, 8, 3, 4).transpose(1, 2)
    assert kernels_of(lambda: x.T @ x[:, 2:7]) == 1
    assert kernels_of(lambda: heads @ heads.mT) == 1


def test_linear_fuses_its_bias_and_copies_no_gradient():
    x, g = treadle.rand(2, 8, 12), treadle.rand(2, 8, 5)
    weight, bias = treadle.rand(5, 12, requires_grad=True), treadle.rand(5)
    with treadle.no_grad():
        assert kernels_of(lambda: F.linear(x, weight, bias).relu()) == 2
    for y in (F.linear(x, weight, bias), x @ weight.T):
        assert kernels_of(lambda y=y: y.backward(g)) == 1
        assert weight.grad.is_contiguous()
        weight.grad = None


# The input's shape, the weight's, and the options.
CONVOLUTIONS = {
    "one channel": ((5, 1, 32, 32), (6, 1, 3, 3), {}),
    "few channels": ((7, 6, 15, 15), (16, 6, 3, 3), {}),
    "padded": ((2, 3, 9, 21), (5, 3, 5, 3), {"padding": (2, 1)}),
    "padding wider than the kernel": ((1, 2, 3, 4), (3, 2, 2, 2), {"padding": 4}),
    "narrow": ((2, 3, 11, 3), (4, 3, 3, 3), {"padding": 1}),
    "pointwise": ((3, 20, 7, 9), (33, 20, 1, 1), {}),
    "stride 2": ((2, 3, 23, 40), (7, 3, 7, 7), {"stride": 2, "padding": 3}),
    "stride beyond the kernel": ((2, 3, 14, 15), (4, 3, 2, 1), {"stride": 3}),
    "stride and dilation": ((2, 4, 25, 25), (6, 2, 3, 3), {"stride": (2, 4), "dilation": (3, 2), "groups": 2}),
    "dilation taller than a band": ((1, 2, 22, 20), (3, 2, 3, 3), {"dilation": 9, "padding": 1}),
    "depthwise": ((2, 5, 12, 13), (10, 1, 3, 3), {"groups": 5, "padding": 1}),
    "several bands": ((1, 31, 37, 41), (29, 31, 3, 3), {"padding": 1}),
    "many filters": ((2, 22, 6, 7), (106, 11, 3, 3), {"padding": 1, "groups": 2}),
    "many filters and bands": ((1, 40, 20, 19), (80, 40, 1, 5), {"padding": (0, 2)}),
    "one window": ((9, 4, 5, 5), (20, 4, 5, 5), {}),
    "one row": ((3, 16, 1, 50), (33, 16, 1, 3), {}),
    "one long row": ((1, 40, 1, 2001), (3, 40, 1, 5), {"stride": (1, 2), "padding": (0, 2), "dilation": (1, 3)}),
}
FOR_THE_LIBRARY = {
    "small planes": ((9, 130, 9, 9), (129, 130, 3, 3), {"padding": 1}),
    "tiny planes": ((50, 33, 3, 3), (35, 33, 3, 3), {"padding": 1}),
    "grouped and strided": ((16, 130, 20, 18), (140, 65, 3, 3), {"padding": 1, "stride": 2, "groups": 2}),
}
WITH_CHANNELS_LAST = {
    "Winograd, odd sizes": ((3, 16, 9, 13), (48, 16, 3, 3), {"padding": 1}),
    "Winograd, one block": ((2, 32, 8, 8), (224, 32, 3, 3), {"padding": 1}),
    "Winograd, many blocks": ((2, 48, 23, 40), (16, 48, 3, 3), {"padding": (0, 2)}),
    "Winograd, a strip to a block": ((1, 16, 5, 150), (32, 16, 3, 3), {"padding": (2, 0)}),
    "depthwise": ((2, 24, 35, 37), (24, 1, 5, 5), {"groups": 24, "padding": 2}),
    "depthwise, tiny": ((3, 40, 2, 3), (40, 1, 3, 3), {"groups": 40, "padding": 1}),
    "depthwise, strided": ((2, 17, 41, 30), (17, 1, 3, 4), {"groups": 17, "stride": (2, 3), "dilation": (3, 2)}),
    "depthwise, with gaps": ((1, 8, 50, 22), (8, 1, 2, 1), {"groups": 8, "stride": (4, 3), "padding": (3, 0)}),
}


def check_convolution(x_shape, w_shape, options, dtype, device):
    x, w = integers(*x_shape), integers(*w_shape)
    w[w == 0] = 1  # Winograd's method takes only dense filters
    leaves = [tensor(array, dtype, device).requires_grad_() for array in (x, w)]
    y = F.conv2d(*leaves, **options)
    assert_equal(y, reference.conv2d(x, w, **options))
    g = integers(*y.shape)
    y.backward(tensor(g, dtype, device))
    x_gradient = reference.conv_transpose2d(g, w, output_padding=options.get("stride", 1), **options)
    assert_equal(leaves[0].grad, x_gradient[..., : x_shape[2], : x_shape[3]])
    assert_equal(leaves[1].grad, reference.conv2d_weight_gradient(x, g, w_shape[2:], **options))


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
@pytest.mark.parametrize("problem", CONVOLUTIONS.values(), ids=CONVOLUTIONS)
def test_convolution_and_its_gradients(problem, dtype, threads):
    check_convolution(*problem, getattr(treadle, dtype), "cpu")


@pytest.mark.parametrize("problem", FOR_THE_LIBRARY.values(), ids=FOR_THE_LIBRARY)
def test_convolution_large_enough_for_the_library(problem):
    check_convolution(*problem, treadle.float32, "cpu")


@pytest.mark.parametrize("problem", WITH_CHANNELS_LAST.values(), ids=WITH_CHANNELS_LAST)
def test_convolution_with_channels_in_the_lanes(problem, threads):
    check_convolution(*problem, treadle.float32, "cpu")


def test_an_infinity_stays_one_in_a_wide_convolution():
    x, w, g = np.ones((1, 16, 14, 14)), np.ones((16, 16, 3, 3)), np.ones((1, 16, 12, 12))
    x[0, 3, 1, 6] = g[0, 2, 5, 5] = np.inf
    w[..., 0, 0] = -1
    leaves = [tensor(array).requires_grad_() for array in (x, w)]
    y = F.conv2d(*leaves)
    y.backward(tensor(g))
    assert_equal(y, reference.conv2d(x, w))
    assert_equal(leaves[0].grad, reference.conv_transpose2d(g, w))
    assert_equal(leaves[1].grad, reference.conv2d_weight_gradient(x, g, (3, 3)))


def test_a_wide_convolution_is_as_precise_as_a_plain_sum():
    x, w = treadle.randn(2, 64, 12, 12), treadle.randn(32, 64, 3, 3)
    exact = F.conv2d(x.double(), w.double())
    assert (F.conv2d(x, w) - exact).abs().max() < 1e-6 * exact.abs().max()


@pytest.mark.parametrize("batch", [1, 9])
@pytest.mark.parametrize("hidden", [np.s_[..., 2, :], np.s_[..., 1, 1], np.s_[:, 5]], ids=["row", "centre", "channel"])
def test_nothing_leaks_through_the_zeros_of_a_wide_filter(hidden, batch, threads):
    w = treadle.randn(32, 32, 3, 3)
    w[hidden] = 0
    for place in (6, 7):
        x = treadle.zeros(batch, 32, 12, 12)
        x[:, 5, place, place] = 1.7
        for convolve in (F.conv2d, F.conv_transpose2d):
            assert treadle.equal(convolve(x, w, padding=1), convolve(x.double(), w.double(), padding=1).float())


@pytest.mark.parametrize("sign", [1, -1])
def test_one_wide_filter_of_one_sign_keeps_it(sign, threads):
    x = (treadle.rand(4, 32, 16, 16) < 0.01) * treadle.rand(4, 32, 16, 16)
    w = treadle.randn(32, 32, 3, 3)
    w[21] = sign * (w[21] * 8).exp()
    assert (sign * F.conv2d(x, w, padding=1)[:, 21]).min() >= 0


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [((9, 8), (5, 8, 2)), ((5, 2, 8), (1, 8, 9)), ((3, 1, 9, 8), (4, 1, 5, 8, 1)), ((1, 3, 9, 8), (4, 1, 8, 2))],
)
@pytest.mark.parametrize("by_columns", [False, True])
def test_gradients_of_a_broadcast_product(a_shape, b_shape, by_columns):
    a, b = integers(*a_shape), integers(*b_shape)
    g = integers(*(a @ b).shape)
    leaves = [(tensor(x.swapaxes(-1, -2)).mT if by_columns else tensor(x)).requires_grad_() for x in (a, b)]
    (leaves[0] @ leaves[1]).backward(tensor(g))
    for leaf, whole in zip(leaves, (g @ b.swapaxes(-1, -2), a.swapaxes(-1, -2) @ g)):
        assert_equal(leaf.grad, tensor(whole).sum_to_size(leaf.shape).numpy())


WINDOWS = [(2, 2, 0), (3, 2, 1), (3, 1, 1), ((1, 2), (2, 3), 0)]


@pytest.mark.parametrize("dtype", [treadle.float32, treadle.float64])
@pytest.mark.parametrize("window", WINDOWS, ids=str)
@pytest.mark.parametrize("size", [(2, 2), (5, 7), (13, 13), (30, 30), (4, 71)], ids=str)
def test_pooling_and_its_gradients(size, window, dtype, device, threads):
    x = integers(3, 17, *size)
    special = np.choose((x + 2).astype(int), [-np.inf, -np.inf, 0, 1, np.nan])
    for values in (x, special):
        leaf = tensor(values, dtype, device).requires_grad_()
        y, indices = F.max_pool2d(leaf, *window, return_indices=True)
        maxima, positions = reference.max_pool2d(values, *window, return_indices=True)
        assert_equal(y, maxima)
        assert_equal(indices, positions)
        g = integers(*y.shape)
        y.backward(tensor(g, dtype, device))
        planes = np.arange(3 * 17).reshape(3, 17, 1, 1) * size[0] * size[1]
        assert_equal(leaf.grad, np.bincount((planes + positions).ravel(), g.ravel(), x.size).reshape(x.shape))

    leaf = tensor(x, dtype, device).requires_grad_()
    sums = F.avg_pool2d(leaf, *window, divisor_override=1)
    assert_equal(sums, reference.avg_pool2d(x, *window, divisor_override=1))
    sums.backward(tensor(g, dtype, device))
    ones = np.ones((17, 1, *reference.pair(window[0])))
    spread = reference.conv_transpose2d(g, ones, None, window[1], window[2], window[1], groups=17)
    assert_equal(leaf.grad, spread[..., : size[0], : size[1]])


def test_a_window_wholly_in_the_padding_has_no_gradient():
    x = treadle.ones(1, 2, 2, requires_grad=True)
    y = F.max_pool2d(x, 2, 1, 1, dilation=3)
    y.sum().backward()
    assert (y.item(), x.grad.abs().sum().item()) == (-np.inf, 0)


def test_attention_is_one_kernel_in_each_direction():
    q, k, v = (treadle.rand(2, 3, 16, 8, requires_grad=True) for _ in range(3))
    g = treadle.rand(2, 3, 16, 8)
    assert kernels_of(lambda: F.scaled_dot_product_attention(q, k, v)) == 1
    y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
    assert kernels_of(lambda: y.backward(g)) == 1


@pytest.mark.parametrize("keys", [1, 200, 300, 400])
@pytest.mark.parametrize("mask_shape", [None, (), (1,), (300, 1), (2, 1, -1), (300, -1)], ids=str)
def test_long_attention_in_blocks_is_attention(keys, mask_shape):
    shapes = [(2, 300, 4), (keys, 4), (2, keys, 3)]
    if mask_shape is not None:
        shapes.append(tuple(keys if size < 0 else size for size in mask_shape))
    leaves = [treadle.randn(shape, dtype=treadle.float64, requires_grad=True) for shape in shapes]
    q, k, v, *mask = leaves
    hidden = treadle.ones(300, keys, dtype=treadle.bool).triu(1)
    expected = (q @ k.T / 2 + sum(mask)).masked_fill(hidden, -np.inf).softmax(-1) @ v
    found = F.scaled_dot_product_attention(*leaves, is_causal=True)
    g = treadle.randn_like(found)
    treadle.testing.assert_close(found, expected)
    treadle.testing.assert_close(treadle.autograd.grad(found, leaves, g), treadle.autograd.grad(expected, leaves, g))


@pytest.mark.parametrize("dtype", [treadle.float32, treadle.bfloat16, treadle.float16])
@pytest.mark.parametrize("mask_kind", [None, "causal", "bool", "float"])
@pytest.mark.parametrize("sizes", [(1, 1, 1, 1), (1, 700, 64, 64), (37, 53, 5, 9), (300, 520, 16, 24)], ids=str)
def test_the_attention_kernel_is_its_decomposition(sizes, mask_kind, dtype, threads):
    queries, keys, width, value_width = sizes
    q, g = (treadle.randn(2, queries, 4, size, dtype=dtype).transpose(1, 2) for size in (width, value_width))
    k, v = (treadle.randn(2, 2, keys, size, dtype=dtype) for size in (width, value_width))
    mask = {"bool": treadle.rand(2, 1, queries, keys) < 0.5, "float": treadle.randn(keys, dtype=dtype)}.get(mask_kind)
    if mask_kind == "bool":
        mask[0, 0, 0] = False

    def results(dtype):
        leaves = [x.detach().to(dtype).requires_grad_() for x in (q, k, v)]
        bias = mask.to(dtype) if mask_kind == "float" else mask
        y = F.scaled_dot_product_attention(*leaves, bias, is_causal=mask_kind == "causal", enable_gqa=True)
        return [x.double() for x in (y, *treadle.autograd.grad(y, leaves, g.to(dtype)))]

    bound = max(2e-5, 4 * treadle.finfo(dtype).eps)
    treadle.testing.assert_close(results(dtype), results(treadle.float64), rtol=bound, atol=bound)


def test_attention_in_float16_does_not_overflow(device):
    q = treadle.full((2, 64), 100.0, dtype=treadle.float16, device=device)
    assert F.scaled_dot_product_attention(q, q, q).tolist() == q.tolist()


def test_attention_drops_weights_and_rescales_the_rest(device):
    q = treadle.zeros(64, 1, device=device)
    weights = F.scaled_dot_product_attention(q, q, treadle.eye(64, device=device), dropout_p=0.5)
    assert set(weights.flatten().tolist()) == {0, 2 / 64}
    assert weights.sum().item() == pytest.approx(64, rel=0.1)


def test_autocast_lowers_products_but_not_their_gradients():
    x = treadle.rand(1, 4, 4, requires_grad=True)
    with treadle.autocast("cpu"):
        results = [
            x @ x,
            treadle.addmm(x[0], x[0], x[0]),
            treadle.einsum("bij,bjk", x, x),
            F.linear(x, x[0], x[0, 0]),
            F.conv2d(x, x[None], x[0, 0, :1]),
            F.scaled_dot_product_attention(x, x, x, x),
        ]
    for y in results:
        assert y.dtype == treadle.bfloat16
        assert treadle.autograd.grad(y.sum(), x)[0].dtype == treadle.float32


def test_derivatives_have_pytorchs_names():
    v, m, b = (treadle.rand(shape, requires_grad=True) for shape in [(2,), (2, 2), (1, 2, 2)])
    results = {
        "DotBackward0": v @ v,
        "MvBackward0": m @ v,
        "MmBackward0": m @ m,
        "BmmBackward0": b.bmm(b),
        "UnsafeViewBackward0": b @ m,
        "AddmmBackward0": F.linear(m, m, v),
        "ViewBackward0": F.linear(b, m, v),
        "ConvolutionBackward0": F.conv1d(b, b),
        "MaxPool2DWithIndicesBackward0": F.max_pool2d(b, 2),
        "AvgPool2DBackward0": F.avg_pool2d(b, 2),
    }
    for name, result in results.items():
        assert f"grad_fn=<{name}>" in repr(result)
