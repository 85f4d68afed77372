"""Faults that fusing libraries are known for: in widths, rounding, special values and edge cases."""

import math
import operator
from math import inf, nan

import numpy as np
import pytest
from numpy.testing import assert_allclose

import treadle

F = treadle.nn.functional
FLOATS = [treadle.float16, treadle.bfloat16, treadle.float32, treadle.float64]


def assert_values(x, expected):
    np.testing.assert_array_equal(np.array(x.tolist()), np.array(expected))
    assert tuple(x.shape) == np.shape(expected)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "int32"])
def test_integers_wrap_between_ops(dtype, device):
    top = np.iinfo(dtype).max
    a = np.array([3, top // 2 + 3, top - 5], dtype)
    x = treadle.tensor(a, device=device)
    assert_values((x + x).long(), a + a)
    assert_values(x * 2 < 10, a * 2 < 10)
    assert_values(-x + treadle.zeros(3, dtype=treadle.float64, device=device), -a)
    assert_values((x + x) // 2, (a + a) // 2)
    assert_values((x * x).abs() % 7, abs(a * a) % 7)
    assert_values((~x).max(), (~a).max())
    assert_values((-x).sum(), sum((-a).tolist()))


def test_int64_keeps_its_width(device):
    x, big = treadle.arange(4, device=device), 2**60
    assert (x * 2_000_000_011).tolist() == [i * 2_000_000_011 for i in range(4)]
    y = x + big
    assert y.tolist() == [big + i for i in range(4)]
    assert (y == big + 1).tolist() == [False, True, False, False]
    assert (y // 3).tolist() == [(big + i) // 3 for i in range(4)]
    assert (y % 7).tolist() == [(big + i) % 7 for i in range(4)]
    assert y.clamp(big + 1, big + 2).tolist() == [big + 1, big + 1, big + 2, big + 2]
    assert (y.sum().item(), y.max().item(), y.argmax().item()) == (4 * big + 6, big + 3, 3)
    assert (x[3] ** 39).item() == 3**39


def test_bounds_beyond_an_integer_dtype_limit_nothing(device):
    assert treadle.tensor([-5, 7], dtype=treadle.int32, device=device).clamp(-(2**40), 2**40).tolist() == [-5, 7]


def test_a_divisor_is_judged_in_the_dtype_that_it_divides_in(lib):
    assert (lib.tensor([4], dtype=lib.uint8) % lib.tensor(-3)).item() == 4
    for dtype, divisor in [(lib.int32, 2**32), (lib.uint8, lib.tensor(256))]:
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            lib.ones(2, dtype=dtype) // divisor


def test_integers_that_round_to_one_float_are_not_close_without_a_tolerance(device):
    x = treadle.tensor([2**24, 2**53], device=device)
    assert treadle.isclose(x, x + 1, rtol=0, atol=0).tolist() == [False, False]


def test_complex_zero_to_a_negative_power_is_infinite(device):
    powers = treadle.tensor(0j, device=device) ** treadle.tensor([-1.0, 0.0, 2.5], device=device)
    assert_values(powers.real, [inf, 1, 0])


def test_linspace_does_not_drop_imaginary_parts(lib):
    with pytest.raises(RuntimeError, match="linspace"):
        lib.linspace(0, 1j, 3, dtype=lib.float32)


def test_more_parts_than_a_shape_can_count_are_refused():
    with pytest.raises((MemoryError, RuntimeError)):
        treadle.empty(0).chunk(2**32 + 1)


@pytest.mark.parametrize("operation", [operator.floordiv, operator.mod])
def test_division_rounds_as_pythons(operation, device):
    floats = [(2.0, 0.1), (3.0, 0.2), (-5.0, inf), (5.0, inf), (1.0, -0.1), (-7.5, 2.0), (1e300, 7.0), (-1e-20, 1.0)]
    integers = [(7, 2), (-7, 2), (7, -2), (-7, -2), (-6, 3), (-(2**63), 3)]
    for pairs, dtype in [(floats, treadle.float64), (integers, treadle.int64)]:
        a, b = treadle.tensor(pairs, dtype=dtype, device=device).unbind(1)
        expected = [operation(*pair) for pair in pairs]
        assert operation(a, b).tolist() == expected
        assert [operation(x, y).item() for x, (_, y) in zip(a, pairs)] == expected


@pytest.mark.parametrize("dtype", [treadle.uint8, treadle.int32, treadle.int64])
@pytest.mark.parametrize("divide", [operator.mod, operator.floordiv, treadle.fmod, operator.imod])
def test_an_integer_divisor_of_zero_is_an_error(divide, dtype):
    x = treadle.tensor([7, 7, 7], dtype=dtype)
    for divisor in (treadle.tensor([3, 2, 5], dtype=dtype) - 2, 0):
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            divide(x, divisor)
    assert x.tolist() == [7, 7, 7]


def test_the_lowest_integer_over_minus_one_wraps(device):
    x = treadle.tensor([-(2**63)], device=device)
    assert ((x // -1).item(), (x % -1).item()) == (-(2**63), 0)


def test_16_bit_intermediates_overflow_and_round(device):
    big = treadle.tensor([512.0, 2.0], dtype=treadle.float16, device=device) * 256
    assert_values(big / 256, [inf, 2])
    assert_values(big.isinf(), [True, False])
    assert_values(big.float().sum(), inf)
    for dtype, limit in [(treadle.float16, 2048), (treadle.bfloat16, 256), (treadle.float32, 2**24)]:
        x = treadle.full((2,), limit, dtype=dtype, device=device)
        assert_values(x + 1 - x, [0, 0])
        assert_values((x.double() + 1).to(dtype).double(), [limit, limit])


def test_scalars_reach_kernels_with_every_bit(device):
    x = treadle.tensor([1.0, -1.0], device=device)
    assert_values(x * (1 / 3) * 2, [0.6666666865348816, -0.6666666865348816])
    assert_values(x.masked_fill(x < 0, -inf) + 1, [2, -inf])
    assert_values(x * 2 + nan, [nan, nan])
    for scalar in (1 / 3, 5e-324, 1.7976931348623157e308, math.pi, inf):
        assert_values(x.double() * scalar, [scalar, -scalar])
    assert_values(1 / (x * -0.0), [-inf, inf])


def test_scalars_and_0_dim_tensors_widen_only_across_kinds():
    i, f = treadle.tensor([1, 2], dtype=treadle.int32), treadle.ones(2)
    wide = treadle.tensor(2.0, dtype=treadle.float64)
    results = {
        treadle.float32: [i * 2.0, f * wide, i / i, i.exp(), f.half() + f.bfloat16(), i.clamp(0.5), wide.long() * 1.5],
        treadle.float64: [i * wide, f * wide.reshape(1), wide + f[0], wide * 2.0],
        treadle.float16: [f.half() * wide, f.half() + i, f.half() * 1e-3, treadle.where(i > 1, f.half(), 2.0)],
        treadle.int32: [i + treadle.tensor(1), i + True, i**2, i.max()],
        treadle.int64: [(i > 1) + 1, i.sum(), i.prod(), i.cumsum(0), i[0] + treadle.tensor(1)],
        treadle.int16: [i.to(treadle.uint8) + i.to(treadle.int8)],
        treadle.complex64: [f * 1j, i * 1j, f * (wide * 1j)],
        treadle.complex128: [f.double() * 1j, i * (wide * 1j)],
    }
    for dtype, tensors in results.items():
        assert [x.dtype for x in tensors] == [dtype] * len(tensors)


@pytest.mark.parametrize("dtype", [treadle.int8, treadle.int64])
@pytest.mark.parametrize("compare", [operator.ge, operator.gt, operator.le, operator.lt, operator.eq, operator.ne])
def test_integers_compare_with_the_whole_fraction(compare, dtype, device):
    values = [-2, -1, 1, 2]
    x = treadle.tensor(values, dtype=dtype, device=device)
    for scalar in (1.25, -1.25, inf, nan):
        assert compare(x, scalar).tolist() == [compare(value, scalar) for value in values]


@pytest.mark.parametrize("dtype", FLOATS)
def test_no_unsafe_algebra(dtype, device):
    x = treadle.tensor([inf, nan, 2.0], dtype=dtype, device=device)
    for zero in (x * 0, x - x, x * treadle.zeros_like(x), treadle.zeros_like(x).add(x, alpha=0)):
        assert_values(zero, [nan, nan, 0])
    assert_values(x / x, [nan, nan, 1])
    assert_values(x == x, [True, False, True])
    assert_values(~(x < 1) == (x >= 1), [True, False, True])
    assert_values((-x).sqrt() ** 2, [nan, nan, nan])
    assert_values((x * 512).exp().log(), [inf, nan, inf])


@pytest.mark.parametrize("source", [treadle.float32, treadle.float64])
@pytest.mark.parametrize("target", [treadle.int32, treadle.int64])
def test_a_float_that_fits_no_integer_becomes_the_lowest_on_the_cpu(source, target):
    lowest = treadle.iinfo(target).min
    x = treadle.tensor([nan, inf, -inf, 1e30, -float(lowest), float(lowest), -2.9] * 9, dtype=source)
    assert x.to(target).tolist() == ([lowest] * 6 + [-2]) * 9


def test_max_pooling_passes_on_nan_and_minus_infinity(device):
    x = treadle.tensor([[[[1.0, nan, -inf, -inf], [9.0, 2.0, -inf, -inf]]]], device=device, requires_grad=True)
    y = F.max_pool2d(x, 2)
    y.backward(treadle.ones_like(y))
    assert_values(y, [[[[nan, -inf]]]])
    assert (x.grad[..., :2].sum().item(), x.grad[..., 2:].sum().item()) == (1, 1)
    assert_values(F.max_pool1d(x[0], 2, padding=1), [[[1, nan, -inf], [9, 2, -inf]]])


def test_softmax_of_hugely_scaled_logits_is_one_hot(device):
    x = treadle.tensor([[0.3, 1.7, -0.9], [2.3, 0.1, 1.1]], device=device) * 3.3e13
    assert_values(treadle.softmax(x, dim=1), [[0, 1, 0], [1, 0, 0]])
    assert_values(treadle.log_softmax(x, dim=0).amax(0), [0, 0, 0])
    assert_values(x.logsumexp(1) - x.amax(1), [0, 0])


def test_argmax_counts_in_logical_order(device):
    x = treadle.tensor([[0.0, 1.0, 9.0], [-4.0, 2.0, 3.0]], device=device)
    assert ((x.t() * 2).argmax().item(), (x.t() * 2).argmin().item()) == (4, 1)


@pytest.mark.parametrize("n", [4, 70001])
@pytest.mark.parametrize("extreme", [7.0, inf, nan])
def test_argmax_picks_the_first_extreme(extreme, n, device):
    x = treadle.zeros(n, device=device)
    x[n // 2] = x[-1] = extreme
    assert [i.item() for i in (x.argmax(), (-x).argmin(), x.max(0).indices)] == [n // 2] * 3
    assert x[:, None].expand(n, 2).argmax(0).tolist() == [n // 2] * 2


@pytest.mark.parametrize("dtype", [treadle.float16, treadle.bfloat16])
def test_16_bit_sums_accumulate_wide(dtype, device):
    x = treadle.ones(6144, dtype=dtype, device=device)
    totals = [x.sum(), x.cumsum(0)[-1], x @ x, x[:, None].repeat(1, 3).sum(0)[1], (x * 1024).mean() * 6]
    assert [(total.item(), total.dtype) for total in totals] == [(6144, dtype)] * len(totals)


def test_long_float32_sums_do_not_stall(device):
    x = treadle.ones(1, device=device).expand(2**25, 2)  # a running total would stop at 2**24
    assert [x.sum().item() / 2, *x.sum(0).tolist()] == [2**25] * 3


def test_padding_is_not_computed(device):
    total = treadle.ones(1, 20000, device=device).sum(1)
    assert_values(F.pad(total, (2, 1)), [0, 0, 20000, 0])
    assert_values(F.pad(total + 1, (1, 0), value=-3.0) * 2, [-6, 40002])
    assert_values(treadle.cat([total * 0, (total * 0).exp()]), [0, 1])
    assert_values((1 / (total * 0)).expand(2, 2).tril(), [[inf, 0], [inf, inf]])


def test_empty_reductions(device):
    x = treadle.zeros(0, 2, device=device)
    assert_values(x.sum(0), [0, 0])
    assert_values(x.prod(0), [1, 1])
    assert_values(x.mean(0), [nan, nan])
    assert_values(x.t() @ x, [[0, 0], [0, 0]])
    assert x.max(1).values.shape == (0,)
    assert (x > 0).all() and not (x > 0).any()


@pytest.mark.parametrize("reduction", ["max", "min", "amax", "amin", "argmax", "argmin"])
def test_nothing_has_no_extreme(reduction):
    with pytest.raises((RuntimeError, IndexError), match=reduction):
        getattr(treadle.zeros(3, 0), reduction)()


def test_a_strided_convolution_with_a_transposed_kernel(device):
    x = treadle.arange(15.0, device=device).reshape(1, 1, 3, 5).requires_grad_()
    w = treadle.tensor([[[[1.0, 2.0], [3.0, 5.0]]]], device=device, requires_grad=True)
    y = F.conv2d(x, w.transpose(2, 3), stride=2)
    y.sum().backward()
    assert_values(y, [[[[43, 65]]]])
    assert_values(x.grad, [[[[1, 3, 1, 3, 0], [2, 5, 2, 5, 0], [0, 0, 0, 0, 0]]]])
    assert_values(w.grad, [[[[2, 12], [4, 14]]]])


def test_cross_entropy_skips_ignored_rows(device):
    rows = [[1.0, 0.0, -1.0], [30.0, 0.0, 0.0], [0.5, 2.0, 0.0]]
    x = treadle.tensor(rows, dtype=treadle.float64, device=device, requires_grad=True)
    classes = treadle.tensor([2, -100, 1], device=device)
    loss = F.cross_entropy(x, classes, weight=x.new_tensor([1.0, 2.0, 4.0]), label_smoothing=0.25)
    loss.backward()
    assert loss.item() == pytest.approx(1.620638, abs=5e-7)
    assert_values(x.grad[1], [0, 0, 0])


@pytest.mark.parametrize("spectrum", ["eigh", "eigvalsh", "svdvals"])
def test_repeated_eigenvalues_have_a_finite_gradient(spectrum, device):
    m = treadle.tensor(np.diag([2.0, 2.0, 5.0]), device=device, requires_grad=True)
    values = getattr(treadle.linalg, spectrum)(m)
    ((values[0] if spectrum == "eigh" else values) ** 2).sum().backward()
    assert_allclose(m.grad.tolist(), np.diag([4, 4, 10]), atol=1e-9)


@pytest.mark.parametrize(
    ("name", "slopes"),
    [
        ("sigmoid", [0, 0.25, 0]),
        ("tanh", [0, 1, 0]),
        ("softplus", [0, 0.5, 1]),
        ("logsigmoid", [1, 0.5, 0]),
        ("silu", [0, 0.5, 1]),
        ("gelu", [0, 0.5, 1]),
        ("elu", [0, 1, 1]),
    ],
)
def test_saturated_activations_have_finite_gradients(name, slopes, device):
    x = treadle.tensor([-300.0, 0.0, 300.0], device=device, requires_grad=True)
    getattr(F, name)(x).sum().backward()
    assert_allclose(x.grad.tolist(), slopes, atol=1e-7)
