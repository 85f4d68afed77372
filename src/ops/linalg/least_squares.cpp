#include <tuple>

#include "ops/linalg/matrices.hpp"
#include "treadle/ops/join.hpp"

namespace treadle::linalg {
namespace {

/// The gradient of the pseudoinverse `p` of `a`, at a constant rank.
Tensor pseudoinverse_gradient(const Tensor& g, const Tensor& a, const Tensor& p) {
  // The products below are grouped so that none has the longer side twice.
  if (a.size(-2) < a.size(-1)) return adjoint(pseudoinverse_gradient(adjoint(g), adjoint(a), adjoint(p)));
  const Tensor ph = adjoint(p);
  const Tensor columns = times(adjoint(g), times(p, ph));
  const Tensor rows = times(ph, times(p, adjoint(g)));
  return columns - times(a, times(p, columns)) + rows - times(rows, times(p, a)) - times(ph, times(g, ph));
}

struct Pseudoinverse {
  /// A tolerance is a number, or a tensor with one for each matrix.
  Pseudoinverse(const Tensor& a, const std::optional<Operand>& atol, const std::optional<Operand>& rtol,
                bool hermitian) {
    Tensor u;
    Tensor vh;
    if (hermitian) {
      std::tie(values, u) = std::tuple_cat(eigh(a.detach()));
      vh = adjoint(u);
    } else {
      std::tie(u, values, vh) = std::tuple_cat(svd(a.detach(), /*full_matrices=*/false));
    }
    is_kept = are_significant(a, abs(values), atol, rtol);
    inverse = Derivative("LinalgPinvBackward0", times(adjoint(vh) * as_row(where(is_kept, 1 / values, 0)), adjoint(u)))
                  .wrt(a, &pseudoinverse_gradient, a, kResult);
  }

