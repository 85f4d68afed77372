#include "ops/linalg/matrices.hpp"

namespace treadle::linalg {
namespace {

/// Past this size, the workspace of LAPACK's divide-and-conquer routines outgrows their 32-bit indices.
constexpr int64_t kLargestSide = 20000;

/// An iterative factorisation of `a`: its values, and then its `vectors` if any are listed.
Tensors iterate(Prim prim, const Tensor& a, DType value_dtype, const SmallVector<prim::ResultType, 4>& vectors) {
  const int64_t k = std::min(a.size(-2), a.size(-1));
  if (k > kLargestSide) fail("the shape is {}, but a matrix's shorter side may be at most {}", a.shape(), kLargestSide);
  SmallVector<prim::ResultType, 4> types = vectors;
  types.insert(0, {{k}, value_dtype});
  types.push_back(status_type());
  const auto results = factorise(prim, a, types, {!vectors.empty()});
  return if_successful(results.back(),
                       "the matrix holds NaN or infinity, or the algorithm did not converge (status {})",
                       {results.begin(), results.end() - 1});
}

/// Off the diagonal, x[i, j] / (values[j] - values[i]); 0 on it. Between equal values, 0 stays 0: a loss that does not
/// tell their vectors apart has a finite gradient.
Tensor over_gaps(const Tensor& x, const Tensor& values) {
  const Tensor gaps = as_row(values) - as_column(values);
  const Tensor is_idle = diagonal_mask(x) | ((gaps == 0) & (x == 0));
  return where(is_idle, 0, x / where(is_idle, 1, gaps));
}

/// `x`, whose diagonal is 0, with `values` there instead if they are defined.
Tensor with_diagonal(const Tensor& x, const Tensor& values) {
  return values.defined() ? where(diagonal_mask(x), as_row(values), x) : x;
}

Tensor minus_adjoint(const Tensor& x) { return x - adjoint(x); }

/// `gradient`, unless the loss depends on the phase of a complex vector, which is arbitrary. The imaginary parts of
/// `turns` are its derivatives by those phases.
Tensors if_free_of_phase(const Tensor& turns, const Tensor& gradient) {
  if (!is_complex(turns.dtype())) return {gradient};
  constexpr double kRounding = 1e-2;
  const Tensor count = sum(abs(imag(turns.detach())) > kRounding, -1).to(DType::Int32);
  const Tensor none =
      if_successful(count, "the loss depends on the phase of {} complex vectors, which is arbitrary", {count})[0];
  return {where(as_column(as_column(none)) == 0, gradient, 0)};
}

Tensors eig_gradient(const Tensors& g, const Needed& /*needed*/, const Tensor& values, const Tensor& vectors) {
  const Tensor vh = adjoint(vectors);
  if (!g[1].defined()) return {divide_left(vh, as_column(g[0]) * vh)};
  // The vectors have unit length, so the part of a gradient that would stretch them has no effect.
  const Tensor along = sum(conj(vectors) * g[1], -2);
  const Tensor stretch = as_row(real(along));
  const Tensor core = with_diagonal(over_gaps(times(vh, g[1] - vectors * stretch), conj(values)), g[0]);
  return if_free_of_phase(along, divide_left(vh, times(core, vh)));
}

Tensors eigh_gradient(const Tensors& g, const Needed& /*needed*/, const Tensor& values, const Tensor& vectors) {
  const Tensor vh = adjoint(vectors);
  if (!g[1].defined()) return {times(vectors * as_row(g[0]), vh)};
  const Tensor turn = minus_adjoint(times(vh, g[1])) * 0.5;
  return if_free_of_phase(main_diagonal(turn), times(vectors, with_diagonal(over_gaps(turn, values), g[0]), vh));
}

/// The part of the gradient `g` of the singular vectors `u` that leaves their span, over the singular values.
Tensor outside_span(const Tensor& u, const Tensor& g, const Tensor& s) {
  return (g - times(u, times(adjoint(u), g))) / as_row(s);
}

/// The vectors that `full_matrices` adds are arbitrary, and so pass no gradient on.
Tensors svd_gradient(const Tensors& g, const Needed& /*needed*/, const Tensor& s, const Tensor& all_u,
                     const Tensor& all_vh) {
  const int64_t k = s.size(-1);
  const Tensor u = narrow(all_u, -1, 0, k);
  const Tensor vh = narrow(all_vh, -2, 0, k);
  if (!g[1].defined() && !g[2].defined()) return {times(u * as_row(g[0]), vh)};

  const Tensor v = adjoint(vh);
  const Tensor for_u = g[1].defined() ? narrow(g[1], -1, 0, k) : zeros_like(u);
  const Tensor for_v = g[2].defined() ? adjoint(narrow(g[2], -2, 0, k)) : zeros_like(v);
  const Tensor turn_u = minus_adjoint(times(adjoint(u), for_u));
  const Tensor turn_v = minus_adjoint(times(vh, for_v));
  Tensor core = with_diagonal(over_gaps(turn_u * as_row(s) + as_column(s) * turn_v, square(s)), g[0]);
  if (is_complex(u.dtype())) core = core + where(diagonal_mask(core), as_row(main_diagonal(turn_u) / (2 * s)), 0);

  Tensor gradient = times(u, core, vh);
  if (g[1].defined() && u.size(-2) > k) gradient = gradient + times(outside_span(u, for_u, s), vh);
  if (g[2].defined() && v.size(-2) > k) gradient = gradient + times(u, adjoint(outside_span(v, for_v, s)));
  return if_free_of_phase(main_diagonal(turn_u + turn_v) * 0.5, gradient);
}

/// `a`, or its adjoint if the upper triangle is the one to read.
Tensor lower_triangle_first(const Tensor& a, std::string_view uplo) {
  Tensor operand = square_matrices(a);
  if (uplo == "U" || uplo == "u") return adjoint(operand);
  if (uplo != "L" && uplo != "l") fail("`UPLO` must be 'L' or 'U', but is '{}'", uplo);
  return operand;
}

}  // namespace

std::array<Tensor, 2> eig(const Tensor& a) {
  TREADLE_OP(a);
  const Tensor operand = square_matrices(a);
  const DType dtype = complex_dtype(operand.dtype());
  const Tensors results = iterate(Prim::Eig, operand, dtype, {{{a.size(-1), a.size(-1)}, dtype}});
  joint_derivative("LinalgEigBackward0", {operand}, results, &eig_gradient, Output{0}, Output{1});
  return {results[0], in_column_major("eig", results[1])};
}

Tensor eigvals(const Tensor& a) {
  TREADLE_OP(a);
  if (wants_grad(a)) return eig(a)[0];
  return iterate(Prim::Eig, square_matrices(a), complex_dtype(a.dtype()), {})[0];
}

std::array<Tensor, 2> eigh(const Tensor& a, std::string_view uplo) {
  TREADLE_OP(a, uplo);
  const Tensor operand = lower_triangle_first(a, uplo);
  const DType dtype = operand.dtype();
  const Tensors results = iterate(Prim::Eigh, operand, real_dtype(dtype), {{{a.size(-1), a.size(-1)}, dtype}});
  joint_derivative("LinalgEighBackward0", {operand}, results, &eigh_gradient, Output{0}, Output{1});
  return {results[0], in_column_major("eigh", results[1])};
}

Tensor eigvalsh(const Tensor& a, std::string_view uplo) {
  TREADLE_OP(a, uplo);
  if (wants_grad(a)) return eigh(a, uplo)[0];
  const Tensor operand = lower_triangle_first(a, uplo);
  return iterate(Prim::Eigh, operand, real_dtype(operand.dtype()), {})[0];
}

std::array<Tensor, 3> svd(const Tensor& a, bool full_matrices) {
  TREADLE_OP(a, full_matrices);
  const Tensor operand = matrices(a);
  const DType dtype = operand.dtype();
  const int64_t m = a.size(-2);
  const int64_t n = a.size(-1);
  const int64_t k = std::min(m, n);
  const Tensors results = iterate(Prim::Svd, operand, real_dtype(dtype),
                                  {{{m, full_matrices ? m : k}, dtype}, {{full_matrices ? n : k, n}, dtype}});
  joint_derivative("LinalgSvdBackward0", {operand}, results, &svd_gradient, Output{0}, Output{1}, Output{2});
  return {in_column_major("svd", results[1]), results[0], in_column_major("svd", results[2])};
}

Tensor svdvals(const Tensor& a) {
  TREADLE_OP(a);
  if (wants_grad(a)) return svd(a, /*full_matrices=*/false)[1];
  const Tensor operand = matrices(a);
  return iterate(Prim::Svd, operand, real_dtype(operand.dtype()), {})[0];
}

namespace {

const table::Rows kRows{
    table::op<eig>("(input) -> (eigenvalues, eigenvectors)", kLinalg | kFullPrecision,
                   "The complex eigenvalues of each matrix, and its unit eigenvectors as columns."),
    table::op<eigvals>("(input)", kLinalg | kFullPrecision, "The complex eigenvalues of each matrix."),
    table::op<eigh>("(input, UPLO='L') -> (eigenvalues, eigenvectors)", kLinalg | kFullPrecision,
                    "The ascending eigenvalues of each Hermitian matrix, and its eigenvectors as columns."),
    table::op<eigvalsh>("(input, UPLO='L')", kLinalg | kFullPrecision,
                        "The ascending eigenvalues of each Hermitian matrix."),
    table::op<svd>("(A, full_matrices=True, *, !driver=None) -> (U, S, Vh)", kLinalg | kFullPrecision,
                   "The singular value decomposition, with U @ diag(S) @ Vh = A."),
    table::op<svdvals>("(A, *, !driver=None)", kLinalg | kFullPrecision,
                       "The descending singular values of each matrix."),
};

}  // namespace
}  // namespace treadle::linalg
