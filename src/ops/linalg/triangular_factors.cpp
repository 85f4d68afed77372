#include "ops/linalg/matrices.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/ops/matrix_functions.hpp"
#include "treadle/ops/rearrange.hpp"

namespace treadle::linalg {
namespace {

/// The Hermitian matrix that has the lower triangle of `a`.
Tensor mirror_lower(const Tensor& a) {
  const Tensor below = tril(a, -1);
  return where(diagonal_mask(a), real(a), below + adjoint(below));
}

/// The factor and the status.
std::array<Tensor, 2> lower_cholesky(const Tensor& a, bool must_exist) {
  const auto results = factorise(Prim::Cholesky, a, {{{a.size(-1), a.size(-1)}, a.dtype()}, status_type()});
  constexpr std::string_view kWhy =
      "the matrix is not positive-definite: its leading minor of order {} is not positive";
  const Tensor factor = must_exist ? if_successful(results[1], kWhy, {results[0]})[0] : results[0];
  const auto rule = [](const Tensor& g, const Tensor& l) {
    const Tensor l_adjoint = adjoint(l);
    const Tensor halfway = solve_triangular(l_adjoint, mirror_lower(times(l_adjoint, g)) * 0.5, /*upper=*/true);
    return solve_triangular(l, halfway, /*upper=*/false, /*left=*/false);
  };
  return {Derivative("LinalgCholeskyExBackward0", factor).wrt(a, rule, kResult), results[1]};
}

/// The gradient of q r, where `r` is square.
Tensor tall_qr_gradient(const Tensor& q, const Tensor& r, const Tensor& for_q, const Tensor& for_r) {
  const Tensor mixing = mirror_lower(times(r, adjoint(for_r)) - times(adjoint(for_q), q));
  return solve_triangular(adjoint(r), for_q + times(q, mixing), /*upper=*/false, /*left=*/false);
}

Tensors qr_gradient(const Tensors& g, const Needed& /*needed*/, const Tensor& q, const Tensor& r) {
  const int64_t k = r.size(-2);
  if (k > r.size(-1)) fail("a complete QR factorisation of a tall matrix has no derivative; use mode=\"reduced\"");
  const Tensor for_q = g[0].defined() ? g[0] : zeros_like(q);
  const Tensor for_r = g[1].defined() ? g[1] : zeros_like(r);
  if (k == r.size(-1)) return {tall_qr_gradient(q, r, for_q, for_r)};
  // The first k columns of a wide matrix settle q, and the rest are merely rotated by it.
  const Tensor rest = slice(r, -1, k, {});
  const Tensor for_rest = slice(for_r, -1, k, {});
  const Tensor for_first =
      tall_qr_gradient(q, slice(r, -1, 0, k), for_q + times(q, rest, adjoint(for_rest)), slice(for_r, -1, 0, k));
  return {cat({for_first, times(q, for_rest)}, -1)};
}

}  // namespace

std::array<Tensor, 2> cholesky_ex(const Tensor& a, bool upper, bool check_errors) {
  TREADLE_OP(a, upper, check_errors);
  const Tensor operand = square_matrices(a);
  auto [factor, status] = lower_cholesky(upper ? adjoint(operand) : operand, check_errors);
  return {upper ? adjoint(factor) : in_column_major("cholesky", std::move(factor)), status};
}

Tensor cholesky(const Tensor& a, bool upper) {
  TREADLE_OP(a, upper);
  return cholesky_ex(a, upper, /*check_errors=*/true)[0];
}

std::array<Tensor, 2> qr(const Tensor& a, std::string_view mode) {
  TREADLE_OP(a, mode);
  const Tensor operand = matrices(a);
  if (mode != "reduced" && mode != "complete" && mode != "r") {
    fail("`mode` must be 'reduced', 'complete' or 'r', but is '{}'", mode);
  }
  const int64_t m = a.size(-2);
  const int64_t n = a.size(-1);
  const int64_t k = mode == "complete" ? m : std::min(m, n);
  const auto factors = factorise(Prim::Qr, operand, {{{m, k}, operand.dtype()}, {{k, n}, operand.dtype()}});
  joint_derivative("LinalgQrBackward0", {operand}, {factors[0], factors[1]}, &qr_gradient, Output{0}, Output{1});
  return {mode == "r" ? empty({0}, options_like(operand)) : in_column_major("qr", factors[0]),
          in_column_major("qr", factors[1])};
}

namespace {

const table::Rows kRows{
    table::op<cholesky>("(input, *, upper=False)", kLinalg | kFullPrecision,
                        "The lower triangular L with L @ L.mH = input, or its adjoint if `upper`."),
    table::op<cholesky_ex>("(input, *, upper=False, check_errors=False) -> (L, info)", kLinalg | kFullPrecision,
                           "cholesky, with the order of the first minor that is not positive in place of an error."),
    table::op<qr>("(A, mode='reduced') -> (Q, R)", kLinalg | kFullPrecision,
                  "Orthonormal Q and upper triangular R with Q @ R = A."),
};

}  // namespace
}  // namespace treadle::linalg
