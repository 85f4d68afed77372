"""Numbers at the ends of their range, empty batches, and backward passes that must not store what they sum."""

import math
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose

import treadle


@pytest.mark.parametrize(
    ("dtype", "unit"),
    [("float32", unit) for unit in (1e-32, 1e-12, 1e13, 1e18, 3e38)]
    + [("float64", unit) for unit in (1e-300, 1e153, 1e308)]
    + [("complex64", unit) for unit in (1e-30, 1e30)],
)
def test_the_spread_of_extreme_numbers(dtype, unit, device):
    plain = np.random.default_rng(0).uniform(-1, 1, (2, 5000)) * (0.6 + 0.8j if "complex" in dtype else 1)
    units = np.array([unit, 1])
    x = treadle.tensor((plain * units[:, None]).astype(dtype), device=device, requires_grad=True)
    deviation, mean = treadle.std_mean(x, 1)
    assert_allclose(deviation.tolist(), plain.std(1, ddof=1) * units, rtol=1e-5)
    assert_allclose(mean.tolist(), plain.mean(1) * units, rtol=1e-4)
    if 1e-15 < unit < 1e19 or unit == 1e153:
        assert_allclose(x.var(1).tolist(), plain.var(1, ddof=1) * units**2, rtol=1e-5)
    deviation.sum().backward()
    slopes = (plain - plain.mean(1, keepdims=True)) / plain.std(1, ddof=1, keepdims=True) / 4999
    assert_allclose(x.grad.tolist(), slopes, atol=1e-9)


@pytest.mark.parametrize("shape", [(0, 2), (0, 2, 3), (3, 2, 0)])
def test_batch_norm_of_nothing_has_zero_gradients(shape, lib):
    layer = lib.nn.BatchNorm1d(2)
    layer(lib.zeros(shape, requires_grad=True)).sum().backward()
    assert layer.weight.grad.tolist() == layer.bias.grad.tolist() == layer.running_mean.tolist() == [0, 0]


@pytest.mark.parametrize(("start", "end"), [(0, -9.9), (2.7, 100), (-3, 7), (10, 999)])
def test_integer_linspace_runs_between_integers_and_rounds_each_once(start, end):
    first, last = int(start), int(end)
    assert treadle.linspace(start, end, 1, dtype=treadle.int32).tolist() == [first]
    for steps in range(2, 60):
        step = Fraction((last - first) / (steps - 1))
        exact = [first + i * step if i < steps // 2 else last - (steps - 1 - i) * step for i in range(steps)]
        assert treadle.linspace(start, end, steps, dtype=treadle.int32).tolist() == [int(float(x)) for x in exact]


def test_the_ends_of_an_integer_range_must_fit(lib):
    assert lib.logspace(0.5, 3.5, 4, dtype=lib.int32).tolist() == [1, 10, 100, 1000]
    with pytest.raises(RuntimeError, match="without overflow"):
        lib.linspace(0, 300, 3, dtype=lib.uint8)


@pytest.mark.parametrize("method", ["index_fill", "index_fill_"])
@pytest.mark.parametrize(("shape", "dim", "index", "slope"), [((), 0, [0, 0], 1), ((2, 3, 4), 1, [2, 0, 2], 16)])
def test_a_slice_that_is_filled_twice_counts_once_in_the_gradient(method, shape, dim, index, slope, lib):
    value = lib.tensor(math.inf, requires_grad=True)
    getattr(lib.zeros(shape), method)(dim, lib.tensor(index), value).sum().backward()
    assert value.grad.item() == slope


def peak_of_backward(function, *shapes):
    leaves = [treadle.randn(shape, requires_grad=True) for shape in shapes]
    treadle._C.reset_peak_memory("cpu")
    before = treadle._C.memory_use("cpu").allocated
    function(*leaves).sum().backward()
    assert all(leaf.grad.isfinite().all() for leaf in leaves)
    return (treadle._C.memory_use("cpu").peak - before) / 2**20


@pytest.mark.parametrize("p", [0, 1, 2, 3, math.inf])
@pytest.mark.parametrize("shapes", [((200, 128), (256, 128)), ((2, 1, 100, 64), (4, 128, 64))])
def test_cdist_stores_no_differences(p, shapes):
    """They would take 25 MiB."""
    assert peak_of_backward(lambda a, b: treadle.cdist(a, b, p), *shapes) < 5


@pytest.mark.parametrize(
    "shapes", [((256, 256), (100, 256, 2)), ((100, 2, 256), (1, 256, 256)), ((2, 1, 256, 256), (2, 50, 256, 2))]
)
def test_a_broadcast_product_stores_no_gradient_for_each_matrix(shapes):
    """Those would take 25 MiB."""
    assert peak_of_backward(treadle.matmul, *shapes) < 5


@pytest.mark.parametrize("name", ["sqrt", "log", "log1p", "exp", "sinh", "cosh", "sin", "cos", "asin", "acos", "atan"])
def test_complex_functions_are_finite_wherever_their_value_fits(name, device):
    parts = [1e-44, 1e-30, 0.3, 1, 89, 1e20, 3e38]
    z = np.array([complex(sign * x, y) for x in parts for y in parts for sign in (1, -1)], np.complex64)
    with np.errstate(all="ignore"):
        exact = getattr(np, "arc" + name[1:] if name.startswith("a") else name)(z.astype(np.complex128))
    fits = np.maximum(abs(exact.real), abs(exact.imag)) < 3.4e38
    found = np.array(getattr(treadle.tensor(z, device=device), name)().tolist())
    assert_allclose(found[fits], exact[fits], rtol=1e-5, atol=1e-29)


def test_the_complex_square_root_at_the_ends_of_float64(device):
    z = np.array([1.7e308 + 1.7e308j, -1.7e308 + 1j, 5e-324j, complex(1, math.inf)])
    assert_allclose(treadle.tensor(z, device=device).sqrt().tolist(), np.sqrt(z), rtol=1e-15)


def test_a_variance_that_overflows_gives_no_plausible_row(lib):
    x = lib.tensor([[1e25, 2e25, -1e25, 0], [1, -1, 1, -1]])
    for y in (lib.nn.functional.layer_norm(x, [4]), lib.nn.functional.group_norm(x[:, :, None], 1)[:, :, 0]):
        assert_allclose(y.tolist(), [[math.nan] * 4, [1, -1, 1, -1]], rtol=1e-4)


@pytest.mark.parametrize(("name", "position"), [("eig", 1), ("eigh", 1), ("svd", 0)])
def test_a_loss_that_depends_on_a_vectors_phase_is_refused(name, position, lib):
    a = lib.tensor([[[2, 1 - 1j], [1 + 1j, 5]]] * 3, requires_grad=True)
    getattr(lib.linalg, name)(a)[position].abs().sum().backward()
    with pytest.raises(RuntimeError, match=r"phase|e\^\{i phi\}"):
        getattr(lib.linalg, name)(a)[position].imag.sum().backward()
