"""Ops that the CPU runs as one kernel where their operands are large or plain, held against other routes."""

import numpy as np
import pytest

import treadle
import treadle.nn.functional as F
from kernel_checks import assert_same_bits, computed, counting, integers, normal


def kernels_of(compute):
    return counting("kernels", compute)


ROWS = {
    "layer_norm": (lambda x, w, b: F.layer_norm(x, w.shape, w, b), -1),
    "layer_norm without weight": (lambda x, w, b: F.layer_norm(x, w.shape, None, b), -1),
    "rms_norm": (lambda x, w, b: F.rms_norm(x, w.shape, w, 1e-5), -1),
    "group_norm": (lambda x, w, b: F.group_norm(x, 3, w, b), 1),
    "group_norm without bias": (lambda x, w, b: F.group_norm(x, 3, w), 1),
    "softmax": (lambda x, w, b: x.softmax(-1), -1),
    "log_softmax": (lambda x, w, b: x.log_softmax(-1), -1),
}


@pytest.mark.parametrize("length", [16, 75, 5003])
@pytest.mark.parametrize(("function", "dim"), ROWS.values(), ids=ROWS)
def test_rows_and_their_gradients_agree_with_float64(function, dim, length, threads):
    x = computed(normal(4, 6, length)[1:] + 3)
    operands = x, normal(x.shape[dim]), normal(x.shape[dim] + 1)[1:]
    assert kernels_of(lambda: function(*operands))[0] == 1
    outcomes = []
    for dtype in (treadle.float32, treadle.float64):
        leaves = [operand.to(dtype).detach().requires_grad_() for operand in operands]
        y = function(*leaves)
        gradients = treadle.autograd.grad(y, leaves, normal(*y.shape).to(dtype), materialize_grads=True)
        outcomes.append([value.float() for value in (y, *gradients)])
    treadle.testing.assert_close(*outcomes, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf, 3e38])
@pytest.mark.parametrize("name", ["layer_norm", "rms_norm", "softmax", "log_softmax"])
def test_rows_treat_special_values_as_their_decompositions_do(name, special):
    x, weight = normal(42, 40), normal(40)
    x.diagonal().fill_(special)
    x[41] = special
    function = ROWS[name][0]
    treadle.testing.assert_close(
        function(x, weight, weight), function(x.T.contiguous().T, weight, weight), equal_nan=True
    )


def places(shape, dim, count):
    size = [count if d == dim else side for d, side in enumerate(shape)]
    return treadle.tensor(np.random.default_rng(shape).integers(0, shape[dim], size))


ALONG = [((300, 130), 0, 310), ((300, 130), 1, 150), ((7, 90, 70), 1, 90), ((1000,), 0, 40_000)]


@pytest.mark.parametrize("dtype", [treadle.bool, treadle.bfloat16, treadle.float32, treadle.complex128])
@pytest.mark.parametrize(("shape", "dim", "count"), ALONG)
def test_large_gathers_and_scatters_need_no_list_of_positions(shape, dim, count, dtype, threads):
    x, index = computed(integers(*shape).to(dtype)), places(shape, dim, count)
    values = computed(integers(*index.shape).to(dtype).flip(0))
    plain, written = (array.to(treadle.complex128).numpy().copy() for array in (x, values))
    count, taken = kernels_of(lambda: x.gather(dim, index))
    assert count == 1
    np.testing.assert_array_equal(taken.to(treadle.complex128).numpy(), np.take_along_axis(plain, index.numpy(), dim))
    np.put_along_axis(plain, index.numpy(), written, dim)
    for scatter in (x.scatter, x.clone().scatter_):
        count, changed = kernels_of(lambda scatter=scatter: scatter(dim, index, values))
        assert count == 1
        np.testing.assert_array_equal(changed.to(treadle.complex128).numpy(), plain)


