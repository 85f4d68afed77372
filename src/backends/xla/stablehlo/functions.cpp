#include "backends/xla/stablehlo/functions.hpp"

#include <cmath>
#include <numbers>
#include <utility>

namespace treadle::xla::hlo {
namespace {

Array is_below(const Array& x, double bound) { return compare(x, "LT", like(x, bound)); }

/// exp(size) / 2, which is finite for a little longer than exp(size).
Array half_exponential(const Array& size) {
  constexpr double kShift = 32;  // subtracting it from a larger number is exact
  const Array is_small = is_below(size, kShift);
  return map("exponential", {select(is_small, size, size - like(size, kShift))}) *
         select(is_small, like(size, 0.5), like(size, std::exp(kShift) / 2));
}

/// The polynomial with `terms` coefficients that meets `function` at Chebyshev's points of [low, high], at `x`.
Array interpolated(long double (*function)(long double), double low, double high, int terms, const Array& x) {
  const auto coefficient = [&](int degree) {
    long double sum = 0;
    for (int point = 0; point < terms; ++point) {
      const long double angle = std::numbers::pi_v<long double> * (point + 0.5L) / terms;
      sum += function(low + (high - low) * (std::cos(angle) + 1) / 2) * std::cos(degree * angle);
    }
    return like(x, static_cast<double>(sum / terms * (degree == 0 ? 1 : 2)));
  };
  // Clenshaw's recurrence.
  const Array t = (x - like(x, (low + high) / 2)) * like(x, 2 / (high - low));
  const Array twice = t + t;
  Array next = coefficient(terms - 1);
  Array after = like(x, 0);
  for (int degree = terms - 2; degree > 0; --degree)
    after = std::exchange(next, twice * next - after + coefficient(degree));
  return t * next - after + coefficient(0);
}

}  // namespace

Array logarithm(const Array& x, double base, double log_of_e) {
  const Array estimate = map("log", {x}) * like(x, log_of_e);
  const Array whole = map("round_nearest_even", {estimate});
  return select(compare(map("power", {like(x, base), whole}), "EQ", x), whole, estimate);
}

Array hypotenuse(const Array& a, const Array& b) {
  const Array length = op("abs", {op("complex", {a, b}, {complex_dtype(a.dtype), a.shape})}, a.type());
  const Array infinity = broadcast(highest(*a.builder, a.dtype), a.shape);
  const auto is_infinite = [&](const Array& x) { return compare(map("abs", {x}), "EQ", infinity); };
  return select(is_infinite(a) | is_infinite(b), infinity, length);
}

Array other_leg(const Array& x) { return map("sqrt", {(like(x, 1) - x) * (like(x, 1) + x)}); }

Array hyperbolic_sine(const Array& x) {
  const Array size = map("abs", {x});
  const Array growth = map("exponential_minus_one", {x});
  const Array near_zero = (growth + growth / (growth + like(x, 1))) * like(x, 0.5);
  const Array half = half_exponential(size);
  return select(is_below(size, 1), near_zero, map("sign", {x}) * (half - like(x, 0.25) / half));
}

Array hyperbolic_cosine(const Array& x) {
  const Array half = half_exponential(map("abs", {x}));
  return half + like(x, 0.25) / half;
}

Array error_function(const Array& x) {
  const bool is_double = x.dtype == DType::Float64;
  // From here on, the result rounds to 1.
  const double saturation = is_double ? 6 : 4;
  const auto slope = [](long double square) { return std::erf(std::sqrt(square)) / std::sqrt(square); };
  const auto scaled_tail = [](long double inverse) { return std::erfc(1 / inverse) * std::exp(1 / inverse / inverse); };

  const Array size = map("abs", {x});
  const Array square = x * x;
  const Array near_zero = x * interpolated(slope, 0, 1, is_double ? 13 : 7, square);
  const Array tail = map("exponential", {map("negate", {square})}) *
                     interpolated(scaled_tail, 1 / saturation, 1, is_double ? 24 : 9, like(x, 1) / size);
  return select(is_below(size, 1), near_zero, map("sign", {x}) * (like(x, 1) - tail));
}

Array complementary_error_function(const Array& x) {
  constexpr double kShift = 3;
  constexpr double kUnderflow = 28;
  const auto scaled_tail = [](long double t) {
    const long double size = 1 / t - kShift;
    return std::erfc(size) * std::exp(size * size) / t;
  };
  const Array size = map("minimum", {map("abs", {x}), like(x, kUnderflow)});
  const Array t = like(x, 1) / (size + like(x, kShift));
  // The square of `coarse` is exact, so the exponential does not magnify a rounding.
  const Array coarse = map("floor", {size * like(x, 128)}) * like(x, 1.0 / 128);
  const Array bell =
      map("exponential", {map("negate", {coarse * coarse})}) * map("exponential", {(coarse - size) * (coarse + size)});
  const int terms = x.dtype == DType::Float64 ? 26 : 11;
  const Array tail = bell * (t * interpolated(scaled_tail, 1 / (kUnderflow + kShift), 1 / kShift, terms, t));
  return select(is_below(x, 0), like(x, 2) - tail, tail);
}

Array log_gamma(const Array& x) {
  const bool is_double = x.dtype == DType::Float64;
  const auto without_zeros = [](long double z) { return std::lgamma(z) / (z - 1) / (z - 2); };
  const auto beyond_stirling = [](long double t) { return std::lgamma(1 / t) + (1 / t - 0.5L) * std::log(t) + 1 / t; };
  const Array one = like(x, 1);
  const Array size = map("abs", {x});
  const Array log_size = map("log", {size});
  const Array is_small = is_below(size, 1);
  const Array middle = (size - one) * select(is_small, size, size - like(x, 2)) *
                       interpolated(without_zeros, 1, 3, is_double ? 30 : 14, select(is_small, size + one, size));
  const Array large = (size - like(x, 0.5)) * (log_size - one) - like(x, 0.5) +
                      interpolated(beyond_stirling, 0, 1.0 / 3, is_double ? 18 : 6, one / size);
  const Array of_size = select(is_below(size, 3), select(is_small, middle - log_size, middle), large);
  const Array sine = map("sine", {map("abs", {x - map("round_nearest_even", {x})}) * like(x, std::numbers::pi)});
  const Array reflected = like(x, std::log(std::numbers::pi)) - map("log", {sine}) - log_size - of_size;
  return select(compare(size, "EQ", like(x, INFINITY)), size, select(is_below(x, 0), reflected, of_size));
}

}  // namespace treadle::xla::hlo
