import numpy as np

from op_records import COMPLEX, FULL, DType, Op, T, case, raises
from op_records.statistics import INEXACT, INF, vector_norm

NAN = float("nan")
SINGULAR = T.of([[1, 2], [2, 4]])
NOT_FINITE = T.of([[1, NAN], [NAN, 3]])


def adjoint(a):
    return a.swapaxes(-1, -2).conj()


def adjoint_tensor(a):
    return a.mT.conj()


def regular(*shape):
    """Well-conditioned matrices, whose rows have to be swapped."""
    return T(*shape, low=-1, high=1, then=lambda a: a + 4 * np.eye(*shape[-2:])[::-1])


def dominant(*shape):
    """Matrices with a large positive diagonal, whose eigenvalues and singular values lie well apart."""
    return T(*shape, low=-0.5, high=0.5, then=lambda a: a + np.eye(*shape[-2:]) * np.arange(2, 2 * shape[-1] + 2, 2))


def rank_deficient(size, missing):
    rows = np.random.default_rng(0).integers(-2, 3, (size - missing, size))
    return T.of(np.concatenate([rows, rows[:missing] * 2]))


def hermitian(a, UPLO="L"):
    half = np.tril(a if UPLO == "L" else adjoint(a), -1)
    return half + adjoint(half) + a.real * np.eye(a.shape[-1])


def symmetrised(name):
    """The op on the Hermitian part of its input, since that is what the gradient is for."""
    return lambda torch, a, **options: getattr(torch.linalg, name)((a + adjoint_tensor(a)) / 2, **options)


def solve(a, b, left=True):
    if not left:
        return adjoint(solve(adjoint(a), adjoint(b)))
    return np.linalg.solve(a, b[..., None])[..., 0] if b.shape == a.shape[:-1] or b.ndim == 1 else np.linalg.solve(a, b)


def solve_triangular(a, b, upper, left=True, unitriangular=False):
    a = np.triu(a) if upper else np.tril(a)
    inverse = np.linalg.inv(np.where(np.eye(a.shape[-1]), 1, a) if unitriangular else a)
    return inverse @ b if left else b @ inverse


def cholesky(a, upper=False):
    factor = np.linalg.cholesky((a + adjoint(a)) / 2)
    return adjoint(factor) if upper else factor


# Eigenvectors and singular vectors have no one sign, phase or order. These give what does not depend on that.


def eig_invariants(library, a):
    values, vectors = library.linalg.eig(a)
    return (values**3).sum(-1) + 0j, (abs(vectors) ** 4 * abs(values)[..., None, :]).sum(-1)


def eigh_invariants(library, a):
    values, vectors = library.linalg.eigh((a + (adjoint(a) if library is np else adjoint_tensor(a))) / 2)
    return values, vectors * vectors[..., :1, :].conj()


def svd_invariants(library, a, full_matrices=True):
    u, s, vh = library.linalg.svd(a, full_matrices)
    u, vh = u[..., : s.shape[-1]], vh[..., : s.shape[-1], :]
    return s, abs(u) ** 2, abs(vh) ** 2, u @ vh


def pinv(a, rcond=None, hermitian=False, atol=0, rtol=None):
    largest = np.linalg.norm(a, 2, (-2, -1)) if a.size else 1
    return np.linalg.pinv(a, np.maximum(rcond or rtol or 1e-7, atol / largest))


def lstsq(a, b, rcond=None, driver="gelsy"):
    x = pinv(a, rcond) @ (b[:, None] if b.ndim == 1 else b)
    residuals = (abs(a @ x - b.reshape(len(b), -1)) ** 2).sum(-2) if driver != "gelsy" else np.empty(0)
    rank = np.linalg.matrix_rank(a, 1e-5).astype(np.int64) if driver != "gels" else np.empty(0, np.int64)
    values = np.linalg.svd(a, compute_uv=False) if driver == "gelsd" else np.empty(0)
    return x[..., 0] if b.ndim == 1 else x, residuals, rank, values


def matrix_norm(a, ord="fro", dim=(-2, -1), keepdim=False, dtype=None):
    return np.linalg.norm(a, ord, dim, keepdim)


def legacy_norm(x, p="fro", dim=None, keepdim=False, dtype=None):
    return np.linalg.norm(x, p, dim, keepdim) if p == "nuc" else vector_norm(x, 2 if p == "fro" else p, dim, keepdim)


def linalg(name, reference, cases, **options):
    return Op(f"linalg.{name}", reference, cases, **{"dtypes": FULL + COMPLEX, "tolerance": 10, **options})


