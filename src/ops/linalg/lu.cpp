#include <numeric>

#include "ops/linalg/matrices.hpp"
#include "ops/surrogate.hpp"
#include "treadle/ops/indexing.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/ops/matrix_functions.hpp"
#include "treadle/ops/rearrange.hpp"
#include "treadle/ops/sorting.hpp"

namespace treadle::linalg {
namespace {

using enum DType;

/// For each row after the `swaps`, which count from 0, the row that it was before.
Tensor order_on_host(const Tensor& swaps, Shape shape) {
  const std::vector<int64_t> targets = swaps.to_vector<int64_t>();
  std::vector<int64_t> orders(numel(shape));
  for (int64_t matrix = 0; matrix * shape.back() < std::ssize(orders); ++matrix) {
    int64_t* order = &orders[matrix * shape.back()];
    std::iota(order, order + shape.back(), 0);
    for (int64_t i = 0; i < swaps.size(-1); ++i) std::swap(order[i], order[targets[matrix * swaps.size(-1) + i]]);
  }
  return from_host(orders.data(), shape, Int64);
}

/// The same without reading: each swap is a permutation, and neighbouring ones are composed until one is left.
Tensor order_on_device(const Tensor& swaps, int64_t rows) {
  const Tensor row = arange(rows, options_like(swaps));
  const Tensor own = as_column(narrow(row, 0, 0, swaps.size(-1)));
  Tensor orders = where(row == own, as_column(swaps), where(row == as_column(swaps), own, row));
  for (int64_t count = orders.size(-2); count > 1; count = orders.size(-2)) {
    const Tensor pairs = gather(slice(orders, -2, 0, -1, 2), -1, slice(orders, -2, 1, {}, 2));
    orders = cat({pairs, slice(orders, -2, count / 2 * 2, {})}, -2);
  }
  return select(orders, -2, 0);
}

/// Row i of L U is row `order[i]` of the matrix.
Tensor row_order(const Tensor& factors, const Tensor& pivots) {
  const int64_t rows = factors.size(-2);
  const Shape expected = batch_shape(factors, {std::min(rows, factors.size(-1))});
  if (pivots.dtype() != Int32) fail("the pivots must be int32, as lu_factor gives them, not {}", pivots.dtype());
  if (pivots.shape() != expected) fail("the pivots must have the shape {}, not {}", expected, pivots.shape());
  const Shape shape = batch_shape(factors, {rows});
  if (pivots.numel() == 0) return expand(arange(rows, {.device = factors.device()}), shape);
  const auto message = [&] { return fmt::format("the pivot {{}} is not from 1 to {}", rows); };
  const Tensor swaps = prim::checked_range(pivots, 1, rows, ErrorKind::Runtime, message).to(Int64) - 1;
  return swaps.device().is_cpu() && prim::is_readable(swaps) ? order_on_host(swaps, shape)
                                                             : order_on_device(swaps, rows);
}

Tensor rows_in_order(const Tensor& b, const Tensor& order) {
  const Tensors both = broadcast_tensors({b, as_column(order)});
  return gather(both[0], -2, both[1]);
}

Tensor unit_lower(const Tensor& factors) { return where(diagonal_mask(factors), 1, tril(factors, -1)); }

Tensor square_lu_gradient(const Tensor& g, const Tensor& factors) {
  const Tensor h = adjoint(factors);
  const Tensor core = tril(times(adjoint(unit_lower(factors)), tril(g, -1)), -1) + triu(times(triu(g), tril(h)));
  const Tensor halfway = solve_triangular(h, core, /*upper=*/true, /*left=*/true, /*unitriangular=*/true);
  return solve_triangular(h, halfway, /*upper=*/false, /*left=*/false);
}

/// The known `factors` of `ordered`, which needs no swaps, as a function of it. Its leading square settles the rest.
Tensor differentiable_factors(const Tensor& ordered, const Tensor& factors) {
  const int64_t k = std::min(factors.size(-2), factors.size(-1));
  const auto corner = [k](const Tensor& x) { return narrow(narrow(x, -2, 0, k), -1, 0, k); };
  Tensor square =
      Derivative("LinalgLuBackward0", prim::copy(corner(factors))).wrt(corner(ordered), &square_lu_gradient, kResult);
  if (factors.size(-1) > k) {
    const Tensor rest = solve_triangular(square, slice(ordered, -1, k, {}), false, true, /*unitriangular=*/true);
    return cat({square, rest}, -1);
  }
  if (factors.size(-2) == k) return square;
  return cat({square, solve_triangular(square, slice(ordered, -2, k, {}), /*upper=*/true, /*left=*/false)}, -2);
}

std::array<Tensor, 3> unpacked(const Tensor& factors, const Tensor& pivots, bool wants_data, bool wants_pivots) {
  const int64_t k = std::min(matrices(factors, "LU").size(-2), factors.size(-1));
  const auto absent = [&] { return empty({0}, options_like(factors)); };
  const Tensor rows = as_column(arange(factors.size(-2), {.device = factors.device()}));
  return {wants_pivots ? (rows == as_row(row_order(factors, pivots))).to(factors.dtype()) : absent(),
          wants_data ? unit_lower(narrow(factors, -1, 0, k)) : absent(),
          wants_data ? triu(narrow(factors, -2, 0, k)) : absent()};
}

}  // namespace

std::array<Tensor, 3> lu_factor_ex(const Tensor& a, bool check_errors) {
  TREADLE_OP(a, check_errors);
  const int64_t m = matrices(a).size(-2);
  const int64_t n = a.size(-1);
  const auto lu = factorise(Prim::Lu, a, {{{m, n}, a.dtype()}, {{std::min(m, n)}, Int32}, status_type()});
  Tensor factors = lu[0];
  if (check_errors) factors = if_successful(lu[2], "the matrix is singular: pivot {} is zero", {factors})[0];
  if (wants_grad(a)) {
    const Tensor surrogate = differentiable_factors(rows_in_order(a, row_order(factors, lu[1])), factors);
    factors = with_derivative_of("LinalgLuFactorExBackward0", std::move(factors), surrogate);
  }
  return {in_column_major("lu_factor", factors), lu[1], lu[2]};
}

std::array<Tensor, 3> lu(const Tensor& a) {
  TREADLE_OP(a);
  const auto [factors, pivots, status] = lu_factor_ex(a);
  return unpacked(factors, pivots, /*wants_data=*/true, /*wants_pivots=*/true);
}

Tensor lu_solve(const Tensor& factors, const Tensor& pivots, const Tensor& b, bool left, bool adjoint) {
  TREADLE_OP(factors, pivots, b, left, adjoint);
  require_system(square_matrices(factors), matrices(b, "B"), left);
  if (!left) return linalg::adjoint(lu_solve(factors, pivots, linalg::adjoint(b), /*left=*/true, !adjoint));
  const Tensor order = row_order(factors, pivots);
  const auto both_triangles = [](const Tensor& packed, const Tensor& sides, bool is_lower_unit) {
    const Tensor halfway = solve_triangular(packed, sides, /*upper=*/false, /*left=*/true, is_lower_unit);
    return solve_triangular(packed, halfway, /*upper=*/true, /*left=*/true, !is_lower_unit);
  };
  if (adjoint) return rows_in_order(both_triangles(linalg::adjoint(factors), b, false), argsort(order));
  return both_triangles(factors, rows_in_order(b, order), true);
}

namespace {

std::array<Tensor, 2> lu_factor(const Tensor& a) {
  const auto [factors, pivots, status] = lu_factor_ex(a, /*check_errors=*/true);
  return {factors, pivots};
}

}  // namespace
}  // namespace treadle::linalg

