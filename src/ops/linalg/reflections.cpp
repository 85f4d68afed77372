// QR factorisations in LAPACK's form: Q as a product of Householder reflections.

#include "ops/linalg/matrices.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/ops/matrix_functions.hpp"
#include "treadle/ops/rearrange.hpp"

namespace treadle::linalg {
namespace {

/// The product is I - V T Vᴴ, where T is the inverse of a triangular matrix, so all reflections are applied at once.
class Reflections {
 public:
  Reflections(const Tensor& packed, const Tensor& tau) {
    require_same_dtype(matrices(packed, "input"), "input", tau, "tau");
    const int64_t most = std::min(packed.size(-2), packed.size(-1));
    if (tau.dim() == 0 || tau.shape() != batch_shape(packed, {tau.size(-1)}) || tau.size(-1) > most)
      fail("`tau` must have the shape {}, or a shorter last dimension, not {}", batch_shape(packed, {most}),
           tau.shape());
    const Tensor columns = narrow(packed, -1, 0, tau.size(-1));
    vectors_ = where(diagonal_mask(columns), 1, tril(columns, -1));
    scales_ = as_column(tau);
    overlaps_ = scales_ * times(adjoint(vectors_), vectors_);
  }

  Tensor applied_to(const Tensor& c) const {
    const Tensor amounts = solve_triangular(overlaps_, scales_ * times(adjoint(vectors_), c), /*upper=*/true,
                                            /*left=*/true, /*unitriangular=*/true);
    return c - times(vectors_, amounts);
  }

  Tensor adjoint_applied_to(const Tensor& c) const {
    const Tensor amounts = solve_triangular(adjoint(overlaps_), times(adjoint(vectors_), c), /*upper=*/false,
                                            /*left=*/true, /*unitriangular=*/true);
    return c - times(vectors_, conj(scales_) * amounts);
  }

 private:
  Tensor vectors_;
  Tensor scales_;
  Tensor overlaps_;
};

/// The reflection that leaves one real entry of a column, which is the identity if there is only that already.
std::array<Tensor, 2> reflect_column(const Tensor& column) {
  const Tensor head = narrow(column, -2, 0, 1);
  const Tensor tail = slice(column, -2, 1, {});
  const Tensor is_done = all(tail == 0, -2, /*keepdim=*/true) & (head == real(head));
  const Tensor peak = amax(abs(column), -2, /*keepdim=*/true);
  const Tensor length = vector_norm(column / peak, 2, -2, /*keepdim=*/true) * peak;
  const Tensor left = where(real(head) < 0, length, -length);
  return {where(is_done, column, cat({left.to(column.dtype()), tail / (head - left)}, -2)),
          select(where(is_done, 0, (left - head) / left), -1, 0)};
}

/// By halves of the columns, so that nearly all the work is in matrix products.
std::array<Tensor, 2> reflect(const Tensor& a) {
  if (a.size(-1) == 1) return reflect_column(a);
  const int64_t half = std::min(a.size(-2), a.size(-1) / 2);
  const auto [left, left_tau] = reflect(narrow(a, -1, 0, half));
  const Tensor rest = Reflections(left, left_tau).adjoint_applied_to(slice(a, -1, half, {}));
  if (half == a.size(-2)) return {cat({left, rest}, -1), left_tau};
  const auto [corner, corner_tau] = reflect(slice(rest, -2, half, {}));
  return {cat({left, cat({narrow(rest, -2, 0, half), corner}, -2)}, -1), cat({left_tau, corner_tau}, -1)};
}

}  // namespace

Tensor householder_product(const Tensor& a, const Tensor& tau) {
  TREADLE_OP(a, tau);
  if (matrices(a).size(-2) < a.size(-1)) fail("the matrices must not be wide, but the shape is {}", a.shape());
  return Reflections(a, tau).applied_to(identity_like(a));
}

}  // namespace treadle::linalg

namespace treadle {
namespace {

std::array<Tensor, 2> geqrf(const Tensor& input) {
  TREADLE_OP(input);
  const Tensor a = linalg::matrices(input, "input").detach();
  const Shape tau_shape = linalg::batch_shape(a, {std::min(a.size(-2), a.size(-1))});
  const auto results = a.numel() == 0 ? std::array{clone(a), empty(tau_shape, options_like(a))} : linalg::reflect(a);
  const auto rule = [](const Tensors& /*g*/, const Needed& /*needed*/) -> Tensors {
    fail(ErrorKind::NotImplemented, "the derivative for geqrf is not implemented; use linalg.qr");
  };
  joint_derivative("GeqrfBackward0", {input}, {results[0], results[1]}, rule);
  return results;
}

Tensor ormqr(const Tensor& input, const Tensor& tau, const Tensor& other, bool left, bool transpose) {
  TREADLE_OP(input, tau, other, left, transpose);
  const linalg::Reflections q(input, tau);
  const Tensor c = left ? linalg::matrices(other, "other") : linalg::adjoint(linalg::matrices(other, "other"));
  linalg::require_system(input, c);
  const Tensor product = left == transpose ? q.adjoint_applied_to(c) : q.applied_to(c);
  return left ? product : linalg::adjoint(product);
}

constexpr const char* kProductDoc = "The first columns of the product of the reflections that geqrf gives.";

const table::Rows kRows{
    table::op<linalg::householder_product>("(A, tau)", kLinalg | kFullPrecision, kProductDoc),
    table::op<linalg::householder_product>("orgqr(input, tau)", kBoth | kFullPrecision, kProductDoc),
    table::op<geqrf>("(input) -> (a, tau)", kBoth | kFullPrecision,
                     "A QR factorisation as R, with Householder's vectors below it, and their scales."),
    table::op<ormqr>("(input, tau, other, left=True, transpose=False)", kBoth | kFullPrecision,
                     "The product of other with the Q that geqrf gives, or with its adjoint."),
};

}  // namespace
}  // namespace treadle
