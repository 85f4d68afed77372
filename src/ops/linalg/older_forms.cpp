// The linear algebra of PyTorch's top level, most of which is older than `linalg`.

#include <cmath>

#include "ops/linalg/matrices.hpp"
#include "tensor/views.hpp"
#include "treadle/ops/matrix_functions.hpp"
#include "treadle/ops/random.hpp"
#include "treadle/ops/rearrange.hpp"

namespace treadle {

using linalg::adjoint;
using linalg::solve_triangular;

/// The gradient of a Cholesky factor, from minus that of its matrix. As in PyTorch, both triangles get one.
Tensor gradient_of_factor(const Tensor& opposite, const Tensor& factor, bool upper) {
  const Tensor hermitian = -(opposite + adjoint(opposite));
  return upper ? matmul(triu(factor), hermitian) : matmul(hermitian, tril(factor));
}

Tensor cholesky_solve(const Tensor& b, const Tensor& factor, bool upper) {
  TREADLE_OP(b, factor, upper);
  const Tensor square = linalg::square_matrices(factor).detach();
  const Tensor lower = upper ? adjoint(square) : square;
  const Tensor x =
      solve_triangular(adjoint(lower), solve_triangular(lower, b.detach(), /*upper=*/false), /*upper=*/true);
  const auto by_sides = [upper](const Tensor& g, const Tensor& factor) { return cholesky_solve(g, factor, upper); };
  const auto by_factor = [upper](const Tensor& g, const Tensor& factor, const Tensor& x) {
    return gradient_of_factor(matmul(cholesky_solve(g, factor, upper), adjoint(x)), factor, upper);
  };
  return Derivative("CholeskySolveBackward0", x).wrt(b, by_sides, factor).wrt(factor, by_factor, factor, kResult);
}

Tensor cholesky_inverse(const Tensor& factor, bool upper) {
  TREADLE_OP(factor, upper);
  const Tensor zero_pivots = sum(linalg::main_diagonal(linalg::square_matrices(factor)) == 0, -1).to(DType::Int32);
  const Tensor none = linalg::if_successful(zero_pivots, "the factor has {} zeros on its diagonal", {zero_pivots})[0];
  const Tensor sides = linalg::identity_like(factor) + linalg::as_column(linalg::as_column(none));
  const Tensor inverse = solve_triangular(factor.detach(), sides, upper);
  const auto rule = [upper](const Tensor& g, const Tensor& factor, const Tensor& result) {
    return gradient_of_factor(matmul(matmul(result, g), result), factor, upper);
  };
  return Derivative("CholeskyInverseBackward0",
                    upper ? matmul(inverse, adjoint(inverse)) : matmul(adjoint(inverse), inverse))
      .wrt(factor, rule, factor, kResult);
}

namespace {

std::array<Tensor, 2> triangular_solve(const Tensor& b, const Tensor& a, bool upper, bool transpose, bool unit) {
  const Tensor x = solve_triangular(transpose ? matrix_transpose(a) : a, b, upper != transpose, /*left=*/true, unit);
  return {x, clone(linalg::broadcast_batch(a, b))};
}

std::array<Tensor, 2> qr(const Tensor& input, bool some) { return linalg::qr(input, some ? "reduced" : "complete"); }

std::array<Tensor, 3> svd(const Tensor& input, bool some, bool compute_uv) {
  if (compute_uv) {
    const auto [u, s, vh] = linalg::svd(input, !some);
    return {u, s, adjoint(vh)};
  }
  const Tensor values = linalg::svdvals(input);
  const auto blank = [&](int64_t side) { return zeros(linalg::batch_shape(input, {side, side}), options_like(input)); };
  return {blank(input.size(-2)), values, blank(input.size(-1))};
}

Tensor pinverse(const Tensor& input, double rcond) { return linalg::pinv(input, 0.0, rcond); }

Tensor logdet(const Tensor& input) {
  const auto [phase, size] = linalg::slogdet(input);
  return is_complex(phase.dtype()) ? log(phase) + size : where(phase < 0, NAN, size);
}

/// Halko, Martinsson and Tropp's method: the matrix is projected on its products with `q` random vectors.
std::array<Tensor, 3> svd_lowrank(const Tensor& a, std::optional<int64_t> q, std::optional<int64_t> niter,
                                  const Tensor& shift) {
  const Tensor x = shift.defined() ? linalg::matrices(a) - shift : linalg::matrices(a);
  if (x.size(-2) < x.size(-1)) {
    const auto [v, s, u] = svd_lowrank(adjoint(x), q, niter, {});
    return {u, s, v};
  }
  constexpr int64_t kMostIterations = 10'000;
  const int64_t iterations = niter.value_or(2);
  if (iterations < 0 || iterations > kMostIterations)
    fail(ErrorKind::Value, "`niter` must be from 0 to {}, but is {}", kMostIterations, iterations);
  const auto range_of = [](const Tensor& m, const Tensor& vectors) { return linalg::qr(matmul(m, vectors))[0]; };
  Tensor basis = range_of(x, randn({x.size(-1), q.value_or(6)}, options_like(x)));
  for (int64_t i = 0; i < iterations; ++i) basis = range_of(x, range_of(adjoint(x), basis));
  const auto [u, s, vh] = linalg::svd(matmul(adjoint(basis), x), /*full_matrices=*/false);
  return {matmul(basis, u), s, adjoint(vh)};
}

std::array<Tensor, 3> pca_lowrank(const Tensor& a, std::optional<int64_t> q, bool center, int64_t niter) {
  const int64_t most = std::min(linalg::matrices(a).size(-2), a.size(-1));
  if (q && (*q < 0 || *q > most)) fail(ErrorKind::Value, "`q` must be from 0 to {}, but is {}", most, *q);
  return svd_lowrank(a, q.value_or(std::min<int64_t>(most, 6)), niter, center ? mean(a, -2, true) : Tensor());
}

Tensor adjoint_view(const Tensor& input) {
  TREADLE_OP_NAMED("adjoint", input);
  const Tensor turned = input.dim() == 0 ? input : matrix_transpose(input);
  return is_complex(input.dtype()) ? negated_view(turned) : turned;
}

Tensor addmv(const Tensor& input, const Tensor& mat, const Tensor& vec, const Scalar& beta, const Scalar& alpha) {
  if (input.dim() > 1 || vec.dim() != 1)
    fail("`input` and `vec` must be vectors, but have the shapes {} and {}", input.shape(), vec.shape());
  return squeeze(addmm(unsqueeze(input, -1), mat, unsqueeze(vec, 1), beta, alpha), 1);
}

Tensor addbmm(const Tensor& input, const Tensor& batch1, const Tensor& batch2, const Scalar& beta,
              const Scalar& alpha) {
  if (batch1.dim() != 3 || batch2.dim() != 3 || batch1.size(0) != batch2.size(0) || batch1.size(2) != batch2.size(1))
    fail("expects [batch, m, k] and [batch, k, n], not {} and {}", batch1.shape(), batch2.shape());
  return addmm(input, flatten(transpose(batch1, 0, 1), 1), flatten(batch2, 0, 1), beta, alpha);
}

Tensor addr(const Tensor& input, const Tensor& vec1, const Tensor& vec2, const Scalar& beta, const Scalar& alpha) {
  const DType dtype = promote_types(input.dtype(), result_type(vec1, vec2));
  if (is_integral(dtype) && !(beta.is_integral() && alpha.is_integral()))
    fail("{} tensors need integers for `beta` and `alpha`, not {} and {}", dtype, beta, alpha);
  const Tensor product = outer(widened(vec1), widened(vec2)) * alpha;
  const Tensor base = expand(widened(input), product.shape());
  // With a `beta` of 0, NaN is ignored too.
  return (product + where(full({}, !beta.equals(0), {.device = base.device()}), base, 0) * beta).to(dtype);
}

Tensor inner(const Tensor& input, const Tensor& other) {
  return input.dim() == 0 || other.dim() == 0 ? input * other : tensordot(input, other, Dims{-1}, Dims{-1});
}

Tensor vdot(const Tensor& input, const Tensor& other) { return dot(conj(input), other); }

constexpr unsigned kFactorises = kBoth | kFullPrecision;

const table::Rows kRows{
    table::op<linalg::cholesky>("(input, upper=False)", kFactorises, "linalg.cholesky, under its older name."),
    table::op<cholesky_solve>("(input, input2, upper=False)", kFactorises,
                              "X with A @ X = input, where input2 is the Cholesky factor of A."),
    table::op<cholesky_inverse>("(input, upper=False)", kFactorises,
                                "The inverse of the matrix whose Cholesky factor is input."),
    table::op<triangular_solve>(
        "(input, A, upper=True, transpose=False, unitriangular=False) -> (solution, cloned_coefficient)", kFactorises,
        "linalg.solve_triangular, with the right-hand side first."),
    table::op<qr>("(input, some=True) -> (Q, R)", kFactorises, "linalg.qr, which is reduced if `some`."),
    table::op<svd>("(input, some=True, compute_uv=True) -> (U, S, V)", kFactorises,
                   "linalg.svd, which is reduced if `some`, with V in place of its adjoint."),
    table::op<pinverse>("(input, rcond=1e-15)", kFactorises, "linalg.pinv, under its older name."),
    table::op<logdet>("(input)", kFactorises, "The logarithm of each determinant."),
    table::op<linalg::slogdet>("(input) -> (sign, logabsdet)", kFactorises, "linalg.slogdet, under its older name."),
    table::op<svd_lowrank>("(A, q=6, niter=2, M=None)", kFunction | kFullPrecision,
                           "U, S and V for about the q largest singular values of A - M, from random projections."),
    table::op<pca_lowrank>("(A, q=None, center=True, niter=2)", kFunction | kFullPrecision,
                           "svd_lowrank of the centred rows, so that V holds the principal directions."),
    table::op<adjoint_view>("adjoint(input)", kBoth, "A view with the conjugate transpose of each matrix."),
    table::op<addmv>("(input, mat, vec, *, beta=1, alpha=1)", kEverywhere, "beta * input + alpha * mv(mat, vec)"),
    table::op<addbmm>("(input, batch1, batch2, *, beta=1, alpha=1)", kEverywhere | kLowPrecision,
                      "beta * input + alpha * bmm(batch1, batch2).sum(0)"),
    table::op<addr>("(input, vec1, vec2, *, beta=1, alpha=1)", kEverywhere, "beta * input + alpha * outer(vec1, vec2)"),
    table::op<inner>("(input, other)", kBoth, "Contracts the last dimensions of the two."),
    table::op<vdot>("(input, other)", kBoth, "dot(conj(input), other)"),
};

}  // namespace
}  // namespace treadle
