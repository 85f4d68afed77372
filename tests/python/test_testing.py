"""`testing.assert_close` and `autograd.gradcheck`."""

from math import inf, nan

import numpy as np
import pytest

import treadle


def test_close_things_pass(lib):
    close, x = lib.testing.assert_close, lib.tensor([1.0, inf])
    close(x + 1e-6, x)
    close(x.half() + 1e-3, x.half())
    close({"a": [x, 1, None], "b": np.ones(2)}, {"b": np.ones(2), "a": (x, 1, None)})
    close(x * nan, x * nan, equal_nan=True)
    close(x.double(), x, check_dtype=False)
    close(lib.tensor([10]), lib.tensor([11]), rtol=0, atol=1)
    close(lib.nn.Parameter(x), x)
    close(lib.zeros(0), lib.zeros(0))


def test_different_things_fail(lib):
    x = lib.ones(2, 2)
    pairs = [(x, x + 1e-4), (x, x.double()), (x, x[0]), (x * nan, x * nan), (x * inf, -x * inf), (x > 0, x < 0)]
    pairs += [([x], [x, x]), ({"a": x}, {"b": x}), (1.0, 1.001), (1, 1.0), (lib.tensor(2**60), lib.tensor(2**60 + 1))]
    for actual, expected in [*pairs, (x * 1j, x * -1j)]:
        with pytest.raises(AssertionError):
            lib.testing.assert_close(actual, expected)
    with pytest.raises(AssertionError, match="stride"):
        lib.testing.assert_close(x, x.t(), check_stride=True)
    with pytest.raises(AssertionError, match=r"^mine$"):
        lib.testing.assert_close(x, -x, msg="mine")


def test_bad_arguments(lib):
    with pytest.raises(ValueError, match="atol"):
        lib.testing.assert_close(1, 1, rtol=0.1)
    with pytest.raises(TypeError):
        lib.testing.assert_close(lib.ones(1), np.ones(1))


def test_the_message_finds_the_worst_element():
    expected = treadle.tensor([[1.0, 2.0], [3.0, 4.0]])
    with pytest.raises(AssertionError, match=r"(?s)2 / 4.*absolute difference: 0.5 at index \(1, 0\).*\['k'\]\[0\]"):
        treadle.testing.assert_close({"k": [expected + treadle.tensor([[0.25, 0], [0.5, 0]])]}, {"k": [expected]})


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_gradcheck_accepts_right_derivatives(lib, dtype):
    x, y = (lib.tensor(v, dtype=getattr(lib, dtype), requires_grad=True) for v in ([[0.3, -1.2]], 0.7))
    assert lib.autograd.gradcheck(lambda a, b, k: ((a * b).sin() * k, a.t(), a.abs().argmax()), (x, y, 2))
    assert lib.autograd.gradcheck(lambda _: x.exp() * 1j, x)
    assert x.tolist() == [[0.3, -1.2]] and x.grad is None


def test_gradcheck_rejects_wrong_derivatives(lib):
    x = lib.tensor([0.3, -1.2], dtype=lib.float64, requires_grad=True)
    with pytest.raises(RuntimeError, match="Jacobian mismatch"):
        lib.autograd.gradcheck(lambda a: a * a.detach(), x)
    assert not lib.autograd.gradcheck(lambda a: a.detach() * 2, x, raise_exception=False)
    with pytest.raises(ValueError, match="requires_grad"):
        lib.autograd.gradcheck(lib.sin, x.detach())
