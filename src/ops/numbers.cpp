// Sizes as values of a program, Python's arithmetic on them, and the guard that refuses what a trace cannot serve.

#include <cmath>
#include <vector>

#include "core/fail.hpp"
#include "door/table.hpp"

namespace treadle {
namespace {

Shape sizes(const Tensor& input) { return input.shape(); }
int64_t size_along(const Tensor& input, int64_t dim) { return input.size(dim); }
int64_t element_count(const Tensor& input) { return input.numel(); }
int64_t rank(const Tensor& input) { return input.dim(); }
Scalar only_element(const Tensor& input) { return input.item(); }

bool are_integers(const Scalar& a, const Scalar& b) {
  if (a.kind() == NumberKind::Complex || b.kind() == NumberKind::Complex)
    fail(ErrorKind::Type, "expected real numbers, but got {} and {}", a, b);
  return a.is_integral() && b.is_integral();
}

[[noreturn]] void overflow(const Scalar& a, const Scalar& b) {
  fail(ErrorKind::Value, "the result for {} and {} is out of the range of int64", a, b);
}

Scalar plus(const Scalar& a, const Scalar& b) {
  if (!are_integers(a, b)) return a.real() + b.real();
  int64_t sum = 0;
  if (__builtin_add_overflow(a.integer(), b.integer(), &sum)) overflow(a, b);
  return sum;
}

Scalar minus(const Scalar& a, const Scalar& b) {
  if (!are_integers(a, b)) return a.real() - b.real();
  int64_t difference = 0;
  if (__builtin_sub_overflow(a.integer(), b.integer(), &difference)) overflow(a, b);
  return difference;
}

Scalar times(const Scalar& a, const Scalar& b) {
  if (!are_integers(a, b)) return a.real() * b.real();
  int64_t product = 0;
  if (__builtin_mul_overflow(a.integer(), b.integer(), &product)) overflow(a, b);
  return product;
}

/// Whether the division is one of integers.
bool check_division(const Scalar& a, const Scalar& b) {
  if (b.equals(0)) fail("cannot divide {} by zero", a);
  return are_integers(a, b);
}

Scalar over(const Scalar& a, const Scalar& b) {
  check_division(a, b);
  return a.real() / b.real();
}

Scalar modulo(const Scalar& a, const Scalar& b) {
  const auto with_sign_of = [](auto rest, auto divisor) {
    return rest != 0 && (rest < 0) != (divisor < 0) ? rest + divisor : rest;
  };
  if (!check_division(a, b)) return with_sign_of(std::fmod(a.real(), b.real()), b.real());
  return b.equals(-1) ? 0 : with_sign_of(a.integer() % b.integer(), b.integer());
}

Scalar floor_quotient(const Scalar& a, const Scalar& b) {
  if (!check_division(a, b)) return std::round((a.real() - modulo(a, b).real()) / b.real());
  if (b.equals(-1)) return minus(0, a);
  const bool rounded_up = a.integer() % b.integer() != 0 && (a.integer() < 0) != (b.integer() < 0);
  return a.integer() / b.integer() - (rounded_up ? 1 : 0);
}

Scalar power(const Scalar& a, const Scalar& b) {
  if (!are_integers(a, b) || b.integer() < 0) {
    const double result = std::pow(a.real(), b.real());
    if (!std::isfinite(result)) fail(ErrorKind::Value, "{} to the power of {} is no finite real number", a, b);
    return result;
  }
  Scalar result = 1;
  Scalar square = a;
  for (int64_t exponent = b.integer(); exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result = times(result, square);
    if (exponent > 1) square = times(square, square);
  }
  return result;
}

int64_t rounded_down(const Scalar& a) {
  if (are_integers(a, 0)) return a.integer();
  if (!(std::abs(a.real()) < 0x1p63)) fail(ErrorKind::Value, "{} is out of the range of int64", a);
  return static_cast<int64_t>(std::floor(a.real()));
}

int64_t rounded_up(const Scalar& a) { return minus(0, rounded_down(minus(0, a))).integer(); }

bool holds(const Scalar& a, std::string_view relation, const Scalar& b) {
  const std::partial_ordering order = are_integers(a, b) ? a.integer() <=> b.integer() : a.real() <=> b.real();
  if (relation == "==") return std::is_eq(order);
  if (relation == "!=") return std::is_neq(order);
  if (relation == "<") return std::is_lt(order);
  if (relation == "<=") return std::is_lteq(order);
  if (relation == ">") return std::is_gt(order);
  if (relation == ">=") return std::is_gteq(order);
  fail(ErrorKind::Value, "'{}' is none of ==, !=, <, <=, > and >=", relation);
}

void guard(const Scalar& a, std::string_view relation, const Scalar& b, std::string_view subject) {
  if (holds(a, relation, b)) return;
  fail("{} is {}, but the trace holds only where it is {}{}{}", subject, a, relation == "==" ? "" : relation,
       relation == "==" ? "" : " ", b);
}

std::vector<std::byte> bytes_of(const Tensor& tensor) {
  std::vector<std::byte> bytes(tensor.numel() * itemsize(tensor.dtype()));
  tensor.read(bytes.data(), tensor.dtype());
  return bytes;
}

/// By their bits, since a function can tell -0.0 from 0.0, and a NaN must match itself.
void guard_elements(const Tensor& input, const Tensor& traced, std::string_view subject) {
  if (input.dtype() == traced.dtype() && input.shape() == traced.shape() && bytes_of(input) == bytes_of(traced)) return;
  fail("{} has other elements than it had in the trace, which holds only for those", subject);
}

const table::Rows kRows{
    table::op<size_along>("size(input, dim)", kMethod, "The size of one dimension."),
    table::op<sizes>("size(input)", kMethod, "The shape."),
    table::op<element_count>("numel(input)", 0, "The number of elements."),
    table::op<rank>("dim(input)", 0, "The number of dimensions."),
    table::op<only_element>("item(input)", 0, "The value of a tensor of one element."),
    table::op<plus>("number_add(a, b)", 0, "a + b."),
    table::op<minus>("number_sub(a, b)", 0, "a - b."),
    table::op<times>("number_mul(a, b)", 0, "a * b."),
    table::op<over>("number_div(a, b)", 0, "a / b, as a float."),
    table::op<floor_quotient>("number_floor_divide(a, b)", 0, "a / b, rounded down."),
    table::op<modulo>("number_remainder(a, b)", 0, "The remainder of a / b, with the sign of b."),
    table::op<power>("number_pow(a, b)", 0, "a to the power of b."),
    table::op<rounded_down>("number_floor(a)", 0, "The greatest integer that is not above a."),
    table::op<rounded_up>("number_ceil(a)", 0, "The least integer that is not below a."),
    table::op<holds>("number_compare(a, relation, b)", 0, "Whether a is ==, !=, <, <=, > or >= b."),
    table::op<guard>("(a, relation, b, subject)", 0, "Fails unless the relation holds; subject says what a is."),
    table::op<guard_elements>("(input, traced, subject)", 0,
                              "Fails unless both have the same elements; subject says what input is."),
};

}  // namespace
}  // namespace treadle
