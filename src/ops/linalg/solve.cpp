#include "ops/linalg/matrices.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/ops/matrix_functions.hpp"
#include "treadle/ops/rearrange.hpp"

namespace treadle::linalg {
namespace {

/// `Prim::TriangularSolve`, for one batch shape.
Tensor substitute(const Tensor& a, const Tensor& b, bool upper, bool unit) {
  if (b.numel() == 0) return prim::empty(b.shape(), b.dtype(), prim::common_device({a, b}));
  const int64_t n = a.size(-1);
  const Shape shape{numel(b.shape(), 0, b.dim() - 2), n, b.size(-1)};
  const Tensor triangles = prim::reshape(a, {shape[0], n, n});
  const Tensor sides = prim::reshape(b, shape);
  const auto results = prim::call(Prim::TriangularSolve, {triangles, sides}, {{shape, b.dtype()}}, {upper, unit});
  return prim::reshape(results[0], b.shape());
}

/// `solver(a, b)` with the batches broadcast. A lone matrix takes all the right-hand sides at once.
template <class Solver>
Tensor solve_batch(const Tensor& a, const Tensor& b, const Solver& solver) {
  const NoGrad no_grad;
  if (a.dim() > 2 || b.dim() == 2 || b.numel() == 0) return solver(broadcast_batch(a, b), broadcast_batch(b, a));
  const Tensor rows_first = movedim(b, -2, 0);
  return prim::copy(movedim(reshape(solver(a, flatten(rows_first, 1)), rows_first.shape()), 0, -2));
}

Tensor divide_left_triangular(const Tensor& a, const Tensor& b, bool upper, bool unit) {
  Tensor x = solve_batch(a, b, [&](const Tensor& a, const Tensor& b) { return substitute(a, b, upper, unit); });
  const auto rule = [upper, unit](const Tensors& g, const Needed& needed, const Tensor& a, const Tensor& x) -> Tensors {
    const Tensor for_b = divide_left_triangular(adjoint(a), g[0], !upper, unit);
    if (!needed[0]) return {Tensor(), for_b};
    const Tensor for_all_of_a = -times(for_b, adjoint(x));
    return {upper ? triu(for_all_of_a, unit ? 1 : 0) : tril(for_all_of_a, unit ? -1 : 0), for_b};
  };
  joint_derivative("LinalgSolveTriangularBackward0", {a, b}, {x}, rule, a, kResult);
  return x;
}

}  // namespace

// Factorising [a b] swaps and eliminates the rows of b along with those of a, which leaves one triangular system.
Elimination::Elimination(const Tensor& a, const Tensor& b) {
  const NoGrad no_grad;
  const int64_t n = a.size(-1);
  const Tensor both = cat({a, b}, -1);
  const auto lu = factorise(Prim::Lu, both, {{{n, both.size(-1)}, a.dtype()}, {{n}, DType::Int32}, status_type()});
  factors = narrow(lu[0], -1, 0, n);
  swaps = lu[1];
  status = lu[2];
  solution = substitute(factors, narrow(lu[0], -1, n, b.size(-1)), /*upper=*/true, /*unit=*/false);
}

Tensor divide_left(const Tensor& a, const Tensor& b, bool must_exist, Tensor* status) {
  Tensor x = solve_batch(a, b, [&](const Tensor& a, const Tensor& b) {
    const Elimination elimination(a, b);
    if (status) *status = elimination.status;
    if (!must_exist) return elimination.solution;
    return if_successful(elimination.status, "the matrix is singular: pivot {} of its factorisation is zero",
                         {elimination.solution})[0];
  });
  const auto rule = [](const Tensors& g, const Needed& needed, const Tensor& a, const Tensor& x) -> Tensors {
    const Tensor for_b = divide_left(adjoint(a), g[0]);
    return {needed[0] ? -times(for_b, adjoint(x)) : Tensor(), for_b};
  };
  joint_derivative("LinalgSolveExBackward0", {a, b}, {x}, rule, a, kResult);
  return x;
}

std::array<Tensor, 2> inv_ex(const Tensor& a, bool check_errors) {
  TREADLE_OP(a, check_errors);
  const Tensor operand = square_matrices(a);
  const auto rule = [](const Tensor& g, const Tensor& inverse) {
    return -times(adjoint(inverse), g, adjoint(inverse));
  };
  Tensor status;
  Tensor inverse = in_column_major("inv", divide_left(operand.detach(), identity_like(operand), check_errors, &status));
  return {Derivative("LinalgInvExBackward0", std::move(inverse)).wrt(operand, rule, kResult), status};
}

Tensor inv(const Tensor& a) {
  TREADLE_OP(a);
  return inv_ex(a, /*check_errors=*/true)[0];
}

std::array<Tensor, 2> solve_ex(const Tensor& a, const Tensor& b, bool left, bool check_errors) {
  TREADLE_OP(a, b, left, check_errors);
  const Tensor coefficients = square_matrices(a);
  const bool vectors = holds_vectors(a, b);
  const Tensor sides = matrices(vectors ? as_column(b) : b, "B");
  require_system(coefficients, sides, left);
  Tensor status;
  const Tensor x = left ? divide_left(coefficients, sides, check_errors, &status)
                        : divide_left(matrix_transpose(coefficients), matrix_transpose(sides), check_errors, &status);
  // A matrix that was broadcast has its status several times, or never.
  if (const Shape shape = batch_shape(a); status.shape() != shape) {
    const int64_t copies = std::max<int64_t>(status.numel() / std::max<int64_t>(numel(shape), 1), 1);
    status = floor_divide(sum_to_size(status, shape), copies).to(DType::Int32);
  }
  Tensor solution = vectors ? in_column_major("solve", select(left ? x : matrix_transpose(x), -1, 0))
                    : left  ? in_column_major("solve", x)
                            : matrix_transpose(in_column_major("solve", x));
  return {named("LinalgSolveExBackward0", std::move(solution)), status};
}

Tensor solve(const Tensor& a, const Tensor& b, bool left) {
  TREADLE_OP(a, b, left);
  return solve_ex(a, b, left, /*check_errors=*/true)[0];
}

Tensor solve_triangular(const Tensor& a, const Tensor& b, bool upper, bool left, bool unitriangular) {
  TREADLE_OP(a, b, upper, left, unitriangular);
  const Tensor coefficients = square_matrices(a);
  const Tensor sides = matrices(b, "B");
  require_system(coefficients, sides, left);
  if (left)
    return in_column_major("solve_triangular", divide_left_triangular(coefficients, sides, upper, unitriangular));
  return matrix_transpose(
      divide_left_triangular(matrix_transpose(coefficients), matrix_transpose(sides), !upper, unitriangular));
}

namespace {

const table::Rows kRows{
    table::op<inv>("(A)", kLinalg | kFullPrecision, "The inverse of each matrix."),
    table::op<inv>("inverse(input)", kBoth | kFullPrecision, "The inverse of each matrix."),
    table::op<solve>("(A, B, *, left=True)", kLinalg | kFullPrecision, "X with A @ X = B, or X @ A = B unless `left`."),
    table::op<inv_ex>("(A, *, check_errors=False) -> (inverse, info)", kLinalg | kFullPrecision,
                      "inv, with the first pivot that is zero in place of an error."),
    table::op<solve_ex>("(A, B, *, left=True, check_errors=False) -> (result, info)", kLinalg | kFullPrecision,
                        "solve, with the first pivot that is zero in place of an error."),
    table::op<solve_triangular>("(input, B, *, upper, left=True, unitriangular=False)", kLinalg | kFullPrecision,
                                "As `solve`, reading one triangle of the matrix."),
};

}  // namespace
}  // namespace treadle::linalg
