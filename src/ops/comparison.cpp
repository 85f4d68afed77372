#include <limits>

#include "ops/pointwise_support.hpp"
#include "tensor/order.hpp"

namespace treadle {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Tensor compare(Prim prim, const Operand& a, const Operand& b) {
  const DType dtype = result_type(a, b);
  if (!is_complex(dtype) || prim == Prim::Lt || prim == Prim::Le) return prim::binary(prim, a, b, dtype);
  const NoGrad no_grad;
  const Parts x(a, dtype);
  const Parts y(b, dtype);
  return prim == Prim::Eq ? (x.real == y.real) & (x.imag == y.imag) : (x.real != y.real) | (x.imag != y.imag);
}

Tensor logical(Prim prim, const Tensor& a, const Tensor& b) { return prim::binary(prim, a, b, DType::Bool); }

Tensor bitwise(Prim prim, const Operand& a, const Operand& b) {
  const DType dtype = result_type(a, b);
  if (!is_integral(dtype)) fail(ErrorKind::NotImplemented, "needs integers or bools, not {}", dtype);
  return prim::binary(prim, a, b, dtype);
}

Tensor constant_like(const Tensor& x, bool value) { return prim::fill(x.shape(), value, DType::Bool, x.device()); }

}  // namespace

Tensor eq(const Operand& input, const Operand& other) {
  TREADLE_OP(input, other);
  return compare(Prim::Eq, input, other);
}
Tensor ne(const Operand& input, const Operand& other) {
  TREADLE_OP(input, other);
  return compare(Prim::Ne, input, other);
}
Tensor lt(const Operand& input, const Operand& other) {
  TREADLE_OP(input, other);
  return compare(Prim::Lt, input, other);
}
Tensor le(const Operand& input, const Operand& other) {
  TREADLE_OP(input, other);
  return compare(Prim::Le, input, other);
}
Tensor gt(const Operand& input, const Operand& other) {
  TREADLE_OP(input, other);
  return in_order_of({input, other}, compare(Prim::Lt, other, input));
}
Tensor ge(const Operand& input, const Operand& other) {
  TREADLE_OP(input, other);
  return in_order_of({input, other}, compare(Prim::Le, other, input));
}

Tensor isnan(const Tensor& input) {
  TREADLE_OP(input);
  return compare(Prim::Ne, input, input);
}

Tensor isinf(const Tensor& input) {
  TREADLE_OP(input);
  if (is_integral(input.dtype())) return constant_like(input, false);
  if (is_complex(input.dtype())) return isinf(real(input)) | isinf(imag(input));
  return prim::unary(Prim::Abs, input) == kInfinity;
}

Tensor isfinite(const Tensor& input) {
  TREADLE_OP(input);
  if (is_integral(input.dtype())) return constant_like(input, true);
  if (is_complex(input.dtype())) return isfinite(real(input)) & isfinite(imag(input));
  return prim::unary(Prim::Abs, input) < kInfinity;
}

Tensor isclose(const Tensor& input, const Tensor& other, double rtol, double atol, bool equal_nan) {
  TREADLE_OP(input, other, rtol, atol, equal_nan);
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
  TREADLE_OP(input);
  return prim::unary(Prim::Not, prim::cast(input, DType::Bool));
}
Tensor logical_and(const Tensor& input, const Tensor& other) {
  TREADLE_OP(input, other);
  return logical(Prim::And, input, other);
}
Tensor logical_or(const Tensor& input, const Tensor& other) {
  TREADLE_OP(input, other);
  return logical(Prim::Or, input, other);
}
Tensor logical_xor(const Tensor& input, const Tensor& other) {
  TREADLE_OP(input, other);
  return logical(Prim::Xor, input, other);
}

Tensor bitwise_not(const Tensor& input) {
  TREADLE_OP(input);
  if (!is_integral(input.dtype())) fail(ErrorKind::NotImplemented, "needs integers or bools, not {}", input.dtype());
  return prim::unary(Prim::Not, input);
}
Tensor bitwise_and(const Operand& input, const Operand& other) {
  TREADLE_OP(input, other);
  return bitwise(Prim::And, input, other);
}
Tensor bitwise_or(const Operand& input, const Operand& other) {
  TREADLE_OP(input, other);
  return bitwise(Prim::Or, input, other);
}
Tensor bitwise_xor(const Operand& input, const Operand& other) {
  TREADLE_OP(input, other);
  return bitwise(Prim::Xor, input, other);
}

namespace {

const table::Rows kRows{
    table::op<eq>("(input, other)", kPointwise, "input == other"),
    table::op<ne>("ne|not_equal(input, other)", kPointwise, "input != other"),
    table::op<lt>("lt|less(input, other)", kPointwise, "input < other"),
    table::op<le>("le|less_equal(input, other)", kPointwise, "input <= other"),
    table::op<gt>("gt|greater(input, other)", kPointwise, "input > other"),
    table::op<ge>("ge|greater_equal(input, other)", kPointwise, "input >= other"),
    table::op<isnan>("(input)", kBoth | kKeepsOrder, "Which elements are NaN."),
    table::op<isinf>("(input)", kBoth | kKeepsOrder, "Which elements are infinite."),
    table::op<isfinite>("(input)", kBoth | kKeepsOrder, "Which elements are neither infinite nor NaN."),
    table::op<isclose>("(input, other, rtol=1e-05, atol=1e-08, equal_nan=False)", kBoth | kKeepsOrder,
                       "|input - other| <= atol + rtol * |other|"),
    table::op<logical_not>("(input)", kPointwise, "Which elements are zero."),
    table::op<logical_and>("(input, other)", kPointwise, "Where both are not zero."),
    table::op<logical_or>("(input, other)", kPointwise, "Where either is not zero."),
    table::op<logical_xor>("(input, other)", kPointwise, "Where exactly one is not zero."),
    table::op<bitwise_not>("(input)", kPointwise, "~input"),
    table::op<bitwise_and>("(input, other)", kPointwise, "input & other"),
    table::op<bitwise_or>("(input, other)", kPointwise, "input | other"),
    table::op<bitwise_xor>("(input, other)", kPointwise, "input ^ other"),
};

}  // namespace
}  // namespace treadle
