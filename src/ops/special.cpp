#include "treadle/ops/special.hpp"

#include <cmath>
#include <numbers>

#include "ops/special/approximation.hpp"
#include "tensor/order.hpp"
#include "treadle/ops/gamma.hpp"

namespace treadle {
namespace {

/// Beyond this, 1 is lost beside a number's square, even in float64.
constexpr double kHuge = 0x1p28;
constexpr double kDegree = std::numbers::pi / 180;

}  // namespace

Tensor asinh(const Tensor& input) {
  TREADLE_OP(input);
  const auto compute = [](const Tensor& x) {
    const Tensor a = abs(x);
    return copysign(where(a > kHuge, log(a) + std::numbers::ln2, log1p(a + a * a / (1 + sqrt(1 + a * a)))), x);
  };
  return Derivative("AsinhBackward0", evaluate(input, compute))
      .wrt(input, [](Grad g, const Tensor& x) { return g * rsqrt(x * x + 1); }, input);
}

Tensor acosh(const Tensor& input) {
  TREADLE_OP(input);
  const auto compute = [](const Tensor& x) {
    return where(x > kHuge, log(x) + std::numbers::ln2, log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)));
  };
  return Derivative("AcoshBackward0", evaluate(input, compute))
      .wrt(input, [](Grad g, const Tensor& x) { return g * rsqrt(x * x - 1); }, input);
}

Tensor atanh(const Tensor& input) {
  TREADLE_OP(input);
  return Derivative("AtanhBackward0", evaluate(input, [](const Tensor& x) { return (log1p(x) - log1p(-x)) / 2; }))
      .wrt(input, [](Grad g, const Tensor& x) { return g / (1 - x * x); }, input);
}

Tensor erfc(const Tensor& input) {
  TREADLE_OP(input);
  return Derivative("ErfcBackward0", prim::unary(Prim::Erfc, prim::cast(input, real_result(input.dtype()))))
      .wrt(input, [](Grad g, const Tensor& x) { return g * exp(-(x * x)) * (-2 * std::numbers::inv_sqrtpi); }, input);
}

Tensor lgamma(const Tensor& input) {
  TREADLE_OP(input);
  return Derivative("LgammaBackward0", prim::unary(Prim::Lgamma, prim::cast(input, real_result(input.dtype()))))
      .wrt(input, [](Grad g, const Tensor& x) { return g * digamma(x); }, input);
}

Tensor digamma(const Tensor& input) {
  TREADLE_OP(input);
  const DType dtype = real_result(input.dtype());
  const Tensor x = input.detach().to(DType::Float64);
  const Tensor is_reflected = x < 0;
  // The recurrence leads to where the asymptotic series has converged.
  constexpr int kSteps = 10;
  const Tensor positive = where(is_reflected, 1 - x, x);
  const Tensor far = positive + kSteps;
  const Tensor inverse_square = reciprocal(far * far);
  Tensor series = inverse_square / 12;
  for (const double term : {-691.0 / 32760, 1.0 / 132, -1.0 / 240, 1.0 / 252, -1.0 / 120, 1.0 / 12})
    series = (series + term) * inverse_square;
  Tensor total = log(far) - 0.5 / far - series;
  for (int step = kSteps - 1; step > 0; --step) total = total - reciprocal(positive + step);
  total = total - reciprocal(positive);
  const Tensor turn = where(is_reflected, x - round(x), 0.25);
  const Tensor reflected = where(turn == 0, NAN, total - std::numbers::pi / tan(turn * std::numbers::pi));
  return Derivative("DigammaBackward0", where(is_reflected, reflected, total).to(dtype))
      .wrt(input, [](Grad g, const Tensor& x) { return g * polygamma(1, x); }, input);
}

Tensor erfinv(const Tensor& input) {
  TREADLE_OP(input);
  return Derivative("ErfinvBackward0", evaluate(input, inverse_erf))
      .wrt(input, [](Grad g, const Tensor& x) { return g * exp(x * x) / (2 * std::numbers::inv_sqrtpi); }, kResult);
}