@pytest.mark.parametrize(
    ("reduce", "ufunc"), [("sum", np.add), ("prod", np.multiply), ("amax", np.maximum), ("amin", np.minimum)]
)
@pytest.mark.parametrize(("shape", "dim", "count"), ALONG)
def test_large_scatters_combine_in_order(shape, dim, count, reduce, ufunc, threads):
    index = places(shape, dim, count)
    # Every other element, so that nothing is contiguous.
    x, values = (normal(*size, 2)[..., 1] for size in (shape, index.shape))
    expected, coordinates = np.array(x.tolist(), np.float32), list(np.indices(index.shape))
    coordinates[dim] = np.array(index.tolist())
    ufunc.at(expected, tuple(coordinates), np.array(values.tolist(), np.float32))
    assert_same_bits(x.scatter_reduce(dim, index, values, reduce), treadle.tensor(expected))


def test_a_large_scatter_writes_through_views_and_shared_memory():
    index, values = places((300, 130), 1, 130), normal(300, 130)
    expected = treadle.zeros(300, 130).scatter_add(1, index, values)
    whole, shared = treadle.zeros(2, 300, 130), np.zeros((300, 130), np.float32)
    whole[1].scatter_add_(1, index, values)
    treadle.from_numpy(shared).scatter_add_(1, index, values)
    assert_same_bits(whole, treadle.stack([treadle.zeros(300, 130), expected]))
    np.testing.assert_array_equal(shared, expected.numpy())


def test_large_gathers_have_gradients():
    x, index = integers(300, 130).requires_grad_(), places((300, 130), 1, 150)
    g, expected = integers(300, 150), np.zeros((300, 130), np.float32)
    x.gather(1, index).backward(g)
    np.add.at(expected, (np.arange(300)[:, None], index.numpy()), g.numpy())
    np.testing.assert_array_equal(x.grad.numpy(), expected)


@pytest.mark.parametrize("share", [0, 1e-4, 0.1, 0.9, 1])
@pytest.mark.parametrize("length", [5, 100_003])
def test_nonzero(length, share, threads):
    flags = np.random.default_rng(length).random(length + 1) < share
    assert treadle.tensor(flags)[1:].nonzero().flatten().tolist() == np.flatnonzero(flags[1:]).tolist()


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("kind", ["normal", "few", "same", "wide"])
def test_long_rows_are_sorted_stably_by_all_threads(kind, descending, threads):
    generator, shape = np.random.default_rng(0), (2, 70_001)
    keys = {
        "normal": generator.standard_normal(shape, np.float32),
        "few": generator.integers(-3, 3, shape, np.int32),
        "same": np.ones(shape),
        "wide": generator.integers(1 - 2**63, 2**63 - 1, shape),
    }[kind]
    order = treadle.tensor(keys).argsort(descending=descending, stable=True)
    np.testing.assert_array_equal(order.numpy(), np.argsort(-keys if descending else keys, kind="stable"))


@pytest.mark.parametrize("size", [(9, 150), (50, 11), (41, 1)])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("dtype", [treadle.float32, treadle.uint8])
def test_a_blend_of_images_has_the_bits_of_its_decomposition(dtype, mode, size, threads):
    images = (normal(2, 3, 37, 70) * 40 + 128).clamp(0, 255).to(dtype)

    def resize(x):
        return F.interpolate(x, size, mode=mode, antialias=True)

    # Under `vmap` nothing runs whole.
    assert_same_bits(resize(images), treadle.vmap(resize)(images[None])[0])


@pytest.mark.parametrize("options", [{"scale_factor": 2}, {"size": (50, 91), "align_corners": True}, {"size": (9, 33)}])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_interpolation_agrees_with_float64(mode, options, threads):
    images = normal(2, 3, 37, 70)
    expected = F.interpolate(images.double(), mode=mode, **options).float()
    treadle.testing.assert_close(F.interpolate(images, mode=mode, **options), expected, atol=1e-4, rtol=0)


def test_r_is_the_same_whether_or_not_q_is_formed():
    a = normal(700, 90)
    q, r = treadle.linalg.qr(a)
    treadle.testing.assert_close(q @ r, a, atol=1e-4, rtol=0)
    assert_same_bits(treadle.linalg.qr(a, "r").R, r)
    b = normal(700, 3)
    expected = np.linalg.lstsq(a.double().numpy(), b.double().numpy(), rcond=None)[0]
    np.testing.assert_allclose(treadle.linalg.lstsq(a, b).solution.numpy(), expected, atol=1e-6)
