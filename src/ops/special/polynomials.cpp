// The orthogonal polynomials, by their recurrences. As in PyTorch they have no derivatives, a degree is truncated to an
// integer, and a negative one gives 0.

#include "ops/special/approximation.hpp"

namespace treadle::special {
namespace {

enum class Kind : std::uint8_t { T, U, V, W, Hermite, HermiteE, Laguerre, Legendre };
using enum Kind;

Tensor of_degree_one(Kind kind, const Tensor& x) {
  if (kind == Laguerre) return 1 - x;
  if (kind == V || kind == W) return 2 * x + (kind == V ? -1 : 1);
  return kind == U || kind == Hermite ? 2 * x : x;
}

/// The polynomial of degree k + 1.
Tensor following(Kind kind, double k, const Tensor& x, const Tensor& current, const Tensor& previous) {
  if (kind == Hermite) return 2 * (x * current - k * previous);
  if (kind == HermiteE) return x * current - k * previous;
  if (kind == Laguerre) return ((2 * k + 1 - x) * current - k * previous) / (k + 1);
  if (kind == Legendre) return ((2 * k + 1) * x * current - k * previous) / (k + 1);
  return 2 * x * current - previous;
}

/// The work follows the highest degree, so that is read.
Tensor polynomial(Kind kind, const Operand& input, const Operand& n) {
  const DType dtype = real_result(result_type(input, n));
  const Tensor degrees = nan_to_num(trunc(as_tensor(n, DType::Float64).detach()), -1);
  const double highest = !n.is_tensor() ? n.scalar().real() : (degrees.numel() > 0 ? amax(degrees).item<double>() : 0);
  constexpr double kHighest = 1e6;
  if (highest > kHighest) fail("the degree may be at most {}, but is {}", kHighest, highest);
  const Tensor x = widened(as_tensor(input, dtype).detach());
  Tensor previous = ones_like(x);
  Tensor current = of_degree_one(kind, x);
  Tensor result = where(degrees < 0, 0, previous);
  for (int k = 1; k <= highest; ++k) {
    if (n.is_tensor() || k + 1 > highest) result = where(degrees == k, current, result);
    previous = std::exchange(current, following(kind, k, x, current, previous));
  }
  return result.to(dtype);
}

Tensor chebyshev_polynomial_t(const Operand& input, const Operand& n) {
  TREADLE_OP(input, n);
  return polynomial(T, input, n);
}

Tensor chebyshev_polynomial_u(const Operand& input, const Operand& n) {
  TREADLE_OP(input, n);
  return polynomial(U, input, n);
}

Tensor chebyshev_polynomial_v(const Operand& input, const Operand& n) {
  TREADLE_OP(input, n);
  return polynomial(V, input, n);
}

Tensor chebyshev_polynomial_w(const Operand& input, const Operand& n) {
  TREADLE_OP(input, n);
  return polynomial(W, input, n);
}

Tensor hermite_polynomial_h(const Operand& input, const Operand& n) {
  TREADLE_OP(input, n);
  return polynomial(Hermite, input, n);
}

Tensor hermite_polynomial_he(const Operand& input, const Operand& n) {
  TREADLE_OP(input, n);
  return polynomial(HermiteE, input, n);
}

Tensor laguerre_polynomial_l(const Operand& input, const Operand& n) {
  TREADLE_OP(input, n);
  return polynomial(Laguerre, input, n);
}

Tensor legendre_polynomial_p(const Operand& input, const Operand& n) {
  TREADLE_OP(input, n);
  return polynomial(Legendre, input, n);
}

/// On [0, 1] in place of [-1, 1].
template <auto kPolynomial>
Tensor shifted(const Operand& input, const Operand& n) {
  const DType dtype = real_result(result_type(input, n));
  return kPolynomial(2 * widened(as_tensor(input, dtype)) - 1, n).to(dtype);
}

constexpr unsigned kElementwise = kSpecial | kKeepsOrder;

const table::Rows kRows{
    table::op<chebyshev_polynomial_t>("(input, n)", kElementwise, "Chebyshev's polynomial of the first kind."),
    table::op<chebyshev_polynomial_u>("(input, n)", kElementwise, "Chebyshev's polynomial of the second kind."),
    table::op<chebyshev_polynomial_v>("(input, n)", kElementwise, "Chebyshev's polynomial of the third kind."),
    table::op<chebyshev_polynomial_w>("(input, n)", kElementwise, "Chebyshev's polynomial of the fourth kind."),
    table::op<shifted<chebyshev_polynomial_t>>("shifted_chebyshev_polynomial_t(input, n)", kElementwise,
                                               "chebyshev_polynomial_t(2 * input - 1, n)"),
    table::op<shifted<chebyshev_polynomial_u>>("shifted_chebyshev_polynomial_u(input, n)", kElementwise,
                                               "chebyshev_polynomial_u(2 * input - 1, n)"),
    table::op<shifted<chebyshev_polynomial_v>>("shifted_chebyshev_polynomial_v(input, n)", kElementwise,
                                               "chebyshev_polynomial_v(2 * input - 1, n)"),
    table::op<shifted<chebyshev_polynomial_w>>("shifted_chebyshev_polynomial_w(input, n)", kElementwise,
                                               "chebyshev_polynomial_w(2 * input - 1, n)"),
    table::op<hermite_polynomial_h>("(input, n)", kElementwise, "Hermite's polynomial, as physicists scale it."),
    table::op<hermite_polynomial_he>("(input, n)", kElementwise, "Hermite's polynomial, as probabilists scale it."),
    table::op<laguerre_polynomial_l>("(input, n)", kElementwise, "Laguerre's polynomial of degree n."),
    table::op<legendre_polynomial_p>("(input, n)", kElementwise, "Legendre's polynomial of degree n."),
};

}  // namespace
}  // namespace treadle::special
