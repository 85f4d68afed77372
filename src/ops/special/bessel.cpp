#include "treadle/ops/bessel.hpp"

#include <cmath>
#include <numbers>

#include "ops/special/approximation.hpp"
#include "treadle/ops/special.hpp"

namespace treadle {
namespace {

using Exact = Approximation::Exact;
constexpr Exact kPi = std::numbers::pi_v<Exact>;

/// Below this, I, J and Y are approximated in x, and above it in 1 / x.
constexpr double kFar = 8;
/// The same for K.
constexpr double kFarForK = 2;
/// Above this, Hankel's expansion is exact in extended precision.
constexpr Exact kAsymptotic = 25;

// The exact functions, from the standard library.

/// The terms of Hankel's expansion, summed by their position modulo 4. Each function gives those its own signs.
std::array<Exact, 4> hankel_sums(Exact order, Exact x) {
  std::array<Exact, 4> sums{};
  Exact term = 1;
  for (int k = 0; k < 40; ++k) {
    sums[k % 4] += term;
    term *= (4 * order * order - (2 * k + 1) * (2 * k + 1)) / (8 * (k + 1) * x);
  }
  return sums;
}

/// sqrt(x) exp(-x) I(x), in 1 / x.
Approximation far_i(Exact order) {
  return {0, 1 / kFar, [=](Exact inverse) {
            const Exact x = 1 / inverse;
            if (x < kAsymptotic) return std::sqrt(x) * std::exp(-x) * std::cyl_bessel_i(order, x);
            const auto sums = hankel_sums(order, x);
            return (sums[0] - sums[1] + sums[2] - sums[3]) / std::sqrt(2 * kPi);
          }};
}

/// sqrt(x) exp(x) K(x), in 1 / x.
Approximation far_k(Exact order) {
  return {0, 1 / kFarForK, [=](Exact inverse) {
            const Exact x = 1 / inverse;
            if (x < kAsymptotic) return std::sqrt(x) * std::exp(x) * std::cyl_bessel_k(order, x);
            const auto sums = hankel_sums(order, x);
            return (sums[0] + sums[1] + sums[2] + sums[3]) * std::sqrt(kPi / 2);
          }};
}

/// J + iY is sqrt(2 / πx) (P + iQ) exp(i (x - order π/2 - π/4)), where P and Q vary slowly.
class Wave {
 public:
  explicit Wave(Exact order)
      : p_(0, 1 / kFar, [=](Exact inverse) { return exact(order, 1 / inverse).first; }),
        q_(0, 1 / kFar, [=](Exact inverse) { return exact(order, 1 / inverse).second; }) {}

  /// The two parts of sqrt(2) (P + iQ) exp(i (x - π/4)). Nothing is subtracted from x, which would lose its digits.
  std::array<Tensor, 2> operator()(const Tensor& x) const {
    const Tensor inverse = reciprocal(x);
    const Tensor p = p_(inverse);
    const Tensor q = q_(inverse);
    const Tensor angle = where(isinf(x), 0, x);
    const Tensor sine = sin(angle);
    const Tensor cosine = cos(angle);
    return {p * (cosine + sine) - q * (sine - cosine), p * (sine - cosine) + q * (cosine + sine)};
  }

 private:
  static std::pair<Exact, Exact> exact(Exact order, Exact x) {
    if (x >= kAsymptotic) {
      const auto sums = hankel_sums(order, x);
      return {sums[0] - sums[2], sums[1] - sums[3]};
    }
    const Exact phase = x - (2 * order + 1) * kPi / 4;
    const Exact j = std::cyl_bessel_j(order, x) * std::sqrt(kPi * x / 2);
    const Exact y = std::cyl_neumann(order, x) * std::sqrt(kPi * x / 2);
    return {j * std::cos(phase) + y * std::sin(phase), y * std::cos(phase) - j * std::sin(phase)};
  }

