#include <cfloat>

#include "ops/linalg/matrices.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/ops/rearrange.hpp"
#include "treadle/ops/scan.hpp"

namespace treadle::linalg {
namespace {

/// Numbers whose product is the determinant: the pivots, each negated if its row was swapped.
Tensor signed_pivots(const Tensor& factors, const Tensor& swaps) {
  const Tensor pivots = main_diagonal(factors);
  return where(swaps - 1 == prim::iota({swaps.size(-1)}, DType::Int32, swaps.device()), pivots, -pivots);
}

Tensor signed_pivots(const Tensor& a) {
  const int64_t n = a.size(-1);
  const auto lu =
      factorise(Prim::Lu, a, {{{n, n}, a.dtype()}, {{n}, DType::Int32}, status_type()}, {/*the transpose will do=*/1});
  return signed_pivots(lu[0], lu[1]);
}

Tensor as_matrix(const Tensor& scalars) { return as_column(as_column(scalars)); }

/// For each element, the product of the others in its row. Nothing is divided, so there may be zeros.
Tensor product_of_others(const Tensor& x) {
  const auto product_of_earlier = [](const Tensor& x) {
    return cumprod(cat({ones_like(narrow(x, -1, 0, 1)), slice(x, -1, 0, -1)}, -1), -1);
  };
  return product_of_earlier(x) * flip(product_of_earlier(flip(x, -1)), -1);
}

/// Cofactors through the singular values, where they are plain products whatever the rank. Those of a product are the
/// product of the factors', and those of a unitary u are det(u) conj(u).
class SingularBasis {
 public:
  /// In double precision, because products of many values leave the range of float32. NaN and infinity count as 0.
  explicit SingularBasis(const Tensor& a) {
    const Tensor finite = where(isfinite(a), a, 0).to(promote_types(a.dtype(), DType::Float64));
    const auto [u, s, vh] = svd(finite);
    u_ = u;
    values_ = s;
    vh_ = vh;
  }

  Tensor cofactors() const { return to_standard(identity_like(u_) * as_row(product_of_others(values_))); }

  /// How the cofactors change along `direction`.
  Tensor change(const Tensor& direction) const {
    const Tensor along = times(adjoint(u_), direction.to(u_.dtype()), adjoint(vh_));
    const Tensor is_diagonal = diagonal_mask(along);
    const Tensor without_two = where(is_diagonal, 0, product_of_others(where(is_diagonal, 1, as_row(values_))));
    const Tensor on_diagonal = sum(without_two * as_row(main_diagonal(along)), -1, /*keepdim=*/true);
    return to_standard(where(is_diagonal, on_diagonal, -without_two * matrix_transpose(along)));
  }

 private:
  Tensor to_standard(const Tensor& x) const { return as_matrix(det(u_) * det(vh_)) * times(conj(u_), x, conj(vh_)); }

  Tensor u_;
  Tensor values_;
  Tensor vh_;
};

/// Up to 3 by 3, a cofactor is at most two products of entries.
Tensor small_cofactors(const Tensor& a) {
  const auto entry = [&](int64_t down, int64_t right) { return roll(a, {-down, -right}, {-2, -1}); };
  if (a.size(-1) == 3) return entry(1, 1) * entry(2, 2) - entry(1, 2) * entry(2, 1);
  if (a.size(-1) < 2) return ones_like(a);
  const Tensor opposite = entry(1, 1);
  return where(diagonal_mask(a), opposite, -opposite);
}

/// det(a) a⁻ᵀ is accurate however ill-conditioned `a` is, if both come from one factorisation and stay in range. Only
/// where they do not is the slow way taken, so this reads one value.
Tensor large_cofactors(const Tensor& a) {
  const NoGrad no_grad;
  const Elimination elimination(a, identity_like(a));
  const Tensor determinant = as_matrix(prod(signed_pivots(elimination.factors, elimination.swaps), -1));
  Tensor quick = determinant * matrix_transpose(elimination.solution);
  const auto is_finite = [](const Tensor& x) { return all(isfinite(x), {-2, -1}, /*keepdim=*/true); };
  const double smallest = real_dtype(a.dtype()) == DType::Float32 ? FLT_MIN : DBL_MIN;
  const Tensor failed = is_finite(a) & ~(is_finite(quick) & (abs(determinant) >= smallest));
  if (!any(failed).item<bool>()) return quick;
  return where(failed, SingularBasis(a).cofactors().to(a.dtype()), quick);
}

/// The derivative of the determinant by each entry.
Tensor cofactors(const Tensor& a) {
  if (a.size(-1) <= 3) return small_cofactors(a);
  // The change of the cofactors is a Hessian, and so its own transpose.
  const auto rule = [](const Tensor& g, const Tensor& a) { return conj(SingularBasis(a).change(conj(g))); };
  return Derivative("LinalgCofactorsBackward0", large_cofactors(a)).wrt(a, rule, a);
}

Tensor unit_phase(const Tensor& x) { return is_complex(x.dtype()) ? where(x == 0, 0, x / abs(x)) : sign(x); }

}  // namespace

Tensor det(const Tensor& a) {
  TREADLE_OP(a);
  const Tensor operand = square_matrices(a);
  const auto rule = [](const Tensor& g, const Tensor& a) { return as_matrix(g) * conj(cofactors(a)); };
  return Derivative("LinalgDetBackward0", prod(signed_pivots(operand), -1)).wrt(operand, rule, operand);
}

std::array<Tensor, 2> slogdet(const Tensor& a) {
  TREADLE_OP(a);
  const Tensor operand = square_matrices(a);
  const Tensor pivots = signed_pivots(operand);
  const Tensor phase = prod(unit_phase(pivots), -1);
  const Tensor magnitude = sum(log(abs(pivots)), -1);
  // The two are the imaginary and the real part of log(det(a)), whose derivative is a⁻ᵀ.
  const auto rule = [](const Tensors& g, const Needed&, const Tensor& a, const Tensor& phase) -> Tensors {
    const bool turns = g[0].defined() && is_complex(a.dtype());
    if (!turns && !g[1].defined()) return {zeros_like(a)};
    Tensor scale = g[1].defined() ? g[1] : zeros_like(real(phase));
    if (turns) scale = complex(scale, imag(g[0] * conj(phase)));
    return {as_matrix(scale) * divide_left(adjoint(a), identity_like(a))};
  };
  joint_derivative("LinalgSlogdetBackward0", {operand}, {phase, magnitude}, rule, operand, Output{0});
  return {phase, magnitude};
}

namespace {

constexpr const char* kDetDoc = "The determinant of each matrix. Its gradient is right at singular matrices too.";

const table::Rows kRows{
    table::op<det>("(A)", kLinalg | kFullPrecision, kDetDoc),
    table::op<det>("(input)", kBoth | kFullPrecision, kDetDoc),
    table::op<slogdet>("(A) -> (sign, logabsdet)", kLinalg | kFullPrecision,
                       "The sign of each determinant, and the logarithm of its magnitude."),
};

}  // namespace
}  // namespace treadle::linalg
