import functools

import numpy as np
import scipy.linalg

from . import COMPLEX, FULL, Op, T, case, raises
from .linalg import SINGULAR, adjoint, cholesky, dominant, rank_deficient, regular, solve, solve_triangular

LAPACK = FULL + COMPLEX
SQUARES = [case(regular(3, 3)), case(regular(2, 2, 2)), case(T(0, 0))]
RECTANGLES = [case(regular(2, 3, 3)), case(regular(4, 2)), case(regular(2, 4))]
NOT_SQUARE = [raises(RuntimeError, "square", T(2, 3))]


def op(name, reference, cases, errors=(), dtypes=LAPACK, **more):
    """PyTorch gives most of these in LAPACK's order."""
    return Op(name, reference, cases, dtypes, errors, **{"tolerance": 10, "has_own_strides": True} | more)


def for_each(function):
    """A function of one matrix, for a batch."""

    def reference(a):
        if a.ndim == 2:
            return function(a)
        return [np.stack(parts) for parts in zip(*map(reference, a))]

    return reference


def succeeding(function):
    return lambda a, *args, **kwargs: (function(a, *args, **kwargs), np.zeros(a.shape[:-2], np.int32))


@for_each
def lu_factor(a):
    factors, swaps = scipy.linalg.lu_factor(a)
    return factors, (swaps + 1).astype(np.int32)


@for_each
def geqrf(a):
    return scipy.linalg.qr(a, mode="raw")[0]


def reflections(a, tau):
    vectors = np.tril(a, -1) + np.eye(*a.shape)
    steps = (np.eye(len(a)) - scale * np.outer(v, v.conj()) for v, scale in zip(vectors.T, tau))
    return functools.reduce(np.matmul, steps, np.eye(len(a), dtype=a.dtype))


def ormqr(a, tau, other, left=True, transpose=False):
    q = adjoint(reflections(a, tau)) if transpose else reflections(a, tau)
    return q @ other if left else other @ q


def gram(factor, upper=False):
    lower = np.tril(adjoint(factor) if upper else factor)
    return lower @ adjoint(lower)


def on_triangle(name):
    """PyTorch's gradient is for the whole factor, though it reads only one triangle."""

    def call(torch, *operands, upper=False):
        *sides, factor = operands
        return getattr(torch, name)(*sides, factor.triu() if upper else factor.tril(), upper)

    return call


def hermitian_part(a):
    return (a + a.mT.conj()) / 2


def rebuilt(torch, factors):
    u, s, v = factors
    return (u * s.unsqueeze(-2)) @ v.mT.conj()


def scaled_sum(product):
    return lambda x, a, b, beta=1, alpha=1: (beta * x if beta else 0) + alpha * product(a, b)


def lu_solved(torch, a, b, **options):
    return torch.linalg.lu_solve(*torch.linalg.lu_factor(a), b, **options)


SYSTEMS = [case(regular(2, 3, 3), T(3, 2)), case(regular(3, 3), T(2, 3, 1))]
FACTORS = [case(dominant(2, 3, 3)), case(dominant(3, 3), upper=True)]
REFLECTORS = T(4, 3, low=-1, high=1), T(3, low=0, high=1)
SOME = ("int32", *FULL, "complex64")

