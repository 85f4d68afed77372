"""Matrices large enough for cuSOLVER. Results are checked on the CPU."""

import math

import pytest

import treadle
from treadle import linalg
from treadle.testing import assert_close

SIDE = 128
each_dtype = pytest.mark.parametrize("dtype", [treadle.float32, treadle.complex128])


def matrices(rows, columns, dtype, batch=2):
    real, imaginary = treadle.randn(2, batch, rows, columns, dtype=treadle.float64) / rows**0.75
    return (treadle.eye(rows, columns) + (treadle.complex(real, imaginary) if dtype.is_complex else real)).to(dtype)


def on_gpu(function, *inputs, **options):
    """Fails if the work goes to the host."""
    before = treadle.stats()["fallbacks"]
    results = function(*(x.cuda() for x in inputs), **options)
    results = results.cpu() if isinstance(results, treadle.Tensor) else [x.cpu() for x in results]
    assert treadle.stats()["fallbacks"] == before
    return results


def close(got, expected):
    tolerance = 2000 * treadle.finfo(expected.dtype).eps
    assert_close(got, expected, rtol=tolerance, atol=tolerance)


def adjoint(a):
    return a.mT.conj()


@each_dtype
def test_elimination(dtype):
    a, b = matrices(SIDE, SIDE, dtype).roll(1, 1), matrices(SIDE, 3, dtype)
    close(on_gpu(linalg.det, a), linalg.det(a))
    close(a @ on_gpu(linalg.solve, a, b), b)


@each_dtype
@pytest.mark.parametrize(("upper", "unit"), [(True, False), (False, True)])
def test_triangular_systems(dtype, upper, unit):
    a, b = matrices(SIDE, SIDE, dtype), matrices(SIDE, 3, dtype)
    options = {"upper": upper, "unitriangular": unit}
    close(on_gpu(linalg.solve_triangular, a, b, **options), linalg.solve_triangular(a, b, **options))


@each_dtype
def test_hermitian_matrices_are_read_from_their_lower_half(dtype):
    a = matrices(SIDE, SIDE, dtype)
    a = a @ adjoint(a)
    lower = a.masked_fill(treadle.ones(SIDE, SIDE).triu(1).bool(), math.nan)
    close(on_gpu(linalg.cholesky, lower), linalg.cholesky(a))
    values, vectors = on_gpu(linalg.eigh, lower)
    close(vectors * values[:, None] @ adjoint(vectors), a)
    close(on_gpu(linalg.eigvalsh, lower), linalg.eigvalsh(a))


@each_dtype
@pytest.mark.parametrize("shape", [(SIDE + 3, SIDE), (SIDE, SIDE + 3)], ids=str)
@pytest.mark.parametrize("full", [False, True])
def test_rectangular_matrices(dtype, shape, full):
    a = matrices(*shape, dtype)
    q, r = on_gpu(linalg.qr, a, mode="complete" if full else "reduced")
    close(q @ r.triu(), a)
    close((adjoint(q) @ q)[1], treadle.eye(q.size(2), dtype=dtype))
    assert treadle.equal(r, r.triu())
    u, values, vh = on_gpu(linalg.svd, a, full_matrices=full)
    close(u[..., :SIDE] * values[:, None] @ vh[:, :SIDE], a)
    close((adjoint(u) @ u)[1], treadle.eye(u.size(2), dtype=dtype))
    close(on_gpu(linalg.svdvals, a), values)


@each_dtype
def test_eig(dtype):
    a = matrices(2 * SIDE, 2 * SIDE, dtype, batch=1)
    values, vectors = on_gpu(linalg.eig, a)
    assert values.imag.abs().max() > 0.01
    close(a.to(vectors.dtype) @ vectors, vectors * values[:, None])
    close(vectors.abs().square().sum(1), treadle.ones_like(values.real))
    close(on_gpu(linalg.eigvals, a).sum(), values.sum())


@pytest.mark.parametrize("function", [linalg.cholesky, linalg.eigvalsh, linalg.svdvals, linalg.eigvals])
def test_nan_is_an_error_and_no_hang(function):
    a = treadle.eye(2 * SIDE)
    a[5, 2] = math.nan
    with pytest.raises(linalg.LinAlgError):
        on_gpu(function, a)


def test_a_small_matrix_goes_to_the_host_and_is_counted():
    before = treadle.stats()["fallbacks"]
    result = linalg.det(treadle.eye(3).cuda() * 2)
    assert result.is_cuda and result.item() == 8
    assert treadle.stats()["fallbacks"] == before + 1
