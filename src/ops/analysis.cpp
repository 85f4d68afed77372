#include <numbers>

#include "ops/pointwise_support.hpp"

namespace treadle {
namespace {

/// `rule` gets the gradient and `saved`, which is the input or `kResult`.
template <class Rule, class Item>
Tensor function(Prim prim, const char* derivative, const Tensor& input, const Item& saved, Rule rule) {
  if (is_complex(input.dtype())) {
    const auto conjugated = [rule](Grad g, const Tensor& item) { return conj(rule(conj(g), item)); };
    return Derivative(derivative, complex_math::function(prim, input.detach())).wrt(input, conjugated, saved);
  }
  return Derivative(derivative, prim::unary(prim, prim::cast(input, floating_dtype(input.dtype()))))
      .wrt(input, rule, saved);
}

/// A function that is composed of several primitives, but has a derivative of its own.
template <class Compute, class Rule>
Tensor composed(const char* derivative, const Tensor& input, const Compute& compute, Rule rule) {
  const DType dtype = floating_dtype(input.dtype());
  return Derivative(derivative, compute(widened(input.detach().to(dtype))).to(dtype)).wrt(input, rule, kResult);
}

}  // namespace

Tensor sqrt(const Tensor& input) {
  TREADLE_OP(input);
  return function(Prim::Sqrt, "SqrtBackward0", input, kResult, [](Grad g, const Tensor& y) { return g / (2 * y); });
}

Tensor exp(const Tensor& input) {
  TREADLE_OP(input);
  return function(Prim::Exp, "ExpBackward0", input, kResult, [](Grad g, const Tensor& y) { return g * y; });
}

Tensor exp2(const Tensor& input) {
  TREADLE_OP(input);
  return function(Prim::Exp2, "Exp2Backward0", input, kResult,
                  [](Grad g, const Tensor& y) { return g * y * std::numbers::ln2; });
}

Tensor expm1(const Tensor& input) {
  TREADLE_OP(input);
  return function(Prim::Expm1, "Expm1Backward0", input, kResult, [](Grad g, const Tensor& y) { return g * (y + 1); });
}

Tensor log(const Tensor& input) {
  TREADLE_OP(input);
  return function(Prim::Log, "LogBackward0", input, input, [](Grad g, const Tensor& x) { return g / x; });
}

Tensor log2(const Tensor& input) {
  TREADLE_OP(input);
  return function(Prim::Log2, "Log2Backward0", input, input,
                  [](Grad g, const Tensor& x) { return g / (x * std::numbers::ln2); });
}

Tensor log10(const Tensor& input) {
  TREADLE_OP(input);
  return function(Prim::Log10, "Log10Backward0", input, input,
                  [](Grad g, const Tensor& x) { return g / (x * std::numbers::ln10); });
}

Tensor log1p(const Tensor& input) {
  TREADLE_OP(input);
  return function(Prim::Log1p, "Log1pBackward0", input, input, [](Grad g, const Tensor& x) { return g / (x + 1); });
}

Tensor sin(const Tensor& input) {
  TREADLE_OP(input);
  return function(Prim::Sin, "SinBackward0", input, input, [](Grad g, const Tensor& x) { return g * cos(x); });
}

Tensor cos(const Tensor& input) {
  TREADLE_OP(input);
  return function(Prim::Cos, "CosBackward0", input, input, [](Grad g, const Tensor& x) { return g * -sin(x); });
}

Tensor tan(const Tensor& input) {
  TREADLE_OP(input);
  return function(Prim::Tan, "TanBackward0", input, kResult, [](Grad g, const Tensor& y) { return g * (1 + y * y); });
}

Tensor asin(const Tensor& input) {
  TREADLE_OP(input);
  return function(Prim::Asin, "AsinBackward0", input, input,
                  [](Grad g, const Tensor& x) { return g * rsqrt(1 - x * x); });
}

Tensor acos(const Tensor& input) {
  TREADLE_OP(input);
  return function(Prim::Acos, "AcosBackward0", input, input,
                  [](Grad g, const Tensor& x) { return g * -rsqrt(1 - x * x); });
}

Tensor atan(const Tensor& input) {
  TREADLE_OP(input);
  return function(Prim::Atan, "AtanBackward0", input, input, [](Grad g, const Tensor& x) { return g / (1 + x * x); });
}

Tensor sinh(const Tensor& input) {
  TREADLE_OP(input);
  return function(Prim::Sinh, "SinhBackward0", input, input, [](Grad g, const Tensor& x) { return g * cosh(x); });
}

Tensor cosh(const Tensor& input) {
  TREADLE_OP(input);
  return function(Prim::Cosh, "CoshBackward0", input, input, [](Grad g, const Tensor& x) { return g * sinh(x); });
}

Tensor tanh(const Tensor& input) {
  TREADLE_OP(input);
  return function(Prim::Tanh, "TanhBackward0", input, kResult, [](Grad g, const Tensor& y) { return g * (1 - y * y); });
}

Tensor erf(const Tensor& input) {
  TREADLE_OP(input);
  return function(Prim::Erf, "ErfBackward0", input, input,
                  [](Grad g, const Tensor& x) { return g * exp(-(x * x)) * (2 * std::numbers::inv_sqrtpi); });
}

Tensor rsqrt(const Tensor& input) {
  TREADLE_OP(input);
  return composed(
      "RsqrtBackward0", input, [](const Tensor& x) { return 1 / sqrt(x); },
      [](Grad g, const Tensor& y) { return g * conj(-0.5 * y * y * y); });
}

Tensor sigmoid(const Tensor& input) {
  TREADLE_OP(input);
  return composed(
      "SigmoidBackward0", input, [](const Tensor& x) { return 1 / (1 + exp(-x)); },
      [](Grad g, const Tensor& y) { return g * conj((1 - y) * y); });
}

Tensor atan2(const Tensor& input, const Tensor& other) {
  TREADLE_OP(input, other);
  // The angle has no derivative at the origin, and gets none.
  const auto rule = [](Grad g, const Tensor& mine, const Tensor& across) {
    const Tensor squared = mine * mine + across * across;
    return g * across / where(squared == 0, 1, squared);
  };
  return Derivative("Atan2Backward0",
                    prim::binary(Prim::Atan2, input, other, floating_dtype(result_type(input, other))))
      .wrt(input, rule, input, other)
      .wrt(other, [rule](Grad g, const Tensor& x, const Tensor& y) { return -rule(g, x, y); }, other, input);
}

Tensor hypot(const Tensor& input, const Tensor& other) {
  TREADLE_OP(input, other);
  const auto rule = [](Grad g, const Tensor& side, const Tensor& length) { return g * (side / length); };
  return Derivative("HypotBackward0",
                    prim::binary(Prim::Hypot, input, other, floating_dtype(result_type(input, other))))
      .wrt(input, rule, input, kResult)
      .wrt(other, rule, other, kResult);
}

namespace {

const table::Rows kRows{
    table::op<sqrt>("(input)", kPointwise, "The square root."),
    table::op<exp>("(input)", kPointwise, "e ** input"),
    table::op<exp2>("(input)", kPointwise, "2 ** input"),
    table::op<expm1>("(input)", kPointwise, "exp(input) - 1, accurate near 0."),
    table::op<log>("(input)", kPointwise, "The natural logarithm."),
    table::op<log2>("(input)", kPointwise, "The logarithm to base 2."),
    table::op<log10>("(input)", kPointwise, "The logarithm to base 10."),
    table::op<log1p>("(input)", kPointwise, "log(1 + input), accurate near 0."),
    table::op<sin>("(input)", kPointwise, "The sine."),
    table::op<cos>("(input)", kPointwise, "The cosine."),
    table::op<tan>("(input)", kPointwise, "The tangent."),
    table::op<asin>("asin|arcsin(input)", kPointwise, "The inverse sine."),
    table::op<acos>("acos|arccos(input)", kPointwise, "The inverse cosine."),
    table::op<atan>("atan|arctan(input)", kPointwise, "The inverse tangent."),
    table::op<sinh>("(input)", kPointwise, "The hyperbolic sine."),
    table::op<cosh>("(input)", kPointwise, "The hyperbolic cosine."),
    table::op<tanh>("(input)", kPointwise | kFunctional, "The hyperbolic tangent."),
    table::op<erf>("(input)", kPointwise, "The error function."),
    table::op<rsqrt>("(input)", kPointwise, "1 / sqrt(input)"),
    table::op<sigmoid>("(input)", kPointwise | kFunctional, "1 / (1 + exp(-input))"),
    table::op<atan2>("atan2|arctan2(input, other)", kPointwise, "The angle of the point (other, input)."),
    table::op<hypot>("(input, other)", kPointwise, "sqrt(input ** 2 + other ** 2), without overflow."),
};

}  // namespace
}  // namespace treadle