OPS = [
    op(
        "linalg.inv_ex",
        succeeding(np.linalg.inv),
        SQUARES,
        [raises(RuntimeError, "singular", SINGULAR, check_errors=True)],
    ),
    op("linalg.solve_ex", succeeding(solve), [*SYSTEMS, case(regular(3, 3), T(2, 3), left=False)]),
    op(
        "linalg.cholesky_ex",
        succeeding(cholesky),
        FACTORS,
        call=lambda torch, a, **options: torch.linalg.cholesky_ex(hermitian_part(a), **options),
    ),
    op("cholesky", cholesky, FACTORS, call=lambda torch, a, **options: torch.cholesky(hermitian_part(a), **options)),
    op(
        "cholesky_solve",
        lambda b, factor, upper=False: np.linalg.inv(gram(factor, upper)) @ b,
        [case(T(3, 2), dominant(2, 3, 3)), case(T(3, 1), dominant(3, 3), upper=True)],
        dtypes=FULL,
        call=on_triangle("cholesky_solve"),
    ),
    op(
        "cholesky_inverse",
        lambda factor, upper=False: np.linalg.inv(gram(factor, upper)),
        FACTORS,
        [raises(RuntimeError, "zeros on its diagonal", T.of([[1, 0], [1, 0]]))],
        FULL,
        call=on_triangle("cholesky_inverse"),
    ),
    op(
        "triangular_solve",
        lambda b, a, upper, transpose: (solve_triangular(a.T if transpose else a, b, upper != transpose), a),
        [case(T(3, 2), dominant(3, 3), True, False), case(T(3, 2), dominant(3, 3), False, True)],
    ),
    op("linalg.lu", for_each(lambda a: [x.astype(a.dtype) for x in scipy.linalg.lu(a)]), RECTANGLES),
    op("linalg.lu_factor", lu_factor, RECTANGLES, [raises(RuntimeError, "singular", SINGULAR)], aliases=["lu"]),
    op(
        "linalg.lu_factor_ex",
        lambda a: (np.array([[2, 4], [0.5, 0]], a.dtype), np.array([2, 2], np.int32), np.int32(2)),
        [case(SINGULAR)],
        derivatives=0,
    ),
    op(
        "lu_unpack",
        for_each(lambda a: [x.astype(a.dtype) for x in scipy.linalg.lu(a)]),
        RECTANGLES,
        call=lambda torch, a: torch.lu_unpack(*torch.linalg.lu_factor(a)),
    ),
    op(
        "linalg.lu_solve",
        lambda a, b, left=True, adjoint=False: solve(a.conj().T if adjoint else a, b, left),
        [case(regular(3, 3), T(3, 3), left=left, adjoint=turned) for left in (True, False) for turned in (True, False)],
        call=lu_solved,
    ),
    op(
        "lu_solve",
        lambda a, b: np.linalg.inv(a) @ b,
        SYSTEMS,
        call=lambda torch, a, b: torch.lu_solve(b, *torch.linalg.lu_factor(a)),
    ),
    op("geqrf", geqrf, [*RECTANGLES, case(T.of([[1, 2, 3], [0, 4, 5], [0, 0, -6]]))], derivatives=0),
    op(
        "linalg.householder_product",
        lambda a, tau: reflections(a, tau)[:, : a.shape[1]],
        [case(*REFLECTORS), case(T(2, 2), T(0))],
        [raises(RuntimeError, "wide", T(2, 3), T(2))],
        aliases=["orgqr"],
    ),
    op(
        "ormqr",
        ormqr,
        [case(*REFLECTORS, T(4, 4), left, transpose) for left in (True, False) for transpose in (True, False)],
    ),
    op("qr", np.linalg.qr, RECTANGLES),
    op("svd", np.copy, [case(dominant(2, 4, 3))], call=lambda torch, a: rebuilt(torch, torch.svd(a))),
    op(
        "svd_lowrank",
        np.copy,
        [case(dominant(5, 3)), case(dominant(2, 4))],
        dtypes=FULL,
        call=lambda torch, a: rebuilt(torch, torch.svd_lowrank(a, min(a.shape))),
        random=True,
    ),
    op(
        "pca_lowrank",
        lambda a: a - a.mean(0),
        [case(dominant(6, 3))],
        dtypes=FULL,
        call=lambda torch, a: rebuilt(torch, torch.pca_lowrank(a)),
        random=True,
    ),
    op("pinverse", np.linalg.pinv, RECTANGLES),
    op("slogdet", np.linalg.slogdet, SQUARES),
    op("logdet", lambda a: np.log(np.linalg.det(a)), [case(dominant(2, 3, 3)), case(T.of([[-1]])).kinked()]),
    op(
        "linalg.matrix_exp",
        lambda a: scipy.linalg.expm(a) if a.size else a,
        [
            case(T(2, 3, 3, low=-1, high=1)),
            case(T(1, 1)),
            case(T(0, 0)),
            case(T.of([[[0, 9], [-9, 0]], [[0, 0], [0.1, 0]]])),
        ],
        NOT_SQUARE,
        aliases=["matrix_exp"],
    ),
    op(
        "linalg.matrix_power",
        np.linalg.matrix_power,
        [case(T(2, 3, 3, low=-1, high=1), n) for n in (0, 1, 5)] + [case(regular(3, 3), -2)],
        [raises(RuntimeError, "square", T(2, 3), 2)],
        aliases=["matrix_power"],
    ),
    op(
        "linalg.matrix_rank",
        lambda a, tol=None, **options: np.linalg.matrix_rank(a, tol, **options),
        [case(rank_deficient(4, 2)), case(dominant(2, 3, 3), 3.0), case(SINGULAR, hermitian=True)],
    ),
    op(
        "linalg.cond",
        lambda a, p=None: np.linalg.cond(a, p).real,
        [case(dominant(2, 3, 3), *p) for p in ([], [-2])]
        + [case(a, p).kinked().differs("PyTorch has no gradient") for a, p in [(dominant(3, 3), "fro"), (SINGULAR, 1)]],
    ),
    op(
        "linalg.multi_dot",
        np.linalg.multi_dot,
        [case([T(2, 5), T(5, 1), T(1, 4), T(4, 3)]), case([T(3), T(3, 2), T(2)])],
        [raises(RuntimeError, "at least 2", [T(2, 2)])],
    ),
    op("chain_matmul", lambda *factors: np.linalg.multi_dot(factors), [case(T(2, 3), T(3, 4), T(4, 1))]),
    op(
        "linalg.tensorinv",
        np.linalg.tensorinv,
        [case(T(6, 6, low=-1, high=1, then=lambda a: (a + 5 * np.eye(6)).reshape(2, 3, 6)))],
        [raises(RuntimeError, "as many elements", T(2, 3, 5))],
    ),
    op(
        "linalg.tensorsolve",
        np.linalg.tensorsolve,
        [case(T(6, 6, low=-1, high=1, then=lambda a: (a + 5 * np.eye(6)).reshape(6, 2, 3)), T(2, 3), (0,))],
    ),
    op("linalg.vander", lambda x, N: x[..., None] ** np.arange(N), [case(T(2, 3), N=4), case(T(0), N=2)]),
    op("vander", np.vander, [case(T(3)), case(T(3), 2, True), case(T(2), 0)], derivatives=0),
    op(
        "linalg.vecdot",
        lambda x, y, dim=-1: (x.conj() * y).sum(dim),
        [case(T(2, 3), T(3)), case(T(2, 3), T(2, 1), dim=0)],
    ),
    Op("linalg.diagonal", lambda a, offset=0: a.diagonal(offset, -2, -1), [case(T(2, 3, 4), offset=1)], SOME),
    Op("linalg.cross", np.cross, [case(T(3, 3), T(1, 3))], SOME, has_own_strides=True),
    Op("adjoint", adjoint, [case(T(2, 3, 4))], SOME, [raises(RuntimeError, "", T(3))]),
    Op(
        "addmv",
        scaled_sum(np.matmul),
        [case(T(2), T(2, 3), T(3), beta=2, alpha=3), case(T(2), T(2, 0), T(0))],
        SOME,
        [raises(RuntimeError, "", T(2), T(2, 3), T(2))],
    ),
    Op(
        "addbmm",
        scaled_sum(lambda a, b: (a @ b).sum(0, dtype=a.dtype)),
        [case(T(4), T(3, 2, 5), T(3, 5, 4), beta=2, alpha=3), case(T(2, 2), T(0, 2, 1), T(0, 1, 2))],
        SOME,
        has_own_strides=True,
    ),
    Op(
        "addr",
        scaled_sum(np.outer),
        [case(T(2, 3), T(2), T(3), beta=2, alpha=3), case(T.of(np.nan), T(2), T(3), beta=0).only(*FULL).kinked()],
        SOME,
        has_own_strides=True,
    ),
    Op("inner", np.inner, [case(T(2, 3), T(4, 3)), case(T(), T(3))], SOME, [raises(RuntimeError, "", T(2), T(3))]),
    Op("vdot", np.vdot, [case(T(4), T(4)), case(T(0), T(0))], SOME),
]
