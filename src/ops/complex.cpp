#include <cmath>
#include <numbers>

#include "ops/pointwise_support.hpp"
#include "tensor/views.hpp"
#include "treadle/ops/special.hpp"

namespace treadle {
namespace {

Tensor swapped(const Tensor& z) { return complex(imag(z), real(z)); }

/// A power of 4 that brings the larger part of x + iy away from the ends of the range. It is 1 for most numbers.
Tensor safe_scale(const Tensor& x, const Tensor& y) {
  const bool is_double = x.dtype() == DType::Float64;
  const Tensor peak = maximum(abs(x), abs(y));
  const Tensor raised = prim::select(peak < (is_double ? 0x1p-960 : 0x1p-100), 0x1p60, 1, x.dtype());
  return prim::select(peak > (is_double ? 0x1p1020 : 0x1p124), 0.25, raised, x.dtype());
}

/// log |x + iy|
Tensor log_magnitude(const Tensor& x, const Tensor& y) {
  const Tensor scale = safe_scale(x, y);
  return log(hypot(x * scale, y * scale)) - log(scale);
}

Tensor square_root(const Parts& z) {
  const Tensor scale = safe_scale(z.real, z.imag);
  const Tensor x = z.real * scale;
  const Tensor larger = sqrt((hypot(x, z.imag * scale) + abs(x)) / 2) / sqrt(scale);
  const Tensor smaller = where((larger == 0) | isinf(z.imag), larger, abs(z.imag) / (2 * larger));
  const Tensor right_half = z.real >= 0;
  const Tensor height = where(right_half, smaller, larger);
  // The sign of a zero says which side of the cut the number is on.
  return complex(where(right_half, larger, smaller), where(has_minus_sign(z.imag), -height, height));
}

Tensor hyperbolic_tangent(const Parts& z) {
  const Tensor h = tanh(z.real);
  const Tensor t = tan(z.imag);
  return complex(h, t) / complex(ones_like(h), h * t);
}

/// grow(x) * factor, for `exp`, `cosh` or `sinh`. It is finite if it fits, even where `grow` alone overflows, and a
/// zero `factor` stays zero.
Tensor scaled(Tensor (&grow)(const Tensor&), const Tensor& x, const Tensor& factor) {
  const double limit = x.dtype() == DType::Float64 ? 700 : 80;
  const Tensor excess = prim::select((&grow == &exp ? x : abs(x)) > limit, limit * 0.75, 0, x.dtype());
  return where(factor == 0, factor, grow(x - copysign(excess, x)) * factor * exp(excess));
}

/// log |1 + z|, accurate near 0.
Tensor log_distance(const Tensor& x, const Tensor& y) {
  return where(hypot(x, y) < 0.5, log1p(x * (2 + x) + y * y) / 2, log_magnitude(1 + x, y));
}

/// Kahan's formulas, which cancel nothing and keep to the side of the cut that the sign of a zero gives.
Tensor inverse_sine_or_cosine(Prim prim, const Parts& z, DType dtype) {
  const Parts a(sqrt(complex(1 - z.real, -z.imag)), dtype);
  const Parts b(sqrt(complex(1 + z.real, z.imag)), dtype);
  // Each product is at most the size of z, which may itself overflow. There, asinh is a logarithm.
  const Tensor shrink = clamp(safe_scale(z.real, z.imag), {}, 1);
  const Tensor lift = a.real * shrink * b.imag - a.imag * shrink * b.real;
  const Tensor height = asinh(lift) + copysign(log(shrink), lift);
  if (prim == Prim::Acos) return complex(2 * atan2(a.real, b.real), -height);
  return complex(atan2(z.real * shrink, a.real * shrink * b.real - a.imag * shrink * b.imag), height);
}

Tensor inverse_tangent(const Tensor& x, const Tensor& y) {
  // Beside a pole, the square of the distance to it would vanish.
  const Tensor gap = hypot(x, 1 - abs(y));
  const Tensor height =
      where(gap < 0x1p-60, log(4 * abs(y)) - 2 * log(gap), log1p(4 * abs(y) / (x * x + square(1 - abs(y))))) / 4;
  const Tensor near = complex(atan2(2 * x, (1 - y) * (1 + y) - x * x) / 2, copysign(height, y));
  // Where the squares could overflow, only the first term of the series in 1 / z is left.
  const Tensor size = hypot(x, y);
  const Tensor far = complex(copysign(full_like(x, std::numbers::pi / 2), x), where(isinf(size), 0, y / size / size));
  return where(size > 0x1p60, far, near);
}

}  // namespace

Parts::Parts(const Operand& z, DType dtype) {
  const Tensor whole = as_tensor(z, dtype);
  real = treadle::real(whole);
  imag = treadle::imag(whole);
}

Tensor complex_math::mul(const Parts& a, const Parts& b) {
  return complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real);
}

