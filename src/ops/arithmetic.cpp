#include <cmath>

#include "ops/pointwise_support.hpp"
#include "tensor/order.hpp"

namespace treadle {
namespace {

void refuse_bool(DType dtype, std::string_view instead) {
  if (dtype == DType::Bool) fail("is not supported for bool tensors; use {} instead", instead);
}

/// `combine(input, alpha * other)`, rounded once.
Tensor scaled_sum(const Operand& input, const Operand& other, const Scalar& alpha,
                  Tensor (*combine)(const Operand&, const Operand&, const Scalar&)) {
  const DType dtype = result_type(input, other);
  if (kind_of(dtype) < std::max(alpha.kind(), NumberKind::Integer) && !(dtype == DType::Bool && alpha.is_integral())) {
    fail("alpha {} does not fit {} tensors", alpha, dtype);
  }
  const DType wide = is_half(dtype) ? DType::Float32 : dtype;
  const Tensor scaled = mul(as_tensor(other, wide), dtype == DType::Bool ? Scalar(alpha.as<bool>()) : alpha).to(wide);
  return (input.is_tensor() ? combine(input.tensor().to(wide), scaled, 1) : combine(input, scaled, 1)).to(dtype);
}

/// C's division or remainder, outside the graph.
Tensor truncating(Prim prim, const Operand& a, const Operand& b, DType dtype) {
  if (dtype == DType::Bool) fail(ErrorKind::NotImplemented, "bool is not supported");
  if (!is_integral(dtype)) return prim::binary(prim, a, b, dtype);
  // A divisor may wrap to 0 in the dtype that it divides in.
  if (b.is_tensor()) {
    const Tensor given = prim::cast(b.tensor(), dtype);
    const Tensor divisor = prim::checked(given, given != 0, ErrorKind::Runtime, "ZeroDivisionError: a divisor is {}");
    return prim::binary(prim, a, divisor, dtype);
  }
  const bool is_zero = dtype == DType::Int64 ? b.scalar().equals(0) : b.scalar().as<std::int32_t>() == 0;
  if (is_zero) fail("ZeroDivisionError: the divisor is 0 as {}", dtype);
  return prim::binary(prim, a, b, dtype);
}

/// Where C's remainder differs from Python's: it is not zero, and its sign is not the divisor's.
Tensor signs_differ(const Tensor& rest, const Operand& divisor) {
  if (!divisor.is_tensor()) return divisor.scalar().real() < 0 ? rest > 0 : rest < 0;
  return (rest != 0) & ((rest < 0) != prim::binary(Prim::Lt, divisor, 0, rest.dtype()));
}

Tensor floored_quotient(const Operand& a, const Operand& b, DType dtype) {
  const NoGrad no_grad;
  const DType wide = is_half(dtype) ? DType::Float32 : dtype;
  const Tensor rest = truncating(Prim::Rem, a, b, wide);
  const Tensor overshoot = signs_differ(rest, b).to(wide);
  if (is_integral(dtype)) return prim::binary(Prim::Div, a, b, dtype) - overshoot;
  // Taking the remainder off first makes the quotient a whole number, up to rounding.
  const Tensor whole = round(prim::binary(Prim::Div, prim::binary(Prim::Sub, a, rest, wide), b, wide) - overshoot);
  const Tensor plain = prim::binary(Prim::Div, a, b, wide);
  const Tensor by_zero = as_tensor(b, wide) == 0;
  return where(by_zero, plain, where(whole == 0, plain * 0, whole)).to(dtype);
}

Tensor with_zero_gradient(const char* name, Tensor result, const Operand& a, const Operand& b = 0) {
  const auto zeros = [](Grad g) { return zeros_like(g); };
  return Derivative(name, std::move(result)).wrt(a, zeros).wrt(b, zeros);
}

Tensor to_whole(const char* derivative, Prim prim, const Tensor& x) {
  return is_integral(x.dtype()) ? clone(x) : with_zero_gradient(derivative, prim::unary(prim, x), x);
}

/// The common exponents are cheaper, and exact, as other primitives.
Tensor power_of_number(const Tensor& x, const Scalar& exponent) {
  if (exponent.equals(0)) return prim::fill(x.shape(), 1, x.dtype(), x.device());
  if (exponent.equals(1)) return prim::copy(x);
  if (exponent.equals(2)) return x * x;
  if (exponent.equals(3)) return x * x * x;
  if (exponent.equals(4)) return square(x * x);
  if (exponent.equals(0.5)) return sqrt(x);
  if (exponent.equals(-0.5)) return rsqrt(x);
  if (exponent.equals(-1)) return reciprocal(x);
  if (exponent.equals(-2)) return reciprocal(x * x);
  return is_complex(x.dtype()) ? complex_math::pow(x, exponent, x.dtype())
                               : prim::binary(Prim::Pow, x, exponent, x.dtype());
}

Tensor pow_by_number(const Tensor& input, const Scalar& exponent, DType dtype) {
  if (is_integral(dtype) && exponent.real() < 0)
    fail("integers to negative integer powers, here {}, are not allowed", exponent);
  Tensor result;
  {
    const NoGrad no_grad;
    result = power_of_number(widened(input.to(dtype)), exponent).to(dtype);
  }
  return Derivative("PowBackward0", std::move(result))
      .wrt(
          input,
          [exponent](Grad g, const Tensor& x) {
            if (exponent.equals(0)) return zeros_like(g);
            const Scalar lower = exponent.imag() == 0 ? Scalar(exponent.real() - 1)
                                                      : Scalar::complex(exponent.real() - 1, exponent.imag());
            return g * conj((lower.equals(1) ? x : pow(x, lower)) * exponent);
          },
          input);
}

/// `input + value * product`, rounded once.
Tensor add_product(const Tensor& input, const Tensor& product, const Scalar& value, DType dtype) {
  if (is_integral(dtype) && !value.is_integral()) fail("value {} does not fit {} tensors", value, dtype);
  return (widened(input) + product * value).to(dtype);
}

DType promote_three(const Tensor& a, const Tensor& b, const Tensor& c) {
  const Tensor& ranked = b.dim() > 0 || c.dim() == 0 ? b : c;
  return b.dtype() == c.dtype() ? result_type(a, ranked) : result_type(a, ranked.detach().to(result_type(b, c)));
}

}  // namespace

Tensor neg(const Tensor& input) {
  TREADLE_OP(input);
  refuse_bool(input.dtype(), "~");
  if (is_complex(input.dtype())) return on_parts(input, neg);
  return Derivative("NegBackward0", prim::unary(Prim::Neg, input)).wrt(input, [](Grad g) { return -g; });
}

Tensor abs(const Tensor& input) {
  TREADLE_OP(input);
  const Tensor sizes = is_complex(input.dtype())
                           ? prim::binary(Prim::Hypot, prim::unary(Prim::Real, input), prim::unary(Prim::Imag, input),
                                          real_dtype(input.dtype()))
                           : prim::unary(Prim::Abs, input);
  return Derivative("AbsBackward0", sizes)
      .wrt(
          input,
          [](Grad g, const Tensor& x) {
            return is_complex(x.dtype()) ? g * x / where(x == 0, 1, abs(x)) : g * sign(x);
          },
          input);
}

Tensor sign(const Tensor& input) {
  TREADLE_OP(input);
  const DType dtype = input.dtype();
  if (dtype == DType::Bool) return clone(input);
  return with_zero_gradient("SignBackward0", (input > 0).to(dtype) - (input < 0).to(dtype), input);
}

Tensor reciprocal(const Tensor& input) {
  TREADLE_OP(input);
  if (is_complex(input.dtype())) return div(1, input);
  return Derivative("ReciprocalBackward0", prim::binary(Prim::Div, 1, input, floating_dtype(input.dtype())))
      .wrt(input, [](Grad g, const Tensor& y) { return -g * (y * y); }, kResult);
}

Tensor square(const Tensor& input) {
  TREADLE_OP(input);
  return pow(input, 2);
}

Tensor add(const Operand& input, const Operand& other, const Scalar& alpha) {
  TREADLE_OP(input, other, alpha);
  if (!alpha.equals(1)) return named("AddBackward0", scaled_sum(input, other, alpha, add));
  const DType dtype = result_type(input, other);
  if (is_complex(dtype)) {
    const Parts a(input, dtype);
    const Parts b(other, dtype);
    return named("AddBackward0", complex(a.real + b.real, a.imag + b.imag));
  }
  const auto same = [](Grad g) { return g; };
  return Derivative("AddBackward0", prim::binary(Prim::Add, input, other, dtype)).wrt(input, same).wrt(other, same);
}

Tensor sub(const Operand& input, const Operand& other, const Scalar& alpha) {
  TREADLE_OP(input, other, alpha);
  refuse_bool(input.dtype(), "^ or ~");
  refuse_bool(other.dtype(), "^ or ~");
  if (!alpha.equals(1)) return named("SubBackward0", scaled_sum(input, other, alpha, sub));
  const DType dtype = result_type(input, other);
  if (is_complex(dtype)) return named("SubBackward0", add(input, -as_tensor(other, dtype)));
  return Derivative(input.is_tensor() ? "SubBackward0" : "RsubBackward1", prim::binary(Prim::Sub, input, other, dtype))
      .wrt(input, [](Grad g) { return g; })
      .wrt(other, [](Grad g) { return -g; });
}

Tensor mul(const Operand& input, const Operand& other) {
  TREADLE_OP(input, other);
  const DType dtype = result_type(input, other);
  if (is_complex(dtype)) return named("MulBackward0", complex_math::mul({input, dtype}, {other, dtype}));
  const auto times = [](Grad g, const Operand& factor) { return g * factor; };
  return Derivative("MulBackward0", prim::binary(Prim::Mul, input, other, dtype))
      .wrt(input, times, other)
      .wrt(other, times, input);
}

Tensor div(const Operand& input, const Operand& other, std::string_view rounding_mode) {
  TREADLE_OP(input, other, rounding_mode);
  const DType common = result_type(input, other);
  if (rounding_mode == "floor")
    return with_zero_gradient("DivBackward2", in_order_of({input, other}, floored_quotient(input, other, common)),
                              input, other);
  if (rounding_mode == "trunc") {
    const Tensor quotient = truncating(Prim::Div, input, other, common);
    return is_integral(common) ? quotient : with_zero_gradient("DivBackward2", trunc(quotient), input, other);
  }
  if (!rounding_mode.empty()) fail("rounding_mode must be None, 'trunc' or 'floor', not '{}'", rounding_mode);
  if (is_complex(common)) return named("DivBackward0", complex_math::div({input, common}, {other, common}));
  return Derivative("DivBackward0", prim::binary(Prim::Div, input, other, floating_dtype(common)))
      .wrt(
          input, [](Grad g, const Operand& b) { return g / b; }, other)
      .wrt(other, [](Grad g, const Operand& a, const Operand& b) { return -g * (a / b / b); }, input, other);
}

Tensor floor_divide(const Operand& input, const Operand& other) {
  TREADLE_OP(input, other);
  return div(input, other, "floor");
}

Tensor remainder(const Operand& input, const Operand& other) {
  TREADLE_OP(input, other);
  const DType dtype = result_type(input, other);
  const Tensor rest = truncating(Prim::Rem, input, other, dtype);
  return Derivative("RemainderBackward0",
                    prim::select(signs_differ(rest, other), prim::binary(Prim::Add, rest, other, dtype), rest, dtype))
      .wrt(input, [](Grad g) { return g; })
      .wrt(other, [](Grad g, const Operand& a, const Operand& b) { return -g * div(a, b, "floor"); }, input, other);
}

Tensor fmod(const Operand& input, const Operand& other) {
  TREADLE_OP(input, other);
  return Derivative("FmodBackward0", truncating(Prim::Rem, input, other, result_type(input, other)))
      .wrt(input, [](Grad g) { return g; })
      .wrt(other, [](Grad g, const Operand& a, const Operand& b) { return -g * div(a, b, "trunc"); }, input, other);
}

Tensor pow(const Operand& input, const Operand& exponent) {
  TREADLE_OP(input, exponent);
  const DType dtype = result_type(input, exponent);
  if (input.is_tensor() && !exponent.is_tensor()) return pow_by_number(input.tensor(), exponent.scalar(), dtype);
  if (is_complex(dtype)) return complex_math::pow(input, exponent, dtype);
  const Tensor power = prim::binary(Prim::Pow, input, exponent, dtype);
  return Derivative(input.is_tensor() ? "PowBackward1" : "PowBackward2", input.is_tensor() ? power : prim::dense(power))
      .wrt(
          input, [](Grad g, const Tensor& x, const Tensor& n) { return where(n == 0, 0, g * n * pow(x, n - 1)); },
          input, exponent)
      .wrt(
          exponent,
          [](Grad g, const Operand& base, const Tensor& n, const Tensor& y) {
            const Tensor x = as_tensor(base, y.dtype());
            return where((x == 0) & (n >= 0), 0, g * y * log(x));
          },
          input, exponent, kResult);
}

Tensor lerp(const Tensor& input, const Tensor& end, const Operand& weight) {
  TREADLE_OP(input, end, weight);
  require_same_dtype(input, "input", end, "end");
  if (is_integral(input.dtype())) require_floating(input);
  if (weight.is_tensor() && weight.tensor().dim() > 0) require_same_dtype(input, "input", weight.tensor(), "weight");
  if (is_complex(weight.dtype()) && !is_complex(input.dtype())) fail("a complex weight does not fit {}", input.dtype());
  // Measured from the nearer end, so that both ends are exact.
  const Tensor a = widened(input);
  const Tensor b = widened(end);
  const Tensor w = as_tensor(weight, a.dtype());
  const Tensor near_start = abs(w) < 0.5;
  const Tensor span = b - a;
  Tensor blend = (where(near_start, a, b) + where(near_start, w, w - 1) * span).to(input.dtype());
  return named("LerpBackward0", in_order_of({input, end, weight}, std::move(blend)));
}

Tensor addcmul(const Tensor& input, const Tensor& tensor1, const Tensor& tensor2, const Scalar& value) {
  TREADLE_OP(input, tensor1, tensor2, value);
  const DType dtype = promote_three(input, tensor1, tensor2);
  return named("AddcmulBackward0",
               add_product(input, widened(tensor1.to(dtype)) * widened(tensor2.to(dtype)), value, dtype));
}

Tensor addcdiv(const Tensor& input, const Tensor& tensor1, const Tensor& tensor2, const Scalar& value) {
  TREADLE_OP(input, tensor1, tensor2, value);
  if (is_integral(tensor1.dtype()) && is_integral(tensor2.dtype()))
    fail("integer division is not supported; convert to a floating dtype");
  return named("AddcdivBackward0",
               add_product(input, widened(tensor1) / widened(tensor2), value, promote_three(input, tensor1, tensor2)));
}

Tensor floor(const Tensor& input) {
  TREADLE_OP(input);
  return to_whole("FloorBackward0", Prim::Floor, input);
}
Tensor ceil(const Tensor& input) {
  TREADLE_OP(input);
  return to_whole("CeilBackward0", Prim::Ceil, input);
}
Tensor trunc(const Tensor& input) {
  TREADLE_OP(input);
  return to_whole("TruncBackward0", Prim::Trunc, input);
}

Tensor round(const Tensor& input, int64_t decimals) {
  TREADLE_OP(input, decimals);
  if (decimals == 0) return to_whole("RoundBackward0", Prim::Round, input);
  require_floating(input);
  const double scale = std::pow(10.0, std::abs(static_cast<double>(decimals)));
  const Tensor x = widened(input);
  return (decimals > 0 ? round(x * scale) / scale : round(x / scale) * scale).to(input.dtype());
}

namespace {

// Older programs put the factor before the tensors that it scales.

template <auto Sum>
Tensor alpha_first(const Tensor& input, const Scalar& alpha, const Tensor& other) {
  return Sum(input, other, alpha);
}

template <auto Sum>
Tensor value_first(const Tensor& input, const Scalar& value, const Tensor& tensor1, const Tensor& tensor2) {
  return Sum(input, tensor1, tensor2, value);
}

constexpr const char* kOlderOrder = "The same, in an older order.";

const table::Rows kRows{
    table::op<neg>("neg|negative(input)", kPointwise, "-input"),
    table::op<abs>("abs|absolute(input)", kPointwise, "The absolute value."),
    table::op<sign>("(input)", kPointwise, "-1, 0 or 1."),
    table::op<reciprocal>("(input)", kPointwise, "1 / input"),
    table::op<square>("(input)", kPointwise, "input * input"),
    table::op<add>("(input, other, *, alpha=1)", kPointwise, "input + alpha * other"),
    table::op<sub>("sub|subtract(input, other, *, alpha=1)", kPointwise, "input - alpha * other"),
    table::op<mul>("mul|multiply(input, other)", kPointwise, "input * other"),
    table::op<div>("div|divide|true_divide(input, other, *, rounding_mode=None)", kPointwise,
                   "input / other, perhaps rounded."),
    table::op<floor_divide>("(input, other)", kPointwise, "input // other"),
    table::op<remainder>("(input, other)", kPointwise, "The remainder that has the sign of other."),
    table::op<fmod>("(input, other)", kPointwise, "The remainder that has the sign of input."),
    table::op<pow>("(input, exponent)", kPointwise, "input ** exponent"),
    table::op<lerp>("(input, end, weight)", kPointwise, "input + weight * (end - input)"),
    table::op<addcmul>("(input, tensor1, tensor2, *, value=1)", kPointwise, "input + value * tensor1 * tensor2"),
    table::op<addcdiv>("(input, tensor1, tensor2, *, value=1)", kPointwise, "input + value * tensor1 / tensor2"),
    table::op<alpha_first<add>>("add(input, alpha, other)", kPointwise, kOlderOrder),
    table::op<alpha_first<sub>>("sub(input, alpha, other)", kPointwise, kOlderOrder),
    table::op<value_first<addcmul>>("addcmul(input, value, tensor1, tensor2)", kPointwise, kOlderOrder),
    table::op<value_first<addcdiv>>("addcdiv(input, value, tensor1, tensor2)", kPointwise, kOlderOrder),
    table::op<floor>("(input)", kPointwise, "Rounds down."),
    table::op<ceil>("(input)", kPointwise, "Rounds up."),
    table::op<trunc>("trunc|fix(input)", kPointwise, "Rounds towards zero."),
    table::op<round>("(input, *, decimals=0)", kPointwise, "Rounds to the nearest; halves go to the even neighbour."),
};

}  // namespace
}  // namespace treadle
