#include "treadle/ops/gamma.hpp"

#include <cmath>
#include <numbers>

#include "ops/special/approximation.hpp"
#include "treadle/ops/special.hpp"

namespace treadle {
namespace {

using enum DType;
using std::numbers::pi;

/// Series take more terms for a result in double precision.
bool is_double(DType dtype) { return dtype == Float64; }

/// Hurwitz's zeta function for positive `q`, by Euler and Maclaurin's formula. `power(x)` is x ** -s.
template <class Exponent, class Power>
Tensor zeta_of_positive(const Exponent& s, const Tensor& q, const Power& power, DType precision) {
  // The Bernoulli numbers B(2k), over (2k)!.
  constexpr double kWeights[] = {1.0 / 12,
                                 -1.0 / 720,
                                 1.0 / 30240,
                                 -1.0 / 1209600,
                                 1.0 / 47900160,
                                 -691.0 / 1307674368000,
                                 1.0 / 74724249600,
                                 -3617.0 / 10670622842880000.0,
                                 43867.0 / 5109094217170944000.0,
                                 -174611.0 / 802857662698291200000.0};
  const int steps = is_double(precision) ? 10 : 4;
  const int corrections = is_double(precision) ? 10 : 5;
  const Tensor far = q + steps;
  const Tensor inverse = reciprocal(far);
  const Tensor inverse_square = inverse * inverse;
  Tensor series = inverse_square * kWeights[corrections - 1];
  for (int k = corrections - 1; k > 0; --k) {
    series = series * ((s + (2 * k - 1)) * (s + 2 * k)) + kWeights[k - 1];
    series = series * (k > 1 ? inverse_square : inverse);
  }
  const Tensor first_omitted = power(far);
  // Where that underflows, the integral beyond it may not.
  const Tensor rest = first_omitted * (far / (s - 1) + 0.5 + series * s);
  Tensor total = where(first_omitted < 0x1p-1000, pow(far, 1 - s) / (s - 1), rest);
  for (int k = steps - 1; k >= 0; --k) total = total + power(q + k);
  return total;
}

/// The same for any `q` but the poles. A negative one needs an integer `s`, and `parity` is (-1) ** s.
template <class Exponent, class Power>
Tensor zeta_reflected(const Exponent& s, const Exponent& parity, const Tensor& q, const Power& power, DType precision) {
  const auto zeta = [&](const Tensor& x) { return zeta_of_positive(s, x, power, precision); };
  const Tensor direct = zeta(where(q < 0, 1 - q, q));
  // The terms from q up to -1/2 are those of a positive q, mirrored.
  const Tensor whole_line = zeta(q - floor(q)) + parity * zeta(ceil(q) - q);
  return where(q < 0, whole_line - parity * direct, direct);
}

/// x ** -exponent, by squaring.
Tensor inverse_power(const Tensor& x, int64_t exponent) {
  Tensor factor = reciprocal(x);
  Tensor product;
  for (; exponent > 0; exponent /= 2, factor = factor * factor) {
    if (exponent % 2 == 1) product = product.defined() ? product * factor : factor;
  }
  return product;
}

/// The sum of (x + k) ** -(n + 1), for float64.
Tensor sum_of_inverse_powers(int64_t n, const Tensor& x, DType precision) {
  const auto s = static_cast<double>(n + 1);
  const auto power = [n](const Tensor& base) { return inverse_power(base, n + 1); };
  const Tensor is_pole = (x <= 0) & (x == floor(x));
  if (n > 1) return where(is_pole, kInfinity, zeta_reflected(s, n % 2 == 1 ? 1.0 : -1.0, x, power, precision));
  // The derivative of digamma is needed often, and its reflection has a closed form.
  const Tensor direct = zeta_of_positive(s, where(x < 0, 1 - x, x), power, precision);
  return where(is_pole, kInfinity, where(x < 0, square(pi / sin(pi * (x - round(x)))) - direct, direct));
}

/// x - log1p(x). Near 0 those cancel, so the series of log1p(x) = 2 atanh(t) takes over.
Tensor excess_over_log1p(const Tensor& x) {
  const Tensor t = x / (x + 2);
  const Tensor t_squared = t * t;
  Tensor series = t_squared * (1.0 / 15);
  for (int k = 13; k >= 3; k -= 2) series = (series + 1.0 / k) * t_squared;
  return where(abs(x) < 0.1, t * (x - 2 * series), x - log1p(x));
}

/// The two regularised incomplete gamma functions of float64. Each way of computing them gives the smaller.
class IncompleteGamma {
 public:
  IncompleteGamma(const Tensor& a, const Tensor& x, DType precision) : a_(a), x_(x), is_double_(is_double(precision)) {}