Tensor complex_math::div(const Parts& a, const Parts& b) {
  // Scaled by the larger part, so that the square of the divisor neither overflows nor vanishes.
  const Tensor largest = maximum(abs(b.real), abs(b.imag)).detach();
  const Tensor is_zero = largest == 0;
  const auto share = [&](const Tensor& part) { return where(isinf(part), sign(part), part / largest); };
  const Tensor c = where(is_zero, 1, share(b.real));
  const Tensor d = where(is_zero, 0, share(b.imag));
  const Tensor divisor = (c * c + d * d) * largest;
  return complex((a.real * c + a.imag * d) / divisor, (a.imag * c - a.real * d) / divisor);
}

Tensor complex_math::pow(const Operand& base, const Operand& exponent, DType dtype) {
  const Tensor z = as_tensor(base, dtype);
  const Tensor w = as_tensor(exponent, dtype);
  const Tensor is_zero = z == 0;
  const Tensor pole = as_tensor(Scalar::complex(INFINITY, NAN), dtype);
  const Tensor of_zero = where(w == 0, 1, where(real(w) > 0, 0, pole));
  return where(is_zero, of_zero, exp(w * log(where(is_zero, 1, z))));
}

Tensor complex_math::function(Prim prim, const Tensor& z) {
  const Parts parts(z, z.dtype());
  const auto& [x, y] = parts;
  switch (prim) {
    case Prim::Sqrt: return square_root(parts);
    case Prim::Exp: return complex(scaled(exp, x, cos(y)), scaled(exp, x, sin(y)));
    case Prim::Exp2: return exp(z * std::numbers::ln2);
    case Prim::Expm1:
      return complex(where(x > 80, scaled(exp, x, cos(y)), expm1(x) * cos(y)) - 2 * square(sin(y / 2)),
                     scaled(exp, x, sin(y)));
    case Prim::Log: return complex(log_magnitude(x, y), atan2(y, x));
    case Prim::Log2: return on_parts(log(z), [](const Tensor& part) { return part / std::numbers::ln2; });
    case Prim::Log10: return on_parts(log(z), [](const Tensor& part) { return part / std::numbers::ln10; });
    case Prim::Log1p: return complex(log_distance(x, y), atan2(y, 1 + x));
    case Prim::Sin: return complex(scaled(cosh, y, sin(x)), scaled(sinh, y, cos(x)));
    case Prim::Cos: return complex(scaled(cosh, y, cos(x)), scaled(sinh, y, -sin(x)));
    case Prim::Tan: return swapped(tanh(swapped(z)));
    case Prim::Sinh: return complex(scaled(sinh, x, cos(y)), scaled(cosh, x, sin(y)));
    case Prim::Cosh: return complex(scaled(cosh, x, cos(y)), scaled(sinh, x, sin(y)));
    case Prim::Tanh: return hyperbolic_tangent(parts);
    case Prim::Asin:
    case Prim::Acos: return inverse_sine_or_cosine(prim, parts, z.dtype());
    case Prim::Atan: return inverse_tangent(x, y);
    default: fail(ErrorKind::NotImplemented, "{} is not supported", z.dtype());
  }
}

