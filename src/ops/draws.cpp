// Draws from the less common distributions, composed from uniform and normal ones.

#include <cmath>
#include <numbers>

#include "ops/support.hpp"
#include "treadle/ops/indexing.hpp"
#include "treadle/ops/random.hpp"
#include "treadle/ops/special.hpp"

namespace treadle {
namespace {

using Stream = std::optional<Generator>;
using enum DType;

Tensor uniform_for(const Tensor& like, const Stream& generator) {
  return rand(like.shape(), {Float64, like.device()}, generator);
}

/// Below this rate the distribution function is inverted, and above it draws are rejected.
constexpr double kLargeRate = 10;

Tensor poisson_by_inversion(const Tensor& rate, const Tensor& uniform) {
  // A larger count is rarer than a uniform draw can tell.
  constexpr int kMostEvents = 46;
  Tensor chance = exp(-rate);
  Tensor rest = uniform;
  Tensor count = zeros_like(rate);
  for (int k = 1; k <= kMostEvents; ++k) {
    rest = rest - chance;
    count = where(rest >= 0, k, count);
    chance = chance * rate * (1.0 / k);
  }
  return count;
}

/// Hörmann's transformed rejection, for a vector. Three draws in four are accepted, so `rounds` are enough for all
/// where the rejected ones cannot be told apart on the host.
Tensor poisson_by_rejection(const Tensor& rate, const Tensor& uniform, const Stream& generator, int rounds = 28) {
  const Tensor b = 0.931 + 2.53 * sqrt(rate);
  const Tensor a = 0.02483 * b - 0.059;
  const Tensor u = uniform - 0.5;
  const Tensor margin = 0.5 - abs(u);
  Tensor count = floor((2 * a / margin + b) * u + rate + 0.43);
  const Tensor height = uniform_for(rate, generator) * (1.1239 + 1.1328 / (b - 3.4)) / (a / square(margin) + b);
  // At a huge rate the logarithms would cancel, and the distribution is normal.
  const Tensor log_chance = where(rate < 1e12, count * log(rate) - rate - lgamma(count + 1),
                                  -square(count - rate) / (2 * rate) - 0.5 * log(2 * std::numbers::pi * rate));
  const Tensor is_rejected = (rate >= kLargeRate) & isfinite(rate) & ~((count >= 0) & (log(height) <= log_chance));
  const auto again = [&](const Tensor& rates) {
    return poisson_by_rejection(rates, uniform_for(rates, generator), generator, rounds - 1);
  };
  if (!prim::is_readable(count)) return rounds > 0 ? where(is_rejected, again(rate), count) : count;
  const Tensor rejected = where(is_rejected)[0];
  return rejected.numel() == 0 ? count : index_copy(count, 0, rejected, again(index_select(rate, 0, rejected)));
}

Tensor poisson(const Tensor& input, const Stream& generator) {
  TREADLE_OP(input, generator);
  require_floating(input);
  const Tensor strays = sum(~(input >= 0));
  const Tensor none = prim::checked(strays, strays == 0, ErrorKind::Runtime, "{} of the rates are negative or NaN");
  const Tensor rate = flatten(input.detach()).to(Float64) + none;
  const Tensor uniform = uniform_for(rate, generator);
  const Tensor large = where(isinf(rate), rate, poisson_by_rejection(rate, uniform, generator));
  const Tensor counts = where(rate < kLargeRate, poisson_by_inversion(rate, uniform), large);
  return Derivative("PoissonBackward0", prim::reshape(counts.to(input.dtype()), input.shape()))
      .wrt(input, [](const Tensor& g) { return zeros_like(g); });
}

Tensor cauchy_(const Tensor& input, double median, double sigma, const Stream& generator) {
  require_floating(input);
  if (!(sigma > 0)) fail("`sigma` must be positive, but is {}", sigma);
  return input.copy_(tan((uniform_for(input, generator) - 0.5) * std::numbers::pi) * sigma + median);
}

Tensor geometric_(const Tensor& input, double p, const Stream& generator) {
  if (!(p > 0 && p < 1)) fail("`p` must be between 0 and 1, but is {}", p);
  return input.copy_(floor(log1p(-uniform_for(input, generator)) / std::log1p(-p)) + 1);
}

Tensor log_normal_(const Tensor& input, double mean, double deviation, const Stream& generator) {
  require_floating(input);
  if (!(deviation > 0)) fail("`std` must be positive, but is {}", deviation);
  const TensorOptions wide{promote_types(input.dtype(), Float32), input.device()};
  return input.copy_(exp(randn(input.shape(), wide, generator) * deviation + mean));
}

const table::Rows kRows{
    table::op<poisson>("(input, generator=None)", kFunction, "For each rate, a draw from Poisson's distribution."),
    table::op<cauchy_>("(input, median=0.0, sigma=1.0, *, generator=None)", kMethod,
                       "Fills with draws from Cauchy's distribution."),
    table::op<geometric_>("(input, p, *, generator=None)", kMethod,
                          "Fills with the numbers of trials up to a first success, which has the chance p."),
    table::op<log_normal_>("(input, mean=1.0, std=2.0, *, generator=None)", kMethod,
                           "Fills with the exponentials of normal draws."),
};

}  // namespace
}  // namespace treadle