Tensor logit(const Tensor& input, std::optional<double> eps) {
  TREADLE_OP(input, eps);
  const DType dtype = real_result(input.dtype());
  Tensor p = widened(input.to(dtype));
  if (eps) p = clamp(p, *eps, 1 - *eps);
  Tensor log_odds = log(p / (1 - p)).to(dtype);
  return named("LogitBackward0", std::move(log_odds));
}

Tensor logaddexp(const Tensor& input, const Tensor& other) {
  TREADLE_OP(input, other);
  const DType dtype = real_result(result_type(input, other));
  const Tensor a = widened(input.detach().to(dtype));
  const Tensor b = widened(other.detach().to(dtype));
  // The difference of equal infinities would be NaN.
  const Tensor total = maximum(a, b) + log1p(exp(where(a == b, 0, -abs(a - b))));
  const auto share = [](Grad g, const Tensor& mine, const Tensor& rest) { return g * sigmoid(mine - rest); };
  return Derivative("LogaddexpBackward0", total.to(dtype))
      .wrt(input, share, input, other)
      .wrt(other, share, other, input);
}

Tensor xlogy(const Operand& input, const Operand& other) {
  TREADLE_OP(input, other);
  const DType dtype = real_result(result_type(input, other));
  const Tensor x = as_tensor(input, dtype);
  const Tensor y = as_tensor(other, dtype);
  const Tensor product = where((x == 0) & ~isnan(y), 0, widened(x.detach()) * log(widened(y.detach())));
  return Derivative("XlogyBackward0", product.to(dtype))
      .wrt(
          x, [](Grad g, const Tensor& x, const Tensor& y) { return where((x == 0) & (y <= 0), 0, g * log(y)); }, x, y)
      .wrt(y, [](Grad g, const Tensor& x, const Tensor& y) { return g * x / y; }, x, y);
}

Tensor copysign(const Tensor& input, const Operand& other) {
  TREADLE_OP(input, other);
  const DType dtype = real_result(result_type(input, other));
  const Tensor size = abs(input.to(dtype));
  return in_order_of({input, other}, where(has_minus_sign(as_tensor(other, dtype).detach()), -size, size));
}

Tensor deg2rad(const Tensor& input) {
  TREADLE_OP(input);
  return input.to(real_result(input.dtype())) * kDegree;
}

Tensor rad2deg(const Tensor& input) {
  TREADLE_OP(input);
  return input.to(real_result(input.dtype())) * (1 / kDegree);
}

namespace {

const table::Rows kRows{
    table::op<asinh>("asinh|arcsinh(input)", kPointwise, "The inverse hyperbolic sine."),
    table::op<acosh>("acosh|arccosh(input)", kPointwise, "The inverse hyperbolic cosine."),
    table::op<atanh>("atanh|arctanh(input)", kPointwise, "The inverse hyperbolic tangent."),
    table::op<erfc>("(input)", kPointwise, "1 - erf(input), with all its digits in the tail."),
    table::op<lgamma>("(input)", kPointwise, "The logarithm of the size of the gamma function."),
    table::op<digamma>("(input)", kPointwise, "The derivative of the logarithm of the gamma function."),
    table::op<erfinv>("(input)", kPointwise, "The inverse of the error function."),
    table::op<logit>("(input, eps=None)", kPointwise, "log(input / (1 - input)), the inverse of sigmoid."),
    table::op<logaddexp>("(input, other)", kBoth | kKeepsOrder, "log(exp(input) + exp(other)), without overflow."),
    table::op<xlogy>("(input, other)", kPointwise, "input * log(other), but 0 where input is 0."),
    table::op<copysign>("(input, other)", kPointwise, "The size of input with the sign of other."),
    table::op<deg2rad>("(input)", kPointwise, "Degrees as radians."),
    table::op<rad2deg>("(input)", kPointwise, "Radians as degrees."),
};

}  // namespace
}  // namespace treadle