  Tensor inverse;
  /// The singular values, or a Hermitian matrix's eigenvalues, and which of them pass the tolerance.
  Tensor values;
  Tensor is_kept;
};

/// The product of the pseudoinverse `p` of `a` with `b`. Rounding in `p` leaves a residual that grows with the
/// condition number, so that is solved for too. The correction is 0 in exact arithmetic, and has no derivative.
Tensor apply_refined(const Tensor& p, const Tensor& a, const Tensor& b) {
  const Tensor x = times(p, b);
  return x + times(p.detach(), b.detach() - times(a.detach(), x.detach()));
}

/// At least the largest singular value of each square matrix, and at most the fourth root of its side times that.
Tensor norm_bound(const Tensor& a) { return sqrt(vector_norm(times(adjoint(a), a), 2, {-2, -1})); }

/// The solution through a QR factorisation, which costs a fraction of the singular values. It is undefined unless all
/// of those are certain to exceed `tolerance` times the largest.
Tensor solve_at_full_rank(const Tensor& a, const Tensor& b, double tolerance) {
  if (!prim::is_readable(a) || a.numel() == 0) return {};
  const bool is_wide = a.size(-2) < a.size(-1);
  const auto has_full_rank = [tolerance](const Tensor& r) {
    const Tensor inverse = solve_triangular(r.detach(), identity_like(r), /*upper=*/true);
    return all(norm_bound(r.detach()) * norm_bound(inverse) * tolerance < 1).item<bool>();
  };
  const int64_t n = a.size(-1);
  constexpr int64_t kLargeMatrix = 1 << 15;
  const bool can_join = b.size(-1) <= n && batch_shape(a) == batch_shape(b) && prim::is_readable(b);
  if (!is_wide && a.size(-2) * n >= kLargeMatrix && can_join && !wants_grad(a) && !wants_grad(b)) {
    // As further columns, `b` is multiplied by the adjoint of Q, which then need not be formed.
    const Tensor rows = narrow(qr(cat({a, b}, -1), "r")[1], -2, 0, n);
    const Tensor r = narrow(rows, -1, 0, n);
    return has_full_rank(r) ? solve_triangular(r, narrow(rows, -1, n, b.size(-1)), /*upper=*/true) : Tensor();
  }
  const auto [q, r] = qr(is_wide ? adjoint(a) : a);
  if (!has_full_rank(r)) return {};
  if (is_wide) return times(q, solve_triangular(adjoint(r), b, /*upper=*/false));
  return solve_triangular(r, times(adjoint(q), b), /*upper=*/true);
}

struct Fit {
  Tensor solution;
  Tensor rank;
  /// The singular values; they may be undefined if they were not wanted.
  Tensor values;
};

Fit fit(const Tensor& a, const Tensor& b, double tolerance, bool wants_values) {
  if (const Tensor x = wants_values ? Tensor() : solve_at_full_rank(a, b, tolerance); x.defined()) {
    return {x, full(batch_shape(a), std::min(a.size(-2), a.size(-1)), {.device = a.device()}), {}};
  }
  const Pseudoinverse p(a, 0.0, tolerance, /*hermitian=*/false);
  return {apply_refined(p.inverse, a, b), sum(p.is_kept, -1), p.values};
}

double default_tolerance(const Tensor& a) {
  return epsilon(a.dtype()) * static_cast<double>(std::max(a.size(-2), a.size(-1)));
}

}  // namespace

Tensor are_significant(const Tensor& a, const Tensor& values, const std::optional<Operand>& atol,
                       const std::optional<Operand>& rtol) {
  const Operand absolute = atol.value_or(0.0);
  const Tensor by_default = where(full({}, 0.0, {.device = a.device()}) < absolute, 0, default_tolerance(a));
  const Tensor largest = values.size(-1) == 0 ? sum(values, -1) : amax(values, -1);
  return values > as_column(maximum(absolute, rtol.value_or(by_default) * largest));
}

Tensor pinv(const Tensor& a, const std::optional<Operand>& atol, const std::optional<Operand>& rtol, bool hermitian) {
  TREADLE_OP(a, atol, rtol, hermitian);
  return Pseudoinverse(matrices(a), atol, rtol, hermitian).inverse;
}

std::array<Tensor, 4> lstsq(const Tensor& a, const Tensor& b, std::optional<double> rcond, std::string_view driver) {
  TREADLE_OP(a, b, rcond, driver);
  const Tensor coefficients = matrices(a);
  const bool vectors = holds_vectors(a, b);
  const Tensor sides = matrices(vectors ? as_column(b) : b, "B");
  require_system(coefficients, sides);
  if (driver.empty()) driver = a.device().is_cpu() ? "gelsy" : "gels";
  const bool assumes_full_rank = driver == "gels";
  const bool wants_values = driver == "gelsd" || driver == "gelss";
  if (!assumes_full_rank && !wants_values && driver != "gelsy") {
    fail("`driver` must be 'gels', 'gelsy', 'gelsd' or 'gelss', but is '{}'", driver);
  }

  double tolerance = rcond.value_or(default_tolerance(coefficients));
  if (tolerance < 0) tolerance = epsilon(coefficients.dtype());
  const auto [x, rank, values] = fit(coefficients, sides, assumes_full_rank ? 0.0 : tolerance, wants_values);
  const auto absent = [&](DType dtype) { return empty({0}, {.dtype = dtype, .device = a.device()}); };
  const DType real_type = real_dtype(coefficients.dtype());

  Tensor residuals = absent(real_type);
  if (a.size(-2) > a.size(-1) && (assumes_full_rank || (wants_values && all(rank == a.size(-1)).item<bool>()))) {
    const Tensor error = times(coefficients, x) - sides;
    residuals = sum(real(error * conj(error)), -2);
  }
  return {vectors ? select(x, -1, 0) : in_column_major("lstsq", x), residuals,
          assumes_full_rank ? absent(DType::Int64) : rank, wants_values ? values : absent(real_type)};
}

namespace {

Tensor pinv_with_rcond(const Tensor& a, const Operand& rcond, bool hermitian) { return pinv(a, {}, rcond, hermitian); }

constexpr const char* kPinvDoc = "The pseudoinverse. Singular values up to max(atol, rtol * the largest) count as 0.";

const table::Rows kRows{
    table::op<pinv>("(input, *, atol=None, rtol=None, hermitian=False)", kLinalg | kFullPrecision, kPinvDoc),
    table::op<pinv_with_rcond>("pinv(input, rcond, hermitian=False)", kLinalg | kFullPrecision, kPinvDoc),
    table::op<lstsq>("(input, b, rcond=None, *, driver=None) -> (solution, residuals, rank, singular_values)",
                     kLinalg | kFullPrecision, "The shortest X that minimises the length of input @ X - b."),
};

}  // namespace
}  // namespace treadle::linalg