SQUARE = [case(regular(*shape)) for shape in [(1, 1), (2, 2), (3, 3), (9, 9), (2, 1, 4, 4), (0, 0), (0, 3, 3)]]
DISTINCT = [case(dominant(*shape)) for shape in [(1, 1), (4, 4), (2, 3, 3), (0, 0), (0, 2, 2)]]
RECTANGLES = [(3, 3), (5, 3), (2, 4), (2, 3, 2), (0, 3), (3, 0), (0, 2, 2)]
ROTATION = case(T(3, 3, low=-0.3, high=0.3, then=lambda a: a + np.array([[0, -2, 0], [2, 0, 0], [0, 0, 1]])))

MATRIX_ERRORS = [
    raises(RuntimeError, r"2 dimensions.*\[3\]", T(3)),
    raises(RuntimeError, "int64", T(2, 2, dtype="int64")),
]
NOT_SQUARE = raises(RuntimeError, r"square.*\[2, 3\]", T(2, 3))
SQUARE_ERRORS = [*MATRIX_ERRORS, NOT_SQUARE]
REFUSES_NAN = raises(RuntimeError, "NaN", NOT_FINITE)

OPS = [
    linalg("det", np.linalg.det, SQUARE, errors=SQUARE_ERRORS, aliases=["det"]),
    linalg(
        "det singular",
        np.linalg.det,
        [case(rank_deficient(size, missing)) for size, missing in [(2, 1), (3, 1), (4, 1), (5, 2)]]
        + [case(T.of(np.zeros((4, 4))))],
        differs="the gradient at a singular matrix is its cofactors, not zeros",
    ),
    linalg("slogdet", np.linalg.slogdet, SQUARE, errors=SQUARE_ERRORS),
    linalg("inv", np.linalg.inv, SQUARE, errors=[*SQUARE_ERRORS, raises(RuntimeError, "singular", SINGULAR)]),
    Op("inverse", np.linalg.inv, [case(regular(2, 3, 3))], FULL, tolerance=10),
    linalg(
        "solve",
        solve,
        [
            case(regular(4, 4), T(4, 2)),
            case(regular(9, 9), T(9)),
            case(regular(2, 3, 3), T(2, 3)),
            case(regular(2, 3, 3), T(3)),
            case(regular(3, 3), T(2, 3, 2)),
            case(regular(2, 1, 2, 2), T(3, 2, 1)),
            case(regular(3, 3), T(2, 3), left=False),
            case(regular(3, 3), T(3, 0)),
            case(T(0, 0), T(0, 2)),
        ],
        errors=[
            raises(RuntimeError, "singular", SINGULAR, T(2)),
            raises(RuntimeError, "3 and 2 rows", T(3, 3), T(2, 2)),
            raises(RuntimeError, "float64", T(2, 2), T(2, 2, dtype="float64")),
        ],
    ),
    linalg(
        "solve_triangular",
        solve_triangular,
        [
            *(
                case(dominant(3, 3), T(3, 2), upper=upper, unitriangular=unit)
                for upper in (True, False)
                for unit in (True, False)
            ),
            case(dominant(2, 3, 3), T(2, 3), upper=True, left=False),
            case(dominant(3, 3), T(2, 3, 2), upper=False),
            *(case(dominant(9, 9), T(9, sides), upper=upper).kinked() for sides in (1, 2) for upper in (True, False)),
            *(case(dominant(9, 9), T(9, sides), upper=True, unitriangular=True).kinked() for sides in (1, 2)),
            case(T(0, 0), T(0, 2), upper=True),
        ],
        errors=[raises(RuntimeError, "3 and 2 columns", T(3, 3), T(3, 2), upper=True, left=False)],
    ),
    linalg("cholesky", cholesky, [*DISTINCT, case(dominant(3, 3), upper=True)], call=symmetrised("cholesky")),
    linalg(
        "cholesky triangle",
        lambda a, upper: cholesky(hermitian(a, "U" if upper else "L"), upper),
        [case(dominant(3, 3), upper=upper).only(*FULL).kinked() for upper in (True, False)],
        errors=[*SQUARE_ERRORS, raises(RuntimeError, "order 2", SINGULAR), raises(RuntimeError, "order 2", NOT_FINITE)],
    ),
    linalg(
        "qr",
        np.linalg.qr,
        [*(case(dominant(*shape)) for shape in RECTANGLES), case(dominant(2, 3), mode="complete")],
        errors=[*MATRIX_ERRORS, raises(RuntimeError, "'full'", T(2, 2), "full")],
    ),
    linalg(
        "eig",
        lambda a: eig_invariants(np, a),
        [*DISTINCT, ROTATION],
        call=eig_invariants,
        errors=[*SQUARE_ERRORS, REFUSES_NAN],
    ),
    linalg(
        "eigvals",
        lambda a: (np.linalg.eigvals(a) ** 3).sum(-1) + 0j,
        [*DISTINCT, ROTATION],
        call=lambda torch, a: (torch.linalg.eigvals(a) ** 3).sum(-1),
    ),
    linalg("eigh", lambda a: eigh_invariants(np, a), DISTINCT, call=eigh_invariants),
    linalg("eigvalsh", lambda a: np.linalg.eigvalsh((a + adjoint(a)) / 2), DISTINCT, call=symmetrised("eigvalsh")),
    linalg(
        "eigvalsh triangle",
        lambda a, UPLO: np.linalg.eigvalsh(hermitian(a, UPLO)),
        [case(dominant(3, 3), UPLO).kinked() for UPLO in "LU"],
        errors=[NOT_SQUARE, raises(RuntimeError, "'X'", T(2, 2), "X"), REFUSES_NAN.differs("PyTorch gives NaN")],
    ),
    linalg(
        "svd",
        lambda a, *full: svd_invariants(np, a, *full),
        [case(dominant(*shape), full) for shape in RECTANGLES for full in (False, True)],
        call=svd_invariants,
        errors=[*MATRIX_ERRORS, REFUSES_NAN],
    ),
    linalg("svdvals", lambda a: np.linalg.svd(a, compute_uv=False), [case(dominant(*shape)) for shape in RECTANGLES]),
    linalg(
        "pinv",
        pinv,
        [
            *(case(dominant(*shape)) for shape in RECTANGLES),
            case(rank_deficient(4, 1), rtol=1e-4).kinked(),
            case(dominant(3, 3), 0.5).kinked(),
            case(dominant(3, 3), atol=3).kinked(),
            case(T.of([[1, 2], [2, -3]]), hermitian=True).kinked(),
        ],
        errors=[*MATRIX_ERRORS, REFUSES_NAN],
    ),
    linalg(
        "lstsq",
        lstsq,
        [
            case(dominant(5, 3), T(5), driver="gels"),
            case(dominant(5, 3), T(5, 2), driver="gelsy"),
            case(dominant(2, 4), T(2, 3), driver="gelsy"),
            case(dominant(2, 3, 3), T(2, 3, 1), driver="gelsy"),
            case(rank_deficient(4, 1), T(4), 1e-4, driver="gelsy").kinked(),
        ],
        errors=[
            raises(RuntimeError, "3 and 2 rows", T(3, 2), T(2, 2)),
            raises(RuntimeError, "'lu'", T(3, 2), T(3), driver="lu"),
        ],
    ),
    linalg(
        "matrix_norm",
        matrix_norm,
        [
            *(case(dominant(2, 3, 4), order) for order in ("fro", "nuc", 1, -1, 2, -2, INF, -INF)),
            *(case(T(2, 3, 4), order, (2, 0), True) for order in (1, "nuc")),
            case(T(2, 3), dtype=DType("float64")).only(*FULL),
            case(T(0, 3)),
        ],
        errors=[
            *MATRIX_ERRORS,
            raises(RuntimeError, "is 3", T(2, 2), 3),
            raises(RuntimeError, "'max'", T(2, 2), "max"),
            raises(RuntimeError, "0", T(2, 2), dim=(0, 0)),
        ],
    ),
    linalg(
        "norm",
        lambda a, ord=None, dim=None, keepdim=False: np.linalg.norm(a, ord, dim, keepdim),
        [
            case(T(2, 3, 4)),
            case(T(5), 3),
            case(T(3, 4), 1),
            case(T(3, 4), 1, 0),
            case(dominant(3, 4), "nuc"),
            case(T(2, 3, 4), INF, (0, 2), True),
        ],
        errors=[raises(RuntimeError, "1 or 2 dimensions", T(2, 2, 2), 2)],
    ),
    Op(
        "norm",
        legacy_norm,
        [
            case(T(2, 3, 4)),
            case(T(3, 4), 1),
            case(T(3, 4), p="fro", dim=1, keepdim=True),
            case(T(2, 3, 4), INF, (0, 2)),
            case(dominant(3, 4), "nuc").only(*FULL, *COMPLEX),
            case(T()),
            case(T(0)),
        ],
        dtypes=INEXACT,
        tolerance=4,
    ),
]