  Tensor share(bool upper) const {
    const Tensor density = exp(a_ * log(x_) - x_ - lgamma(a_));
    const Tensor is_small = x_ < 2;
    const Tensor is_below = is_small | (x_ < a_);
    const Tensor is_central = (a_ > 20) & (abs(x_ - a_) < 0.5 * a_);
    const Tensor tail = where(is_central, uniform_tail(), density * where(is_below, lower_series(), upper_fraction()));
    Tensor result = where(upper ? is_below : ~is_below, 1 - tail, tail);
    if (upper) result = where(is_small & (a_ < 1), upper_for_small_shape(), result);

    const Tensor has_none_below = (x_ == 0) | isinf(a_);
    const Tensor has_all_below = (a_ == 0) | isinf(x_);
    const Tensor is_undefined = ~((a_ >= 0) & (x_ >= 0)) | ((a_ == 0) & (x_ == 0)) | (isinf(a_) & isinf(x_));
    result = where(has_none_below, upper ? 1 : 0, where(has_all_below, upper ? 0 : 1, result));
    return where(is_undefined, NAN, result);
  }

 private:
  /// The sum of x ** k / (a (a + 1) ... (a + k)).
  Tensor lower_series() const {
    Tensor total = ones_like(a_);
    for (int k = is_double_ ? 54 : 30; k > 0; --k) total = total * (x_ / (a_ + k)) + 1;
    return total / a_;
  }

  /// Legendre's continued fraction, from its end.
  Tensor upper_fraction() const {
    const int depth = is_double_ ? 52 : 16;
    const Tensor excess = x_ - a_;
    Tensor denominator = excess + (2 * depth + 1);
    for (int k = depth; k > 0; --k) denominator = excess + (2 * k - 1) + (a_ - k) * k / denominator;
    return reciprocal(denominator);
  }

  /// As `a` vanishes so does the upper share, which 1 less the lower one would lose.
  Tensor upper_for_small_shape() const {
    static const Approximation log_factorial_ratio(0, 1, [](Approximation::Exact a) {
      int sign = 0;
      const Approximation::Exact next = 1 + a;
      return lgammal_r(next, &sign) / (next - 1);
    });
    const Tensor exponent = a_ * (log(x_) - log_factorial_ratio(a_));
    Tensor series = zeros_like(a_);
    for (int k = is_double_ ? 24 : 14; k > 0; --k) series = (reciprocal(a_ + k) - series) * x_ * (1.0 / k);
    return exp(exponent) * a_ * series - expm1(exponent);
  }

  /// Temme's expansion around x = a, in the variable η with η² / 2 = x / a - 1 - log(x / a).
  Tensor uniform_tail() const {
    static const std::vector<double> taylor = temme_terms();
    const Tensor offset = (x_ - a_) / a_;
    const Tensor deviance = excess_over_log1p(offset);
    const Tensor eta = copysign(sqrt(2 * deviance), offset);
    const Tensor inverse = reciprocal(a_);
    // Each coefficient in η follows from the one two places later.
    std::array<Tensor, 2> later{zeros_like(a_), zeros_like(a_)};
    Tensor series = later[0];
    for (int n = is_double_ ? 25 : 11; n >= 0; --n) {
      later[n % 2] = later[n % 2] * inverse * (n + 2) + taylor[n + 1];
      series = series * eta + later[n % 2];
    }
    const Tensor correction = exp(-a_ * deviance) * rsqrt(2 * pi * a_) * series / (1 + later[1] * inverse);
    return erfc(sqrt(a_ * deviance)) * 0.5 + where(offset < 0, -correction, correction);
  }

  /// The Taylor series of η / μ, where μ = x / a - 1 obeys μ μ' = η (1 + μ).
  static std::vector<double> temme_terms() {
    constexpr int kCount = 27;
    std::vector<double> mu{0, 1};
    std::vector<double> terms{1};
    for (int n = 2; n <= kCount; ++n) {
      double next = mu[n - 1];
      for (int j = 2; j < n; ++j) next -= j * mu[j] * mu[n + 1 - j];
      mu.push_back(next / (n + 1));
      double term = 0;
      for (int j = 2; j <= n; ++j) term -= mu[j] * terms[n - j];
      terms.push_back(term);
    }
    return terms;
  }

