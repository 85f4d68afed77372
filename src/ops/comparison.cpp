#include <limits>

#include "ops/pointwise_support.hpp"
#include "tensor/order.hpp"

namespace treadle {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Tensor compare(const char* name, Prim prim, const Operand& a, const Operand& b) {
  const OpCall call(name);
  const DType dtype = result_type(a, b);
  if (!is_complex(dtype) || prim == Prim::Lt || prim == Prim::Le) return prim::binary(prim, a, b, dtype);
  const NoGrad no_grad;
  const Parts x(a, dtype);
  const Parts y(b, dtype);
  return prim == Prim::Eq ? (x.real == y.real) & (x.imag == y.imag) : (x.real != y.real) | (x.imag != y.imag);
}

Tensor logical(const char* name, Prim prim, const Tensor& a, const Tensor& b) {
  const OpCall call(name);
  return prim::binary(prim, a, b, DType::Bool);
}

Tensor bitwise(const char* name, Prim prim, const Operand& a, const Operand& b) {
  const OpCall call(name);
  const DType dtype = result_type(a, b);
  if (!is_integral(dtype)) fail(ErrorKind::NotImplemented, "needs integers or bools, not {}", dtype);
  return prim::binary(prim, a, b, dtype);
}

Tensor constant_like(const Tensor& x, bool value) { return prim::fill(x.shape(), value, DType::Bool, x.device()); }

}  // namespace

Tensor eq(const Operand& input, const Operand& other) {
  if (is_tracing()) return traced("eq", {input, other});
  return compare("eq", Prim::Eq, input, other);
}
Tensor ne(const Operand& input, const Operand& other) {
  if (is_tracing()) return traced("ne", {input, other});
  return compare("ne", Prim::Ne, input, other);
}
Tensor lt(const Operand& input, const Operand& other) {
  if (is_tracing()) return traced("lt", {input, other});
  return compare("lt", Prim::Lt, input, other);
}
Tensor le(const Operand& input, const Operand& other) {
  if (is_tracing()) return traced("le", {input, other});
  return compare("le", Prim::Le, input, other);
}
Tensor gt(const Operand& input, const Operand& other) {
  if (is_tracing()) return traced("gt", {input, other});
  const OpCall call("gt");
  return in_order_of({input, other}, compare("gt", Prim::Lt, other, input));
}
Tensor ge(const Operand& input, const Operand& other) {
  if (is_tracing()) return traced("ge", {input, other});
  const OpCall call("ge");
  return in_order_of({input, other}, compare("ge", Prim::Le, other, input));
}

Tensor isnan(const Tensor& input) {
  if (is_tracing()) return traced("isnan", {input});
  return compare("isnan", Prim::Ne, input, input);
}

Tensor isinf(const Tensor& input) {
  if (is_tracing()) return traced("isinf", {input});
  const OpCall call("isinf");
  if (is_integral(input.dtype())) return constant_like(input, false);
  if (is_complex(input.dtype())) return isinf(real(input)) | isinf(imag(input));
  return prim::unary(Prim::Abs, input) == kInfinity;
}

Tensor isfinite(const Tensor& input) {
  if (is_tracing()) return traced("isfinite", {input});
  const OpCall call("isfinite");
  if (is_integral(input.dtype())) return constant_like(input, true);
  if (is_complex(input.dtype())) return isfinite(real(input)) & isfinite(imag(input));
  return prim::unary(Prim::Abs, input) < kInfinity;
}

Tensor isclose(const Tensor& input, const Tensor& other, double rtol, double atol, bool equal_nan) {
  if (is_tracing()) return traced("isclose", {input, other, rtol, atol, equal_nan});
  const OpCall call("isclose");
  require_same_dtype(input, "input", other, "other");
  if (rtol < 0 || atol < 0) fail("rtol {} and atol {} must not be negative", rtol, atol);
  const NoGrad no_grad;
  Tensor close = input == other;
  // Large integers that differ may round to one float, which no tolerance of 0 should accept.
  if (rtol > 0 || atol > 0) {
    const Tensor b = other.to(floating_dtype(other.dtype()));
    const Tensor error = abs(input.to(b.dtype()) - b);
    close = close | (isfinite(error) & (error <= atol + rtol * abs(b)));
  }
  return equal_nan ? close | (isnan(input) & isnan(other)) : close;
}