Tensor complex(const Tensor& real, const Tensor& imag) {
  TREADLE_OP(real, imag);
  if (!is_floating(real.dtype()) || is_half(real.dtype()))
    fail("the parts must be float32 or float64, not {}", real.dtype());
  require_same_dtype(real, "real", imag, "imag");
  return Derivative("ComplexBackward0", prim::binary(Prim::Complex, real, imag, real.dtype()))
      .wrt(real, [](Grad g) { return treadle::real(g); })
      .wrt(imag, [](Grad g) { return treadle::imag(g); });
}

Tensor real(const Tensor& input) {
  if (door::is_watched()) return door::call("real", {input});
  if (!is_complex(input.dtype())) return input;
  const OpCall call("real");
  return Derivative("SelectBackward0", prim::unary(Prim::Real, input)).wrt(input, [](Grad g) { return g; });
}

Tensor imag(const Tensor& input) {
  TREADLE_OP(input);
  if (!is_complex(input.dtype())) fail("a {} tensor has no imaginary part", input.dtype());
  return Derivative("SelectBackward0", prim::unary(Prim::Imag, input)).wrt(input, [](Grad g) {
    return complex(zeros_like(g), g);
  });
}

Tensor conj(const Tensor& input) {
  if (door::is_watched()) return door::call("conj", {input});
  if (!is_complex(input.dtype())) return input;
  const OpCall call("conj");
  return named("ConjBackward0", complex(real(input), -imag(input)));
}

Tensor angle(const Tensor& input) {
  TREADLE_OP(input);
  if (is_complex(input.dtype())) return named("AngleBackward0", atan2(imag(input), real(input)));
  const Tensor x = input.to(floating_dtype(input.dtype()));
  const Tensor angles = prim::select(x < 0, std::numbers::pi, prim::select(isnan(x), x, 0, x.dtype()), x.dtype());
  return Derivative("AngleBackward0", angles).wrt(x, [](Grad g) { return zeros_like(g); });
}

namespace {

Tensor polar(const Tensor& abs, const Tensor& angle) {
  require_floating(abs, "abs");
  require_same_dtype(abs, "abs", angle, "angle");
  return complex(abs * cos(angle), abs * sin(angle));
}

// The rows are views. Complex arithmetic takes copies, which a later write to their tensor leaves alone.

Tensor conjugate_view(const Tensor& input) { return is_complex(input.dtype()) ? negated_view(input) : input; }

Tensor real_view(const Tensor& input) {
  if (!is_complex(input.dtype())) return input;
  return select(view_as_real(impl(input).is_negated ? negated_view(input) : input), -1, 0);
}

Tensor imag_view(const Tensor& input) {
  if (!is_complex(input.dtype())) return imag(input);
  return impl(input).is_negated ? negated_view(imag_view(negated_view(input))) : select(view_as_real(input), -1, 1);
}

template <bool kIsComplex>
Tensor resolved(const Tensor& input) {
  return impl(input).is_negated && is_complex(input.dtype()) == kIsComplex ? clone(input) : input;
}

const table::Rows kRows{
    table::op<complex>("(real, imag)", kFunction | kKeepsOrder, "A complex tensor from its parts."),
    table::op<polar>("(abs, angle)", kFunction | kKeepsOrder, "Complex numbers from their sizes and angles."),
    table::op<real_view>("real(input)", kFunction, "A view of the real parts."),
    table::op<imag_view>("imag(input)", kFunction, "A view of the imaginary parts."),
    table::op<conjugate_view>("conj(input)", kBoth | kKeepsOrder, "A view with the complex conjugates."),
    table::op<resolved<true>>("resolve_conj(input)", kMethod | kKeepsOrder,
                              "The tensor, or a copy if it is a view from conj."),
    table::op<resolved<false>>("resolve_neg(input)", kMethod | kKeepsOrder,
                               "The tensor, or a copy if it is the imag of such a view."),
    table::op<angle>("(input)", kBoth | kKeepsOrder, "The angle of each number from the positive real axis."),
};

}  // namespace
}  // namespace treadle