namespace treadle {
namespace {

std::array<Tensor, 3> lu_unpack(const Tensor& factors, const Tensor& pivots, bool unpack_data, bool unpack_pivots) {
  TREADLE_OP(factors, pivots, unpack_data, unpack_pivots);
  return linalg::unpacked(factors, pivots, unpack_data, unpack_pivots);
}

Tensor lu_solve(const Tensor& b, const Tensor& factors, const Tensor& pivots) {
  return linalg::lu_solve(factors, pivots, b);
}

constexpr unsigned kFactorises = kLinalg | kFullPrecision;

const table::Rows kRows{
    table::op<linalg::lu>("(A, *, !pivot=True) -> (P, L, U)", kFactorises,
                          "A permutation and two triangular matrices, with P @ L @ U = A."),
    table::op<linalg::lu_factor>("(A, *, !pivot=True) -> (LU, pivots)", kFactorises,
                                 "L and U in one matrix, and the swaps of rows, for lu_solve."),
    table::op<linalg::lu_factor_ex>("(A, *, !pivot=True, check_errors=False) -> (LU, pivots, info)", kFactorises,
                                    "lu_factor, with the first pivot that is zero in place of an error."),
    table::op<linalg::lu_solve>("(LU, pivots, B, *, left=True, adjoint=False)", kFactorises,
                                "As solve, with the results of lu_factor."),
    table::op<lu_solve>("(b, LU_data, LU_pivots)", kBoth | kFullPrecision, "linalg.lu_solve, with b first."),
    table::op<lu_unpack>("(LU_data, LU_pivots, unpack_data=True, unpack_pivots=True) -> (P, L, U)", kFunction,
                         "The results of linalg.lu_factor, as those of linalg.lu."),
};

}  // namespace
}  // namespace treadle