Tensor logical_not(const Tensor& input) {
  if (is_tracing()) return traced("logical_not", {input});
  const OpCall call("logical_not");
  return prim::unary(Prim::Not, prim::cast(input, DType::Bool));
}
Tensor logical_and(const Tensor& input, const Tensor& other) {
  if (is_tracing()) return traced("logical_and", {input, other});
  return logical("logical_and", Prim::And, input, other);
}
Tensor logical_or(const Tensor& input, const Tensor& other) {
  if (is_tracing()) return traced("logical_or", {input, other});
  return logical("logical_or", Prim::Or, input, other);
}
Tensor logical_xor(const Tensor& input, const Tensor& other) {
  if (is_tracing()) return traced("logical_xor", {input, other});
  return logical("logical_xor", Prim::Xor, input, other);
}

Tensor bitwise_not(const Tensor& input) {
  if (is_tracing()) return traced("bitwise_not", {input});
  const OpCall call("bitwise_not");
  if (!is_integral(input.dtype())) fail(ErrorKind::NotImplemented, "needs integers or bools, not {}", input.dtype());
  return prim::unary(Prim::Not, input);
}
Tensor bitwise_and(const Operand& input, const Operand& other) {
  if (is_tracing()) return traced("bitwise_and", {input, other});
  return bitwise("bitwise_and", Prim::And, input, other);
}
Tensor bitwise_or(const Operand& input, const Operand& other) {
  if (is_tracing()) return traced("bitwise_or", {input, other});
  return bitwise("bitwise_or", Prim::Or, input, other);
}
Tensor bitwise_xor(const Operand& input, const Operand& other) {
  if (is_tracing()) return traced("bitwise_xor", {input, other});
  return bitwise("bitwise_xor", Prim::Xor, input, other);
}

namespace {

const table::Rows kRows{
    table::op<eq>("eq(input, other)", kEverywhere, "input == other"),
    table::op<ne>("ne|not_equal(input, other)", kEverywhere, "input != other"),
    table::op<lt>("lt|less(input, other)", kEverywhere, "input < other"),
    table::op<le>("le|less_equal(input, other)", kEverywhere, "input <= other"),
    table::op<gt>("gt|greater(input, other)", kEverywhere, "input > other"),
    table::op<ge>("ge|greater_equal(input, other)", kEverywhere, "input >= other"),
    table::op<isnan>("isnan(input)", kFunction | kMethod, "Which elements are NaN."),
    table::op<isinf>("isinf(input)", kFunction | kMethod, "Which elements are infinite."),
    table::op<isfinite>("isfinite(input)", kFunction | kMethod, "Which elements are neither infinite nor NaN."),
    table::op<isclose>("isclose(input, other, rtol=1e-05, atol=1e-08, equal_nan=False)", kFunction | kMethod,
                       "|input - other| <= atol + rtol * |other|"),
    table::op<logical_not>("logical_not(input)", kEverywhere, "Which elements are zero."),
    table::op<logical_and>("logical_and(input, other)", kEverywhere, "Where both are not zero."),
    table::op<logical_or>("logical_or(input, other)", kEverywhere, "Where either is not zero."),
    table::op<logical_xor>("logical_xor(input, other)", kEverywhere, "Where exactly one is not zero."),
    table::op<bitwise_not>("bitwise_not(input)", kEverywhere, "~input"),
    table::op<bitwise_and>("bitwise_and(input, other)", kEverywhere, "input & other"),
    table::op<bitwise_or>("bitwise_or(input, other)", kEverywhere, "input | other"),
    table::op<bitwise_xor>("bitwise_xor(input, other)", kEverywhere, "input ^ other"),
};

}  // namespace
}  // namespace treadle