  Approximation p_;
  Approximation q_;
};

/// A function on [0, limit] that is smooth in x², and is approximated in that.
Approximation even(double limit, const std::function<Exact(Exact)>& function) {
  return {0, limit * limit, [&](Exact squared) { return function(std::sqrt(squared)); }};
}

// The functions of orders 0 and 1, on float32 or float64.

template <int kOrder, class Number>
Number times_power(const Number& value, const Number& x) {
  return kOrder == 0 ? value : value * x;
}

template <int kOrder, class Number>
Number over_power(const Number& value, const Number& x) {
  return kOrder == 0 ? value : value / x;
}

template <int kOrder>
Tensor scaled_i(const Tensor& x) {
  // A factor of 1 + x for each half power keeps the function level, and so its relative error.
  static const Approximation near(0, kFar, [](Exact x) {
    return over_power<kOrder>(std::cyl_bessel_i(Exact{kOrder}, x), x) * std::exp(-x) * (1 + kOrder * x);
  });
  static const Approximation far = far_i(kOrder);
  const Tensor size = abs(x);
  const Tensor value = where(size <= kFar, kOrder == 0 ? near(size) : near(size) * size / (1 + size),
                             far(reciprocal(size)) / sqrt(size));
  return kOrder == 0 ? value : copysign(value, x);
}

template <int kOrder>
Tensor unscaled_i(const Tensor& x) {
  // The whole exponential overflows a little before the result does.
  const Tensor root = exp(abs(x) * 0.5);
  return where(isinf(x), kOrder == 0 ? abs(x) : x, scaled_i<kOrder>(x) * root * root);
}

/// Up to `kFarForK`. K is a logarithm times I, and a smooth rest.
template <int kOrder>
Tensor near_k(const Tensor& x) {
  static constexpr double kSign = kOrder == 0 ? -1 : 1;
  static const Approximation i =
      even(kFarForK, [](Exact x) { return kSign * over_power<kOrder>(std::cyl_bessel_i(Exact{kOrder}, x), x); });
  static const Approximation rest = even(kFarForK, [](Exact x) {
    const Exact singular = kSign * std::log(x) * std::cyl_bessel_i(Exact{kOrder}, x);
    return times_power<kOrder>(std::cyl_bessel_k(Exact{kOrder}, x) - singular, x);
  });
  const Tensor squared = x * x;
  return where(x == 0, kInfinity, over_power<kOrder>(rest(squared), x) + log(x) * times_power<kOrder>(i(squared), x));
}

template <int kOrder>
Tensor far_scaled_k(const Tensor& x) {
  static const Approximation far = far_k(kOrder);
  return far(reciprocal(x)) / sqrt(x);
}

template <int kOrder>
Tensor scaled_k(const Tensor& x) {
  return where(x <= kFarForK, near_k<kOrder>(x) * exp(x), far_scaled_k<kOrder>(x));
}

template <int kOrder>
Tensor unscaled_k(const Tensor& x) {
  return where(x <= kFarForK, near_k<kOrder>(x), far_scaled_k<kOrder>(x) * exp(-x));
}

template <int kOrder>
Tensor near_j(const Tensor& x) {
  static const Approximation j =
      even(kFar, [](Exact x) { return over_power<kOrder>(std::cyl_bessel_j(Exact{kOrder}, x), x); });
  return times_power<kOrder>(j(x * x), x);
}

/// J and Y, from `kFar` on.
template <int kOrder>
std::array<Tensor, 2> far_j_and_y(const Tensor& x) {
  static const Wave wave(kOrder);
  const auto [re, im] = wave(x);
  const Tensor size = rsqrt(x) * std::numbers::inv_sqrtpi;
  if (kOrder == 0) return {re * size, im * size};
  return {im * size, -re * size};
}

template <int kOrder>
Tensor first_kind(const Tensor& x) {
  const Tensor far = far_j_and_y<kOrder>(abs(x))[0];
  return where(abs(x) <= kFar, near_j<kOrder>(x), kOrder == 0 ? far : far * sign(x));
}

template <int kOrder>
Tensor second_kind(const Tensor& x) {
  // The pole of order 1 is taken out too, since an approximation's error is absolute.
  static const Approximation rest = even(kFar, [](Exact x) {
    const Exact singular = 2 / kPi * (std::log(x) * std::cyl_bessel_j(Exact{kOrder}, x) - kOrder / x);
    return over_power<kOrder>(std::cyl_neumann(Exact{kOrder}, x) - singular, x);
  });
  const Tensor singular = log(x) * near_j<kOrder>(x);
  const Tensor near = times_power<kOrder>(rest(x * x), x) +
                      (kOrder == 0 ? singular : singular - reciprocal(x)) * (2 * std::numbers::inv_pi);
  return where(x <= kFar, where(x == 0, -kInfinity, near), far_j_and_y<kOrder>(x)[1]);
}

/// Ai by its power series, whose terms follow from Ai'' = x Ai.
Exact exact_airy(Exact x) {
  Exact of_value = 1 / (std::cbrt(Exact{9}) * std::tgamma(Exact{2} / 3));
  Exact of_slope = -x / (std::cbrt(Exact{3}) * std::tgamma(Exact{1} / 3));
  Exact total = 0;
  for (int power = 3; power < 120; power += 3) {
    total += of_value + of_slope;
    of_value *= x * x * x / (power * (power - 1));
    of_slope *= x * x * x / (power * (power + 1));
  }
  return total;
}

/// Beyond its middle piece, Ai is a Bessel function of order 1/3 of 2/3 |x|^(3/2).
Tensor airy(const Tensor& narrow) {
  constexpr double kLeft = -5.25;
  constexpr double kRight = 2.125;
  static const Approximation middle(kLeft, kRight, exact_airy);
  static const Approximation decay = far_k(Exact{1} / 3);
  static const Wave wave(Exact{1} / 3);
  const Tensor x = narrow.to(DType::Float64);
  const Tensor root = sqrt(abs(x));
  const Tensor zeta = abs(x) * root * (2.0 / 3);
  const Tensor right = decay(reciprocal(zeta)) * exp(-zeta) * std::numbers::inv_pi;
  const Tensor outer = where(x > 0, right, wave(zeta)[0] * std::numbers::inv_sqrtpi) * rsqrt(2 * root);
  return where((x >= kLeft) & (x <= kRight), middle(x), outer);
}

/// I1(x) / x, scaled or not, which is 1/2 at 0.
Tensor over_argument(const Tensor& i1, const Tensor& x) {
  const Tensor is_tiny = abs(x) < epsilon(x.dtype());
  return where(is_tiny, 0.5, i1 / where(is_tiny, 1, x));
}

}  // namespace

Tensor i0(const Tensor& input) {
  TREADLE_OP(input);
  return Derivative("I0Backward0", evaluate(input, unscaled_i<0>))
      .wrt(input, [](Grad g, const Tensor& x) { return g * special::i1(x); }, input);
}

namespace special {

Tensor i1(const Tensor& input) {
  TREADLE_OP(input);
  const auto rule = [](Grad g, const Tensor& x, const Tensor& y) { return g * (i0(x) - over_argument(y, x)); };
  return Derivative("SpecialI1Backward0", evaluate(input, unscaled_i<1>)).wrt(input, rule, input, kResult);
}

Tensor i0e(const Tensor& input) {
  TREADLE_OP(input);
  const auto rule = [](Grad g, const Tensor& x, const Tensor& y) { return g * (i1e(x) - sign(x) * y); };
  return Derivative("SpecialI0EBackward0", evaluate(input, scaled_i<0>)).wrt(input, rule, input, kResult);
}

Tensor i1e(const Tensor& input) {
  TREADLE_OP(input);
  const auto rule = [](Grad g, const Tensor& x, const Tensor& y) {
    return g * (i0e(x) - sign(x) * y - over_argument(y, x));
  };
  return Derivative("SpecialI1EBackward0", evaluate(input, scaled_i<1>)).wrt(input, rule, input, kResult);
}

Tensor bessel_j0(const Tensor& input) {
  TREADLE_OP(input);
  return evaluate(input, first_kind<0>);
}

Tensor bessel_j1(const Tensor& input) {
  TREADLE_OP(input);
  return evaluate(input, first_kind<1>);
}

Tensor bessel_y0(const Tensor& input) {
  TREADLE_OP(input);
  return evaluate(input, second_kind<0>);
}

Tensor bessel_y1(const Tensor& input) {
  TREADLE_OP(input);
  return evaluate(input, second_kind<1>);
}

Tensor modified_bessel_k0(const Tensor& input) {
  TREADLE_OP(input);
  return evaluate(input, unscaled_k<0>);
}

Tensor modified_bessel_k1(const Tensor& input) {
  TREADLE_OP(input);
  return evaluate(input, unscaled_k<1>);
}

Tensor scaled_modified_bessel_k0(const Tensor& input) {
  TREADLE_OP(input);
  return evaluate(input, scaled_k<0>);
}

Tensor scaled_modified_bessel_k1(const Tensor& input) {
  TREADLE_OP(input);
  return evaluate(input, scaled_k<1>);
}

Tensor airy_ai(const Tensor& input) {
  TREADLE_OP(input);
  return evaluate(input, airy);
}

namespace {

Tensor modified_bessel_i0(const Tensor& input) { return i0(input.detach()); }
Tensor modified_bessel_i1(const Tensor& input) { return i1(input.detach()); }

Tensor spherical_bessel_j0(const Tensor& input) {
  return evaluate(input, [](const Tensor& x) { return where(x == 0, 1, where(isinf(x), 0, sin(x) / x)); });
}

constexpr unsigned kElementwise = kSpecial | kKeepsOrder;

const table::Rows kRows{
    table::op<i0>("(input)", kPointwise, "The modified Bessel function of the first kind and of order 0."),
    table::op<i1>("(input)", kElementwise, "The modified Bessel function of the first kind and of order 1."),
    table::op<i0e>("(input)", kElementwise, "exp(-abs(input)) * i0(input)"),
    table::op<i1e>("(input)", kElementwise, "exp(-abs(input)) * i1(input)"),
    table::op<modified_bessel_i0>("(input)", kElementwise, "i0, without a derivative."),
    table::op<modified_bessel_i1>("(input)", kElementwise, "i1, without a derivative."),
    table::op<bessel_j0>("(input)", kElementwise, "The Bessel function of the first kind and of order 0."),
    table::op<bessel_j1>("(input)", kElementwise, "The Bessel function of the first kind and of order 1."),
    table::op<bessel_y0>("(input)", kElementwise, "The Bessel function of the second kind and of order 0."),
    table::op<bessel_y1>("(input)", kElementwise, "The Bessel function of the second kind and of order 1."),
    table::op<modified_bessel_k0>("(input)", kElementwise, "The modified Bessel function K of order 0."),
    table::op<modified_bessel_k1>("(input)", kElementwise, "The modified Bessel function K of order 1."),
    table::op<scaled_modified_bessel_k0>("(input)", kElementwise, "exp(input) * modified_bessel_k0(input)"),
    table::op<scaled_modified_bessel_k1>("(input)", kElementwise, "exp(input) * modified_bessel_k1(input)"),
    table::op<spherical_bessel_j0>("(input)", kElementwise, "sin(input) / input, which is 1 at 0."),
    table::op<airy_ai>("(input)", kElementwise, "Airy's function of the first kind."),
};

}  // namespace
}  // namespace special
}  // namespace treadle
