// Draws from the gamma distribution, and from the binomial one by way of them. `distributions` is built on these.

#include <cmath>
#include <numbers>

#include "ops/support.hpp"
#include "treadle/ops/random.hpp"
#include "treadle/ops/special.hpp"

namespace treadle {
namespace {

using enum DType;
using Stream = std::optional<Generator>;

/// Marsaglia and Tsang's method, for a shape of at least 1. It rejects under 5% of its proposals, so a fixed number of
/// rounds leaves a bias below the dtype's precision, and no value has to be read.
Tensor log_gamma_by_rejection(const Tensor& shape, const Stream& generator) {
  const Tensor d = shape - 1.0 / 3;
  const Tensor spread = rsqrt(d * 9);
  Tensor accepted = zeros_like(d);
  for (int round = shape.dtype() == Float64 ? 12 : 6; round > 0; --round) {
    const Tensor z = randn_like(d, {}, generator);
    const Tensor y = z * spread;
    const Tensor log_root = log1p(y);
    const Tensor log_ratio = z * z * 0.5 + d * ((log_root - y) * 3 - y * y * (y + 3));
    accepted = where(log1p(-rand_like(d, {}, generator)) < log_ratio, log_root, accepted);
  }
  return log(d.to(Float64)) + accepted.to(Float64) * 3;
}

struct Node {
  double place;
  double weight;
};

/// Gauss and Legendre's quadrature on [0, 1].
std::vector<Node> quadrature(int count) {
  std::vector<Node> nodes;
  for (int i = 0; i < count; ++i) {
    double x = std::cos(std::numbers::pi * (i + 0.75) / (count + 0.5));
    double slope = 0;
    for (int newton = 0; newton < 6; ++newton) {
      double value = 1;
      double previous = 0;
      for (int n = 1; n <= count; ++n)
        previous = std::exchange(value, ((2 * n - 1) * x * value - (n - 1) * previous) / n);
      slope = count * (x * value - previous) / (x * x - 1);
      x -= value / slope;
    }
    nodes.push_back({(1 + x) / 2, 1 / ((1 - x * x) * slope * slope)});
  }
  return nodes;
}

// A draw x keeps its quantile as the shape a changes (Figurnov and others, 2018). With gap = digamma(a) - log x, that
// gives two forms of d log x / d a.

/// The sum over n of x^n / (a (a + 1) ... (a + n)) * (digamma(a + n + 1) - log x), for a small x.
Tensor slope_by_series(const Tensor& a, const Tensor& x, const Tensor& gap_after_one, int terms) {
  Tensor factor = reciprocal(a);
  Tensor gap = gap_after_one;
  Tensor total = factor * gap;
  for (int n = 1; n < terms; ++n) {
    const Tensor inverse = reciprocal(a + n);
    factor = factor * x * inverse;
    gap = gap + inverse;
    total = total + factor * gap;
  }
  return total;
}

/// The integral of (|gap| + |u|) exp(a u - x expm1(u)) from 0 to the side on which the density falls.
Tensor slope_by_quadrature(const Tensor& excess, const Tensor& x, const Tensor& gap, int count) {
  const auto fall = [&](const Tensor& u) { return excess * u + x * (expm1(u) - u); };
  // It ends where the exponent has fallen by `depth`: a parabola's guess, and then Newton's steps.
  const double depth = 1.25 * count + 2;
  const Tensor root = sqrt(excess * excess + x * (2 * depth));
  Tensor end = (2 * depth) / (excess + where(gap > 0, -root, root));
  for (int newton = 0; newton < 3; ++newton) end = end - (fall(end) - depth) / (excess + x * expm1(end));
  end = end.detach();
  Tensor total = zeros_like(x);
  for (const auto [place, weight] : quadrature(count)) {
    const Tensor u = end * place;
    total = total + (u - gap) * exp(-fall(u)) * weight;
  }
  return total * end;
}

Tensor quantile_slope(const Tensor& shape, const Tensor& log_x) {
  constexpr double kSmall = 2;
  const DType dtype = arithmetic_dtype(shape.dtype());
  const int terms = dtype == Float64 ? 24 : 12;
  const Tensor a = shape.to(Float64);
  const Tensor x = exp(log_x);
  const Tensor gap_after_one = digamma(a + 1) - log_x;
  const Tensor is_small = x < kSmall;
  const Tensor large = where(is_small, a + kSmall, x);
  const Tensor gap = where(is_small, -1, gap_after_one - reciprocal(a));
  return where(is_small, slope_by_series(a.to(dtype), minimum(x, kSmall).to(dtype), gap_after_one.to(dtype), terms),
               slope_by_quadrature((large - a).to(dtype), large.to(dtype), gap.to(dtype), terms));
}

/// As logarithms in float64, since the draws of a small shape underflow.
Tensor log_gamma_draws(const Tensor& concentration, const Stream& generator) {
  TREADLE_OP(concentration, generator);
  require_floating(concentration, "concentration");
  const Tensor a = widened(concentration.detach());
  const Tensor is_small = a < 1;
  const Tensor draws = log_gamma_by_rejection(where(is_small, a + 1, a), generator);
  // A draw of shape a is one of shape a + 1, times a uniform one to the power 1 / a.
  const Tensor shrinkage = where(is_small, log1p(-rand_like(a, {}, generator)) / a, 0);
  const auto rule = [](const Tensor& g, const Tensor& a, const Tensor& log_x) { return g * quantile_slope(a, log_x); };
  return Derivative("StandardGammaBackward0", draws + shrinkage).wrt(concentration, rule, concentration, kResult);
}

Tensor binomial(const Tensor& count, const Tensor& prob, const Stream& generator) {
  TREADLE_OP(count, prob, generator);
  require_floating(count, "count");
  require_same_dtype(count, "count", prob, "prob");
  const Tensors both = broadcast_tensors({count.detach().to(Float64), prob.detach().to(Float64)});
  Tensor n = contiguous(floor(maximum(both[0], 0)));
  Tensor p = clamp(both[1], 0, 1);
  Tensor successes = zeros_like(n);
  const DType dtype = arithmetic_dtype(count.dtype());
  constexpr int64_t kFew = 32;
  double most = n.numel() == 0 ? 0 : prim::is_readable(n) ? amax(nan_to_num(n, 0, 0)).item<double>() : 0x1p32;
  // The middle one of n uniform draws has a beta distribution, and decides all those on one side of it.
  for (; most > kFew; most = std::floor(most / 2)) {
    const Tensor rank = maximum(ceil(n / 2), 1);
    const Tensor lower = log_gamma_by_rejection(rank.to(dtype), generator);
    const Tensor middle = sigmoid(lower - log_gamma_by_rejection(maximum(n + 1 - rank, 1).to(dtype), generator));
    const Tensor succeeds = (middle < p) & (n > 0);
    successes = successes + where(succeeds, rank, 0);
    n = where(succeeds, n - rank, rank - 1);
    p = where(succeeds, (p - middle) / (1 - middle), minimum(p / middle, 1));
  }
  Shape shape = n.shape();
  shape.insert(0, static_cast<int64_t>(most));
  const Tensor trials = rand(shape, {.dtype = dtype, .device = n.device()}, generator);
  const Tensor succeeds = (trials < p.to(dtype)) & (positions_along(trials, 0, dtype) < n.to(dtype));
  const Tensor draws = successes + sum(succeeds.to(dtype), 0);
  return where(isnan(p), NAN, draws).to(count.dtype());
}

const table::Rows kRows{
    table::op<log_gamma_draws>("(concentration, generator=None)", kPrivate,
                               "The logarithms of gamma draws with a rate of 1, in float64. They are differentiable."),
    table::op<binomial>("(count, prob, generator=None)", kFunction,
                        "The number of successes in count trials with the probability prob."),
};

}  // namespace
}  // namespace treadle
