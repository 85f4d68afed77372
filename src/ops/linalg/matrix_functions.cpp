#include "treadle/ops/matrix_functions.hpp"

#include <cmath>

#include "ops/linalg/matrices.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/ops/rearrange.hpp"
#include "treadle/ops/scan.hpp"

namespace treadle::linalg {
namespace {

/// The Taylor polynomial of degree 16, in six products, as a polynomial in the fourth power.
Tensor exp_near_zero(const Tensor& a) {
  const Tensor second = times(a, a);
  const std::array powers{identity_like(a), a, second, times(second, a)};
  const Tensor fourth = times(second, second);
  const auto weight = [](int k) { return 1 / std::tgamma(k + 1); };
  Tensor total = fourth * weight(16);
  for (int k = 15; k >= 0; --k) {
    total = total + powers[k % 4] * weight(k);
    if (k % 4 == 0 && k > 0) total = times(fourth, total);
  }
  return total;
}

/// The product of `factors[first..last]`, where `splits[first][last]` is the last factor of its left part.
Tensor chain(const Tensors& factors, const std::vector<std::vector<std::size_t>>& splits, std::size_t first,
             std::size_t last) {
  if (first == last) return factors[first];
  return mm(chain(factors, splits, first, splits[first][last]), chain(factors, splits, splits[first][last] + 1, last));
}

}  // namespace

Tensor matrix_exp(const Tensor& a) {
  TREADLE_OP(a);
  const Tensor operand = square_matrices(widened(a));
  if (a.numel() == 0 || a.size(-1) == 1) return exp(a);
  // The polynomial is exact up to this norm. A larger matrix is halved, and its exponential squared, often enough.
  const double reach = real_dtype(operand.dtype()) == DType::Float64 ? 0.78 : 2.4;
  const Tensor size = matrix_norm(operand.detach(), 1, {-2, -1}, /*keepdim=*/true);
  const Tensor halvings = where(isfinite(size), maximum(ceil(log2(size / reach)), 0), 0);
  constexpr int kMostUnread = 32;
  const int rounds = prim::is_readable(halvings) ? amax(halvings).item<int>() : kMostUnread;
  Tensor result = exp_near_zero(operand * where(isfinite(size) & (halvings <= rounds), exp2(-halvings), NAN));
  for (int round = 0; round < rounds; ++round) {
    const Tensor unfinished = where(halvings > round, result, 0);
    result = where(halvings > round, times(unfinished, unfinished), result);
  }
  return named("LinalgMatrixExpBackward0", rounded(std::move(result), a.dtype()));
}

Tensor matrix_power(const Tensor& a, int64_t n) {
  TREADLE_OP(a, n);
  if (a.dim() < 2 || a.size(-2) != a.size(-1)) fail("`A` must hold square matrices, but its shape is {}", a.shape());
  if (n == 0) return where(diagonal_mask(a), 1, where(zeros({}, {DType::Bool, a.device()}), a, 0));
  if (n == 1) return clone(a, MemoryFormat::Contiguous);
  Tensor square = n < 0 ? inv(a) : a;
  Tensor product;
  for (int64_t rest = n; rest != 0; rest /= 2) {
    if (rest != n) square = times(square, square);
    if (rest % 2 != 0) product = product.defined() ? times(product, square) : square;
  }
  return product;
}

Tensor matrix_rank(const Tensor& a, const std::optional<Operand>& atol, const std::optional<Operand>& rtol,
                   bool hermitian) {
  TREADLE_OP(a, atol, rtol, hermitian);
  const Tensor values = hermitian ? abs(eigvalsh(a.detach())) : svdvals(a.detach());
  return sum(are_significant(a, values, atol, rtol), -1);
}

Tensor multi_dot(const Tensors& tensors) {
  TREADLE_OP(tensors);
  const std::size_t count = tensors.size();
  if (count < 2) fail("needs at least 2 tensors, but got {}", count);
  Tensors factors = tensors;
  if (factors.front().dim() == 1) factors.front() = as_row(factors.front());
  if (factors.back().dim() == 1) factors.back() = as_column(factors.back());
  for (const Tensor& factor : factors) {
    if (factor.dim() != 2)
      fail("only the first and last may be vectors, and the rest matrices, not {}", factor.shape());
  }
  std::vector costs(count, std::vector<double>(count));
  std::vector splits(count, std::vector<std::size_t>(count));
  for (std::size_t first = count; first-- > 0;) {
    for (std::size_t last = first + 1; last < count; ++last) {
      const double area = static_cast<double>(factors[first].size(0)) * static_cast<double>(factors[last].size(1));
      for (std::size_t split = first; split < last; ++split) {
        const double cost =
            costs[first][split] + costs[split + 1][last] + area * static_cast<double>(factors[split].size(1));
        if (split > first && cost >= costs[first][last]) continue;
        costs[first][last] = cost;
        splits[first][last] = split;
      }
    }
  }
  Tensor product = chain(factors, splits, 0, count - 1);
  if (tensors.back().dim() == 1) product = squeeze(product, 1);
  return tensors.front().dim() == 1 ? squeeze(product, 0) : product;
}

namespace {

Tensor rank_above(const Tensor& a, const Operand& tol, bool hermitian) { return matrix_rank(a, tol, 0.0, hermitian); }

template <class Order>
Tensor condition_by_inverse(const Tensor& a, Order p) {
  const auto [inverse, status] = inv_ex(a);
  if (a.numel() == 0) return zeros(batch_shape(a), {real_dtype(a.dtype()), a.device()});
  const Tensor product = matrix_norm(a, p) * matrix_norm(where(as_column(as_column(status)) == 0, inverse, 0), p);
  return where(status == 0, product, INFINITY);
}

Tensor condition(const Tensor& a, std::optional<double> p) {
  if (p && std::abs(*p) != 2) return condition_by_inverse(a, *p);
  const Tensor values = svdvals(a);
  if (values.size(-1) == 0) return sum(values, -1);
  return p.value_or(2) > 0 ? select(values, -1, 0) / select(values, -1, -1)
                           : select(values, -1, -1) / select(values, -1, 0);
}

Tensor condition_named(const Tensor& a, std::string_view p) { return condition_by_inverse(a, p); }

Shape sizes_between(const Tensor& x, int64_t first, int64_t last) {
  return {x.shape().begin() + first, x.shape().begin() + last};
}

/// `a` as the square matrix whose rows are its first `count` dimensions.
Tensor as_square(const Tensor& a, int64_t count) {
  const int64_t side = count <= a.dim() ? numel(a.shape(), 0, count) : -1;
  if (side < 0 || side != numel(a.shape(), count, a.dim()))
    fail("the first {} dimensions of the shape {} must hold as many elements as the rest", count, a.shape());
  return reshape(a, {side, side});
}

Tensor tensorinv(const Tensor& a, int64_t ind) {
  if (ind <= 0) fail("`ind` must be positive, but is {}", ind);
  const Tensor inverse = inv(as_square(a, ind));
  Shape shape = a.shape();
  std::rotate(shape.begin(), shape.begin() + ind, shape.end());
  return reshape(inverse, shape);
}

Tensor tensorsolve(const Tensor& a, const Tensor& b, const Dims& dims) {
  Dims ends;
  for (int64_t d = -std::ssize(dims); d < 0; ++d) ends.push_back(d);
  const Tensor moved = movedim(a, dims, ends);
  const Tensor solution = solve(as_square(moved, b.dim()), flatten(b));
  return reshape(solution, sizes_between(moved, b.dim(), moved.dim()));
}

Tensor powers_of(const Tensor& x, int64_t count) {
  if (count < 0) fail("`N` must be at least 0, but is {}", count);
  Shape shape = x.shape();
  shape.push_back(count);
  return cumprod(where(arange(count, {.device = x.device()}) == 0, 1, expand(as_column(x), shape)), -1);
}

Tensor increasing_powers(const Tensor& x, std::optional<int64_t> n) {
  const Tensor points = x.dim() == 0 ? unsqueeze(x, 0) : x;
  return powers_of(points, n.value_or(points.size(-1)));
}

Tensor vander(const Tensor& x, std::optional<int64_t> n, bool increasing) {
  if (x.dim() != 1) fail("expects a vector, not the shape {}", x.shape());
  return increasing ? increasing_powers(x, n) : flip(increasing_powers(x, n), -1);
}

Tensor vecdot(const Tensor& x, const Tensor& y, int64_t dim) {
  require_same_dtype(x, "x", y, "y");
  if (is_integral(x.dtype())) fail("needs floating or complex vectors, not {}", x.dtype());
  return sum(conj(widened(x)) * widened(y), dim).to(x.dtype());
}

Tensor diagonal_of(const Tensor& a, int64_t offset, int64_t dim1, int64_t dim2) {
  return diagonal(a, offset, dim1, dim2);
}

constexpr unsigned kFactorises = kLinalg | kFullPrecision;
constexpr const char* kExpDoc = "The exponential of each square matrix.";
constexpr const char* kPowerDoc = "The nth power of each square matrix, or of its inverse.";
constexpr const char* kRankDoc = "How many singular values exceed max(atol, rtol * the largest).";
constexpr const char* kConditionDoc = "The p-norm of each matrix times that of its inverse.";

const table::Rows kRows{
    table::op<matrix_exp>("(A)", kLinalg, kExpDoc),
    table::op<matrix_exp>("(input)", kBoth, kExpDoc),
    table::op<matrix_power>("(input, n)", kLinalg, kPowerDoc),
    table::op<matrix_power>("(input, n)", kBoth, kPowerDoc),
    table::op<matrix_rank>("(input, *, atol=None, rtol=None, hermitian=False)", kFactorises, kRankDoc),
    table::op<rank_above>("matrix_rank(input, tol, hermitian=False)", kFactorises, kRankDoc),
    table::op<multi_dot>("(tensors)", kLinalg, "The product of matrices, in the cheapest order."),
    table::op<multi_dot>("chain_matmul(*matrices)", kFunction, "linalg.multi_dot, under its older name."),
    table::op<condition>("cond(input, p=None)", kFactorises, kConditionDoc),
    table::op<condition_named>("cond(input, p)", kFactorises, kConditionDoc),
    table::op<tensorinv>("(input, ind=2)", kFactorises, "The inverse under tensordot over ind dimensions."),
    table::op<tensorsolve>("(input, other, dims=None)", kFactorises,
                           "X with tensordot(input, X, X.ndim) = other, once dims are moved to the end."),
    table::op<increasing_powers>("vander(x, *, N=None)", kLinalg, "The powers 0 to N - 1, in a new last dimension."),
    table::op<vander>("(x, N=None, increasing=False)", kFunction,
                      "The powers N - 1 down to 0 of a vector, as columns."),
    table::op<vecdot>("(x, y, *, dim=-1)", kLinalg, "The sum of conj(x) * y along dim."),
    table::op<diagonal_of>("diagonal(A, *, offset=0, dim1=-2, dim2=-1)", kLinalg, "A view of each matrix's diagonal."),
};

}  // namespace
}  // namespace treadle::linalg
