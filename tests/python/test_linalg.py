"""What the op records cannot say about statistics and linear algebra: hard inputs, large ones, threads and loading."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import treadle
from processes import run_python
from treadle import linalg


def random_matrix(*shape, dtype=np.float64):
    real, imag = np.random.default_rng(0).normal(size=(2, *shape))
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def gradient(function, values, device, dtype=treadle.float64):
    x = treadle.tensor(values, dtype=dtype, device=device, requires_grad=True)
    function(x).sum().backward()
    return x.grad.cpu().numpy()


@pytest.mark.parametrize("function", [treadle.std, treadle.var])
@pytest.mark.parametrize("value", [0.1, 1e6 / 3])
def test_equal_values_have_no_spread_and_no_gradient(function, value, device):
    assert function(treadle.full((37,), value, device=device)).item() == 0
    assert not gradient(function, [value] * 37, device, treadle.float32).any()


def test_variance_is_accurate_far_from_zero(device):
    assert (treadle.arange(4.0, device=device) + 1e7).var().item() == pytest.approx(5 / 3)


def test_spread_without_degrees_of_freedom(device):
    assert math.isnan(treadle.ones(1, device=device).std().item())
    assert math.isnan(treadle.ones(0, device=device).var().item())
    assert treadle.arange(3.0, device=device).var(correction=5).item() == math.inf


def test_logsumexp_does_not_overflow(device):
    assert treadle.full((2,), 1e4, device=device).logsumexp(0).item() == pytest.approx(1e4 + math.log(2))
    assert gradient(lambda x: x.logsumexp(0), [1e30, 1e30], device, treadle.float32).tolist() == [0.5, 0.5]


@pytest.mark.parametrize("order", [2, 1, 3, 0.5, -1, math.inf])
def test_the_norm_of_zero_has_gradient_zero(order, device):
    assert gradient(lambda x: x.norm(order), [0.0, 0.0], device).tolist() == [0, 0]


def test_determinant_gradient_at_a_singular_matrix(device):
    assert gradient(linalg.det, [[1, 2], [3, 6]], device, treadle.float32).tolist() == [[6, -3], [-2, 1]]


def test_determinant_gradients_of_a_batch_do_not_affect_one_another(device):
    shift = np.eye(10, k=1)
    underflowing = np.diag([1e-30, 1e-30] + [1.0] * 8)
    batch = np.stack([shift, 2 * np.eye(10), underflowing, np.full((10, 10), np.nan)])
    found = gradient(linalg.det, batch, device, treadle.float32)
    np.testing.assert_allclose(found[0], -np.eye(10, k=-9), atol=1e-6)
    np.testing.assert_allclose(found[1], 512 * np.eye(10), rtol=1e-6)
    np.testing.assert_allclose(found[2], np.diag([1e-30, 1e-30] + [0.0] * 8), rtol=1e-6)
    assert np.isnan(found[3]).all()


def test_determinant_reads_nothing(device):
    size = 8 if device == "cpu" else 128  # a GPU sends smaller matrices to the host
    a = treadle.eye(size, device=device).requires_grad_()
    treadle.synchronize()
    before = treadle.stats()["flushes"]
    determinant = linalg.det(a)
    assert treadle.stats()["flushes"] == before
    assert determinant.item() == 1


def test_repeated_values_have_finite_gradients(device):
    a = np.diag([2.0, 2.0, 5.0])
    for values in (linalg.eigvalsh, linalg.svdvals, lambda a: linalg.eigvals(a).real, lambda a: linalg.eigh(a)[0]):
        np.testing.assert_allclose(gradient(lambda a, values=values: values(a) ** 2, a, device), 2 * a, atol=1e-12)
    assert np.isfinite(gradient(lambda a: linalg.eigh(a).eigenvectors[:, 2], a, device)).all()


@pytest.mark.parametrize("dtype", [treadle.float32, treadle.float64, treadle.complex64], ids=str)
@pytest.mark.parametrize(
    "rows", [[[1, 2], [3, 6]], [[41, 41], [41, 41]], [[1, 2, 3], [4, 5, 6], [7, 8, 9]], [[0]], [[1] * 9] * 9], ids=str
)
def test_singular_matrices_are_refused(rows, dtype):
    a = treadle.tensor(rows, dtype=dtype)
    with pytest.raises(linalg.LinAlgError, match=r"inv: .*singular"):
        linalg.inv(a)
    assert linalg.det(a).item() == 0
    assert linalg.slogdet(a).logabsdet.item() == -math.inf


@pytest.mark.parametrize("base", [np.eye(3), np.zeros((3, 3)), np.ones((3, 3)), np.eye(20)], ids=range(4))
def test_nan_reaches_the_determinant_from_anywhere(base):
    batch = np.where(np.eye(base.size).reshape(-1, *base.shape), np.nan, base)
    assert linalg.det(treadle.tensor(batch)).isnan().all()


@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize("name", ["eig", "eigvals", "eigh", "eigvalsh", "svd", "svdvals", "pinv"])
def test_input_that_is_not_finite_is_refused_quietly(name, bad, device, capfd):
    a = treadle.eye(30, device=device).repeat(2, 1, 1)
    a[1, 7, 3] = bad
    with pytest.raises(linalg.LinAlgError, match=f"{name}: .*NaN or infinity"):
        getattr(linalg, name)(a)
        treadle.synchronize()
    assert capfd.readouterr() == ("", "")
    assert linalg.det(a[0]).item() == 1


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize("shape", [(200, 200), (40, 9, 9)], ids=str)
def test_factors_multiply_back(shape, dtype, device):
    a = treadle.tensor(random_matrix(*shape, dtype=dtype), device=device)
    positive = a @ a.mT.conj() + treadle.eye(shape[-1], device=device)
    values, vectors = linalg.eig(a)
    assert treadle.allclose(a.to(values.dtype) @ vectors, vectors * values.unsqueeze(-2))
    values, vectors = linalg.eigh(positive)
    assert treadle.allclose(positive @ vectors, vectors * values.unsqueeze(-2))
    u, s, vh = linalg.svd(a)
    assert treadle.allclose(u * s.unsqueeze(-2) @ vh, a)
    factor = linalg.cholesky(positive)
    assert treadle.allclose(factor @ factor.mT.conj(), positive)


def test_large_systems(device):
    values = random_matrix(460, 460)
    a = treadle.tensor(values, device=device)
    assert treadle.allclose(a @ linalg.solve(a, a[0]), a[0])
    np.testing.assert_allclose([part.item() for part in linalg.slogdet(a)], np.linalg.slogdet(values))


@pytest.mark.parametrize("shape", [(5, 2), (2, 5), (3, 0)], ids=str)
def test_complete_factors_are_orthogonal(shape, device):
    a = treadle.tensor(random_matrix(*shape), device=device)
    (q, r), (u, _, vh) = linalg.qr(a, "complete"), linalg.svd(a)
    for factor, side in [(q, shape[0]), (u, shape[0]), (vh, shape[1])]:
        assert treadle.allclose(factor @ factor.T, treadle.eye(side, dtype=a.dtype, device=device))
    assert treadle.allclose(q @ r, a)
    only_r = linalg.qr(a, "r")
    assert only_r.Q.shape == (0,)
    assert treadle.equal(only_r.R, r[: min(shape)])


def test_least_squares_reports_on_the_fit(device):
    a, b = random_matrix(6, 3), np.arange(12.0).reshape(6, 2)
    fit = linalg.lstsq(treadle.tensor(a, device=device), treadle.tensor(b, device=device), driver="gelsd")
    for found, expected in zip(
        [fit.solution, fit.residuals, fit.rank, fit.singular_values], np.linalg.lstsq(a, b, None)
    ):
        np.testing.assert_allclose(found.cpu().numpy(), expected)


@pytest.mark.parametrize(("rcond", "rank"), [(0.5e-3, 3), (2e-3, 2)])
def test_least_squares_drops_a_singular_value_exactly_below_rcond(rcond, rank, device):
    a = np.linalg.qr(random_matrix(5, 3))[0] * [1, 1, 1e-3] @ np.linalg.qr(random_matrix(3, 3))[0]
    fit = linalg.lstsq(treadle.tensor(a, device=device), treadle.ones(5, device=device).double(), rcond, driver="gelsy")
    assert fit.rank == rank
    np.testing.assert_allclose(fit.solution.cpu().numpy(), np.linalg.lstsq(a, np.ones(5), rcond)[0])


def test_least_squares_fits_well_when_ill_conditioned(device):
    powers = treadle.linspace(0, 1, 50, device=device).unsqueeze(1) ** treadle.arange(7, device=device)
    curve = powers.sum(1)
    assert treadle.allclose(powers @ linalg.lstsq(powers, curve).solution, curve, rtol=0, atol=1e-5)


def test_autocast_keeps_linear_algebra_in_full_precision(device):
    a = treadle.tensor(random_matrix(5, 3, dtype=np.float32), device=device)
    with treadle.autocast(device, dtype=treadle.bfloat16):
        inside = linalg.pinv(a)
    assert treadle.equal(inside, linalg.pinv(a))


def test_a_matrix_past_the_limit_is_refused():
    with pytest.raises(RuntimeError, match="at most 20000"):
        linalg.svd(treadle.ones(1, 1).expand(30000, 30000))


def test_threads_get_the_same_bits():
    matrices = [treadle.tensor(random_matrix(size, size, dtype=np.float32)) for size in (200, 100, 20)]
    expected = [linalg.svdvals(a).tolist() for a in matrices]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda a: linalg.svdvals(a).tolist(), matrices * 3)) == expected * 3


def test_openblas_is_loaded_on_first_need_and_survives_fork():
    script = """
