#include "treadle/ops/probability.hpp"

#include <cmath>
#include <numbers>

#include "ops/special/approximation.hpp"
#include "treadle/ops/special.hpp"

namespace treadle {
namespace {

using Exact = Approximation::Exact;
using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

Exact exact_erfcx(Exact x) {
  if (x < 8) return std::exp(x * x) * std::erfc(x);
  Exact total = 0;
  Exact term = std::numbers::inv_sqrtpi_v<Exact> / x;
  for (int k = 1; k < 80; k += 2) total += std::exchange(term, term * -k / (2 * x * x));
  return total;
}

/// For x of at least 0. With Shepherd and Laframboise's change of variable, one series serves up to infinity.
Tensor erfcx_of_positive(const Tensor& x) {
  static constexpr double kHalfway = 3.75;
  static const Approximation level(0, 1, [](Exact nearness) {
    const Exact x = kHalfway / nearness - kHalfway;
    return (0.5 + x) * exact_erfcx(x);
  });
  return level(kHalfway / (x + kHalfway)) / (x + 0.5);
}

/// By Newton's method, in the tail on the logarithm of erfc. It starts above the root, from where it converges.
Exact exact_inverse_erf_ratio(Exact depth) {
  const Exact y = std::sqrt(-std::expm1(-depth));
  const Exact log_tail = -depth - std::log1p(y);
  Exact x = std::sqrt(depth);
  for (int step = 0; step < 8; ++step) {
    const Exact log_erfc = x < 1 ? std::log1p(-std::erf(x)) : std::log(exact_erfcx(x)) - x * x;
    x += (log_erfc - log_tail) * exact_erfcx(x) / (2 * std::numbers::inv_sqrtpi_v<Exact>);
  }
  return x / y;
}

constexpr double kTail = 6.25;

const Approximation& inverse_erf_body() {
  static const Approximation body(0, kTail, exact_inverse_erf_ratio);
  return body;
}

}  // namespace

Tensor inverse_erf(const Tensor& y) {
  // The float nearest to 1 is only this deep, so the tail is short, and needs no second logarithm.
  static const Approximation single_tail(2.5, 4.1, [](Exact root) { return exact_inverse_erf_ratio(root * root); });
  const Tensor depth = -log((1 - y) * (1 + y));
  if (y.dtype() == DType::Float64) return y * inverse_erf_ratio(depth);
  return y * where(depth <= kTail, inverse_erf_body()(depth), where(isinf(depth), depth, single_tail(sqrt(depth))));
}

Tensor inverse_erf_ratio(const Tensor& depth) {
  constexpr double kDeepest = 745;
  static const Approximation tail(std::log(kTail), std::log(kDeepest), [](Exact log_depth) {
    return exact_inverse_erf_ratio(std::exp(log_depth)) / std::exp(log_depth / 2);
  });
  return where(depth <= kTail, inverse_erf_body()(depth), tail(log(minimum(depth, kDeepest))) * sqrt(depth));
}

namespace special {

Tensor erfcx(const Tensor& input) {
  TREADLE_OP(input);
  const auto compute = [](const Tensor& x) {
    const Tensor of_size = erfcx_of_positive(abs(x));
    // The exponential magnifies the rounding of the square, so that is split into an exact part and a small one.
    const Tensor head = round(clamp(x, -32, 0) * 64) / 64;
    return where(x < 0, 2 * exp(head * head) * exp((x - head) * (x + head)) - of_size, of_size);
  };
  const auto rule = [](Grad g, const Tensor& x, const Tensor& y) { return g * (2 * x * y - 2 * inv_sqrtpi); };
  return Derivative("SpecialErfcxBackward0", evaluate(input, compute)).wrt(input, rule, input, kResult);
}

Tensor ndtr(const Tensor& input) {
  TREADLE_OP(input);
  const DType dtype = real_result(input.dtype());
  return (erfc(widened(input.to(dtype)) / -sqrt2) * 0.5).to(dtype);
}

Tensor log_ndtr(const Tensor& input) {
  TREADLE_OP(input);
  const auto compute = [](const Tensor& x) {
    const Tensor scaled_tail = erfcx_of_positive(abs(x) / sqrt2) * 0.5;
    const Tensor exponent = x * -0.5 * x;
    return where(x < 0, log(scaled_tail) + exponent, log1p(-scaled_tail * exp(exponent)));
  };
  const auto rule = [](Grad g, const Tensor& x) {
    // Far to the right, erfcx would overflow.
    const Tensor left = clamp(widened(x), {}, 0);
    const Tensor right = clamp(widened(x), 0);
    const Tensor ratio =
        where(x < 0, reciprocal(erfcx(left / -sqrt2)), exp(right * right * -0.5) / erfc(right / -sqrt2));
    return g * ratio * (sqrt2 * inv_sqrtpi);
  };
  return Derivative("SpecialLogNdtrBackward0", evaluate(input, compute)).wrt(input, rule, input);
}

Tensor ndtri(const Tensor& input) {
  TREADLE_OP(input);
  const auto compute = [](const Tensor& p) { return inverse_erf_ratio(-log(4 * p * (1 - p))) * (2 * p - 1) * sqrt2; };
  return Derivative("SpecialNdtriBackward0", evaluate(input, compute))
      .wrt(input, [](Grad g, const Tensor& x) { return g * exp(x * x * 0.5) * (sqrt2 / inv_sqrtpi); }, kResult);
}

Tensor entr(const Tensor& input) {
  TREADLE_OP(input);
  const auto compute = [](const Tensor& x) { return where(x < 0, -kInfinity, where(x == 0, 0, -x * log(x))); };
  return Derivative("SpecialEntrBackward0", evaluate(input, compute))
      .wrt(input, [](Grad g, const Tensor& x) { return g * (-1 - log(x)); }, input);
}

Tensor xlog1py(const Operand& input, const Operand& other) {
  TREADLE_OP(input, other);
  const DType dtype = real_result(result_type(input, other));
  const Tensor x = as_tensor(input, dtype);
  const Tensor y = as_tensor(other, dtype);
  const Tensor product = where((x == 0) & ~isnan(y), 0, widened(x.detach()) * log1p(widened(y.detach())));
  const auto by_x = [](Grad g, const Tensor& x, const Tensor& y) {
    return where((x == 0) & (y <= -1), 0, g * log1p(y));
  };
  return Derivative("SpecialXlog1PyBackward0", product.to(dtype))
      .wrt(x, by_x, x, y)
      .wrt(y, [](Grad g, const Tensor& x, const Tensor& y) { return g * x / (1 + y); }, x, y);
}

namespace {

constexpr unsigned kElementwise = kSpecial | kKeepsOrder;

const table::Rows kRows{
    table::op<erfcx>("(input)", kElementwise, "exp(input ** 2) * erfc(input)"),
    table::op<ndtr>("(input)", kElementwise, "The chance that a standard normal draw is below input."),
    table::op<log_ndtr>("(input)", kElementwise, "The logarithm of ndtr, with all its digits in both tails."),
    table::op<ndtri>("(input)", kElementwise, "The inverse of ndtr."),
    table::op<entr>("(input)", kElementwise, "-input * log(input), which is 0 at 0 and -inf below."),
    table::op<xlog1py>("(input, other)", kElementwise, "input * log1p(other), but 0 where input is 0."),
};

}  // namespace
}  // namespace special
}  // namespace treadle