  Tensor a_;
  Tensor x_;
  bool is_double_;
};

Tensor lacks_derivative(Grad /*g*/) {
  fail(ErrorKind::NotImplemented, "the derivative for `input` is not implemented");
}

Tensor incomplete_gamma(const char* name, const Tensor& input, const Tensor& other, bool upper) {
  const DType dtype = result_type(input, other);
  if (!is_floating(dtype)) fail(ErrorKind::NotImplemented, "needs a floating dtype, not {}", dtype);
  const auto wide = [&](const Tensor& x) { return x.detach().to(dtype).to(Float64); };
  const auto by_limit = [upper](Grad g, const Tensor& shape, const Tensor& limit) {
    const Tensor a = shape.to(Float64);
    const Tensor x = limit.to(Float64);
    const Tensor density = exp(xlogy(a - 1, x) - x - lgamma(a));
    return g * (upper ? -density : density);
  };
  return Derivative(name, IncompleteGamma(wide(input), wide(other), dtype).share(upper).to(dtype))
      .wrt(input, &lacks_derivative)
      .wrt(other, by_limit, input, other);
}

}  // namespace

Tensor polygamma(int64_t n, const Tensor& input) {
  TREADLE_OP(n, input);
  // n! overflows beyond that.
  constexpr int64_t kHighest = 170;
  if (n < 0 || n > kHighest) fail("the order must be from 0 to {}, but is {}", kHighest, n);
  if (n == 0) return digamma(input);
  const double factor = std::tgamma(static_cast<double>(n + 1)) * (n % 2 == 1 ? 1 : -1);
  const auto compute = [&](const Tensor& x) { return sum_of_inverse_powers(n, x.to(Float64), x.dtype()) * factor; };
  return Derivative("PolygammaBackward0", evaluate(input, compute))
      .wrt(input, [n](Grad g, const Tensor& x) { return g * polygamma(n + 1, x); }, input);
}

Tensor mvlgamma(const Tensor& input, int64_t p) {
  TREADLE_OP(input, p);
  if (p < 1) fail("`p` must be at least 1, but is {}", p);
  const DType dtype = real_result(input.dtype());
  const Tensor x = widened(input.to(dtype));
  const Tensor terms = lgamma(unsqueeze(x, -1) - arange(p, options_like(x)) * 0.5);
  const auto count = static_cast<double>(p);
  return named("MvlgammaBackward0", (sum(terms, -1) + count * (count - 1) / 4 * std::log(pi)).to(dtype));
}

Tensor igamma(const Tensor& input, const Tensor& other) {
  TREADLE_OP(input, other);
  return incomplete_gamma("IgammaBackward0", input, other, /*upper=*/false);
}

Tensor igammac(const Tensor& input, const Tensor& other) {
  TREADLE_OP(input, other);
  return incomplete_gamma("IgammacBackward0", input, other, /*upper=*/true);
}

namespace special {

Tensor zeta(const Operand& input, const Operand& other) {
  TREADLE_OP(input, other);
  const DType dtype = real_result(result_type(input, other));
  const Tensor exponent = as_tensor(input, dtype);
  const Tensor start = as_tensor(other, dtype);
  const Tensor s = exponent.detach().to(Float64);
  const Tensor q = start.detach().to(Float64);
  const auto power = [&](const Tensor& base) { return pow(base, -s); };
  const Tensor total = zeta_reflected(s, where(fmod(s, 2) == 0, 1, -1), q, power, dtype);
  const Tensor with_poles = where((q <= 0) & (q == floor(q)), kInfinity, where((q < 0) & (s != floor(s)), NAN, total));
  const auto by_start = [](Grad g, const Tensor& s, const Tensor& q) { return g * -s * zeta(s + 1, q); };
  return Derivative("SpecialZetaBackward0", where(s == 1, kInfinity, where(s > 1, with_poles, NAN)).to(dtype))
      .wrt(exponent, &lacks_derivative)
      .wrt(start, by_start, exponent, start);
}

}  // namespace special

namespace {

Tensor polygamma_method(const Tensor& input, int64_t n) { return polygamma(n, input); }

const table::Rows kRows{
    table::op<polygamma>("(n, input)", kFunction | kKeepsOrder, "The nth derivative of digamma."),
    table::op<polygamma_method>("polygamma(input, n)", kMethod | kInPlace | kKeepsOrder,
                                "The nth derivative of digamma."),
    table::op<mvlgamma>("(input, p)", kEverywhere, "The logarithm of the gamma function of p dimensions."),
    table::op<igamma>("(input, other)", kPointwise, "The share of the gamma distribution of shape input below other."),
    table::op<igammac>("(input, other)", kPointwise, "1 - igamma(input, other), with all its digits in the tail."),
    table::op<special::zeta>("(input, other)", kSpecial | kKeepsOrder,
                             "The sum of (other + k) ** -input for k = 0, 1, ..."),
};

}  // namespace
}  // namespace treadle