import os, sys, treadle
loaded = lambda: "openblas" in open("/proc/self/maps").read()
a = treadle.eye(460)
print(loaded(), treadle.linalg.det(a).item(), loaded(), "numpy" in sys.modules, flush=True)
child = os.fork()
if child == 0:
    os._exit(int(treadle.linalg.det(a).item()) + 6)
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), treadle.linalg.det(a).item())
"""
    assert run_python(script).stdout.split() == ["False", "1.0", "True", "False", "7", "1.0"]


def test_missing_openblas_is_explained_and_loses_nothing(tmp_path):
    script = """
import treadle
a = treadle.eye(4)
a += 1
try:
    treadle.linalg.det(a).item()
except RuntimeError as error:
    print(error)
print(a.sum().item())
"""
    message, total = run_python(script, TREADLE_OPENBLAS=str(tmp_path / "absent.so")).stdout.splitlines()
    assert "det: needs OpenBLAS" in message
    assert "absent.so" in message
    assert "pip install scipy-openblas32" in message
    assert total == "20.0"


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize("mode", ["reduced", "complete"])
@pytest.mark.parametrize("shape", [(300, 130), (130, 300), (2, 192, 192), (1100, 30)])
def test_a_large_qr_goes_in_panels_with_the_usual_signs(shape, mode, dtype):
    a = random_matrix(*shape, dtype=dtype)
    for found, expected in zip(linalg.qr(treadle.tensor(a), mode), np.linalg.qr(a, mode)):
        np.testing.assert_allclose(found.numpy(), expected, rtol=0, atol=3000 * np.finfo(dtype).eps)
