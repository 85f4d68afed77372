// Elementwise ops on the signs, the bits and the divisors of numbers, and a few other rare ones.

#include <cmath>
#include <numbers>

#include "ops/special/approximation.hpp"
#include "treadle/ops/special.hpp"

namespace treadle {
namespace {

using enum DType;

Tensor positive(const Tensor& input) {
  if (input.dtype() == Bool) fail("a bool tensor has no sign");
  return input;
}

Tensor rsub(const Tensor& input, const Operand& other, const Scalar& alpha) { return sub(other, input, alpha); }

Tensor sgn(const Tensor& input) {
  if (!is_complex(input.dtype())) return sign(input);
  const Tensor is_zero = input == 0;
  const Tensor size = abs(where(is_zero, 1, input));
  return where(is_zero, 0, on_parts(input, [&](const Tensor& part) { return part / size; }));
}

Tensor conj_physical(const Tensor& input) { return is_complex(input.dtype()) ? clone(conj(input)) : input; }

void require_real(DType dtype) {
  if (is_complex(dtype)) fail("{} numbers have no order", dtype);
}

Tensor isreal(const Tensor& input) {
  return is_complex(input.dtype()) ? imag(input) == 0 : ones_like(input, {.dtype = Bool});
}

template <int kSign>
Tensor is_infinity(const Tensor& input) {
  require_real(input.dtype());
  return is_floating(input.dtype()) ? input == kSign * kInfinity : zeros_like(input, {.dtype = Bool});
}

/// A float's bits, as a signed integer.
Tensor bits_of(const Tensor& x) {
  const std::size_t size = itemsize(x.dtype());
  return view_dtype(clone(x.detach()), size == 8 ? Int64 : (size == 4 ? Int32 : (size == 2 ? Int16 : Int8)));
}

Tensor signbit(const Tensor& input) {
  require_real(input.dtype());
  return (is_floating(input.dtype()) ? bits_of(input) : input) < 0;
}

Tensor nextafter(const Tensor& input, const Tensor& other) {
  const DType dtype = result_type(input, other);
  if (!is_floating(dtype)) fail(ErrorKind::NotImplemented, "needs a floating dtype, not {}", dtype);
  const Tensor x = input.detach().to(dtype);
  const Tensor goal = other.detach().to(dtype);
  // Floats of one sign have the order of their bits.
  const Tensor size = bits_of(abs(x));
  const Tensor grows = (x == 0) | ((x < goal) == (x > 0));
  const Tensor next = copysign(view_dtype(where(grows, size + 1, size - 1), dtype), where(x == 0, goal, x));
  return Derivative("NextafterBackward0", where(isnan(x) | isnan(goal), NAN, where(x == goal, goal, next)))
      .wrt(
          input, [](Grad g, const Tensor& x, const Tensor& goal) { return where(x == goal, 0, g); }, input, other)
      .wrt(other, [](Grad g) { return zeros_like(g); });
}

std::array<Tensor, 2> frexp(const Tensor& input) {
  TREADLE_OP(input);
  if (!is_floating(input.dtype())) fail("needs a floating dtype, not {}", input.dtype());
  constexpr int64_t kExponentUnit = int64_t{1} << 52;
  constexpr int64_t kExponentOfHalf = 1022;
  const Tensor x = input.detach().to(Float64);
  const Tensor is_subnormal = abs(x) < 0x1p-1022;
  const Tensor bits = bits_of(abs(where(is_subnormal, x * 0x1p64, x)));
  const Tensor shift = where(isfinite(x) & (x != 0), div(bits, kExponentUnit, "trunc") - kExponentOfHalf, 0);
  const Tensor mantissa = copysign(view_dtype(bits - shift * kExponentUnit, Float64), x).to(input.dtype());
  const Tensor exponent = where(is_subnormal & (x != 0), shift - 64, shift).to(Int32);
  const auto rule = [](Grad g, const Tensor& exponent) { return g / exp2(exponent.to(Float64)); };
  return {Derivative("FrexpBackward0", mantissa).wrt(input, rule, exponent), exponent};
}

Tensor ldexp(const Tensor& input, const Tensor& other) {
  const DType dtype = floating_dtype(result_type(input, other));
  if (!is_integral(other.dtype())) return (widened(input) * pow(2.0, widened(other))).to(dtype);
  // In steps, since the power alone may be out of range where the result is not.
  const Tensor exponent = clamp(other.to(Float64), -2200, 2200);
  const Tensor third = trunc(exponent / 3);
  const Tensor x = input.to(promote_types(dtype, Float64));
  return (x * exp2(third) * exp2(third) * exp2(exponent - 2 * third)).to(dtype);
}

Tensor heaviside(const Tensor& input, const Tensor& values) {
  require_real(input.dtype());
  require_same_dtype(input, "input", values, "values");
  return where(input == 0, values.detach(), (input > 0).to(input.dtype()));
}

template <Tensor (*kWins)(const Operand&, const Operand&)>
Tensor extreme_number(const Tensor& input, const Tensor& other) {
  require_real(result_type(input, other));
  return where(kWins(input, other) | isnan(other), input, other);
}

Tensor float_power(const Operand& input, const Operand& exponent) {
  TREADLE_OP(input, exponent);
  const DType dtype = is_complex(result_type(input, exponent)) ? Complex128 : Float64;
  if (!exponent.is_tensor()) return pow(as_tensor(input, dtype), exponent);
  return pow(as_tensor(input, dtype), as_tensor(exponent, dtype));
}

Tensor logaddexp2(const Tensor& input, const Tensor& other) {
  TREADLE_OP(input, other);
  const DType dtype = real_result(result_type(input, other));
  const Tensor a = widened(input.detach().to(dtype));
  const Tensor b = widened(other.detach().to(dtype));
  const Tensor total = maximum(a, b) + log1p(exp2(where(a == b, 0, -abs(a - b)))) * std::numbers::log2e;
  const auto share = [](Grad g, const Tensor& mine, const Tensor& rest) {
    return g * sigmoid((mine - rest) * std::numbers::ln2);
  };
  return Derivative("Logaddexp2Backward0", total.to(dtype))
      .wrt(input, share, input, other)
      .wrt(other, share, other, input);
}

Tensor sinc(const Tensor& input) {
  const DType dtype = floating_dtype(input.dtype());
  const Tensor angle = widened(input.to(dtype)) * std::numbers::pi;
  // Near 0 the quotient's derivatives would cancel, so the series stands in.
  const Tensor is_small = abs(angle.detach()) < 0.1;
  const Tensor squared = square(where(is_small, angle, 0));
  Tensor series = 1 - squared / 110;
  for (const int divisor : {72, 42, 20, 6}) series = 1 - squared * series * (1.0 / divisor);
  const Tensor large = where(is_small, 1, angle);
  return named("SincBackward0", where(is_small, series, sin(large) / large).to(dtype));
}

/// Euclid's algorithm. It stops early only if it can read that it is done.
Tensor gcd(const Tensor& input, const Tensor& other) {
  TREADLE_OP(input, other);
  const DType dtype = result_type(input, other);
  if (kind_of(dtype) != NumberKind::Integer) fail(ErrorKind::NotImplemented, "needs integers, not {}", dtype);
  Tensor a = input.to(dtype);
  Tensor b = other.to(dtype);
  // Fibonacci's numbers take the longest: under 12 steps for each byte.
  for (std::size_t step = 1; step <= 12 * itemsize(dtype); ++step) {
    const Tensor is_done = b == 0;
    const Tensor rest = fmod(a, where(is_done, 1, b));
    a = where(is_done, a, std::exchange(b, rest));
    if (step % 4 == 0 && prim::is_readable(b) && all(is_done).item<bool>()) break;
  }
  return abs(a);
}

Tensor lcm(const Tensor& input, const Tensor& other) {
  const Tensor divisor = gcd(input, other);
  return abs(div(input, where(divisor == 0, 1, divisor), "trunc") * other);
}

/// Rounds to the nearest of the levels. The gradient passes wherever that is not clamped.
Tensor fake_quantize(const Tensor& input, const Tensor& scale, const Tensor& zero_point, int64_t low, int64_t high) {
  require_floating(input);
  if (low > high) fail("`quant_min` is {}, which is above `quant_max`, {}", low, high);
  const Tensor step = scale.detach().to(Float32);
  const Tensor level = round(widened(input.detach()) * reciprocal(step)) + zero_point.detach();
  const Tensor result = ((clamp(level, low, high) - zero_point.detach()) * step).to(input.dtype());
  return Derivative("FakeQuantizeBackward0", result)
      .wrt(input, [](Grad g, const Tensor& is_kept) { return where(is_kept, g, 0); }, (level >= low) & (level <= high));
}

Tensor fake_quantize_per_tensor_affine(const Tensor& input, const Operand& scale, const Operand& zero_point,
                                       int64_t quant_min, int64_t quant_max) {
  TREADLE_OP(input, scale, zero_point, quant_min, quant_max);
  const auto single = [](const Operand& x) { return reshape(as_tensor(x, Float32), {}); };
  return fake_quantize(input, single(scale), single(zero_point), quant_min, quant_max);
}

Tensor fake_quantize_per_channel_affine(const Tensor& input, const Tensor& scale, const Tensor& zero_point,
                                        int64_t axis, int64_t quant_min, int64_t quant_max) {
  TREADLE_OP(input, scale, zero_point, axis, quant_min, quant_max);
  Shape shape{input.size(axis)};
  if (scale.shape() != shape || zero_point.shape() != shape)
    fail("`scale` and `zero_point` must have the shape {}, not {} and {}", shape, scale.shape(), zero_point.shape());
  shape.resize(input.dim() - wrap_dim(axis, input.dim()), 1);
  return fake_quantize(input, reshape(scale, shape), reshape(zero_point, shape), quant_min, quant_max);
}

constexpr unsigned kElementwise = kBoth | kKeepsOrder;

const table::Rows kRows{
    table::op<positive>("(input)", kBoth, "The tensor itself."),
    table::op<rsub>("(input, other, *, alpha=1)", kFunction | kKeepsOrder, "other - alpha * input"),
    table::op<sgn>("(input)", kPointwise, "input / abs(input), or 0: the sign, for complex numbers too."),
    table::op<conj_physical>("(input)", kPointwise, "The complex conjugates, in memory of their own."),
    table::op<isreal>("(input)", kElementwise, "Which elements have no imaginary part."),
    table::op<is_infinity<1>>("isposinf(input)", kElementwise, "Which elements are +inf."),
    table::op<is_infinity<-1>>("isneginf(input)", kElementwise, "Which elements are -inf."),
    table::op<signbit>("(input)", kElementwise, "Which elements have a minus sign, as -0.0 has."),
    table::op<nextafter>("(input, other)", kPointwise, "The neighbour of each float in the direction of other."),
    table::op<frexp>("(input) -> (mantissa, exponent)", kElementwise,
                     "Sizes from 0.5 to under 1, and integers, with input = mantissa * 2 ** exponent."),
    table::op<ldexp>("(input, other)", kPointwise, "input * 2 ** other"),
    table::op<heaviside>("(input, values)", kPointwise, "0 below 0, values at 0, and 1 above."),
    table::op<extreme_number<ge>>("fmax(input, other)", kElementwise, "The larger of the two, where NaN loses."),
    table::op<extreme_number<le>>("fmin(input, other)", kElementwise, "The smaller of the two, where NaN loses."),
    table::op<float_power>("(input, exponent)", kPointwise, "input ** exponent, in double precision."),
    table::op<logaddexp2>("(input, other)", kElementwise, "log2(2 ** input + 2 ** other), without overflow."),
    table::op<sinc>("(input)", kPointwise, "sin(pi * input) / (pi * input), which is 1 at 0."),
    table::op<gcd>("(input, other)", kPointwise, "The greatest common divisor."),
    table::op<lcm>("(input, other)", kPointwise, "The least common multiple."),
    table::op<fake_quantize_per_tensor_affine>("(input, scale, zero_point, quant_min, quant_max)",
                                               kFunction | kKeepsOrder,
                                               "Quantised and restored, with a gradient that ignores the rounding."),
    table::op<fake_quantize_per_channel_affine>("(input, scale, zero_point, axis, quant_min, quant_max)",
                                                kFunction | kKeepsOrder,
                                                "The same, with a scale and a zero point for each index of axis."),
};

}  // namespace
}  // namespace treadle
