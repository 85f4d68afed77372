#include "treadle/ops/random.hpp"

#include <cmath>
#include <numbers>

#include "ops/options.hpp"
#include "ops/support.hpp"
#include "treadle/ops/scan.hpp"
#include "treadle/ops/sorting.hpp"
#include "treadle/runtime.hpp"

namespace treadle {
namespace {

using enum DType;
using Stream = std::optional<Generator>;

/// The bits in the significand of a floating dtype.
int significant_bits(DType dtype) {
  switch (dtype) {
    case BFloat16: return 8;
    case Float16: return 11;
    case Float32: return 24;
    default: return 53;
  }
}

/// Draws tensors of one shape on one device. Every step of a uniform draw is exact, so all devices agree on it.
class Sampler {
 public:
  Sampler(const Shape& shape, const std::optional<Device>& device, const Stream& generator)
      : shape_(shape),
        device_(device ? *device : default_device()),
        generator_(generator ? *generator : default_generator()) {
    check_shape(shape);
  }
  Sampler(const Tensor& like, const Stream& generator) : Sampler(like.shape(), like.device(), generator) {}

  Tensor bits(DType dtype) const { return prim::random_bits(shape_, dtype, device_, generator_); }

  /// In [0, 1). It takes no more bits than `dtype` holds, so that none rounds up to 1.
  Tensor uniform(DType dtype) const {
    const int count = significant_bits(dtype);
    const int64_t steps = int64_t{1} << count;
    const Tensor fraction = low_bits(count);
    const double step = 1 / static_cast<double>(steps);
    return prim::cast(prim::binary(Prim::Mul, fraction, step, arithmetic_dtype(dtype)), dtype);
  }

  /// Box and Muller's transform, in float32 or float64.
  Tensor normal(DType dtype) const {
    const Tensor word = bits(Int64);
    const Tensor magnitude = prim::unary(Prim::Abs, prim::cast(word, dtype));
    const Tensor unit = prim::binary(Prim::Mul, prim::binary(Prim::Max, magnitude, 1, dtype), 0x1p-63, dtype);
    const Tensor radius = prim::unary(Prim::Sqrt, prim::binary(Prim::Mul, prim::unary(Prim::Log, unit), -2, dtype));
    // A float32 radius leaves the low half of the word unused.
    const Tensor angle = dtype == Float32
                             ? prim::binary(Prim::Mul, prim::cast(word, Int32), 0x1p-31 * std::numbers::pi, dtype)
                             : prim::binary(Prim::Mul, bits(Int64), 0x1p-63 * std::numbers::pi, dtype);
    return prim::binary(Prim::Mul, radius, prim::unary(Prim::Cos, angle), dtype);
  }

  /// In [0, count), as int64 that wraps where `count` is above its range.
  Tensor below(std::uint64_t count) const {
    constexpr int kFineBits = 30;
    const auto span = static_cast<double>(count);
    if (count <= std::uint64_t{1} << kFineBits) return (uniform(Float64) * span).to(Int64);
    // A float64 leaves gaps in a large range. Moving back by a smaller draw, round the range's start, fills them.
    const Tensor coarse = (uniform(Float64) * (span / 2)).to(Int64) * 2;
    const Tensor fine = low_bits(kFineBits);
    return coarse - fine + where((coarse >= 0) & (coarse < fine), static_cast<int64_t>(count), 0);
  }

 private:
  Tensor low_bits(int count) const {
    const DType word = count < 32 ? Int32 : Int64;
    return prim::binary(Prim::And, bits(word), (int64_t{1} << count) - 1, word);
  }

  const Shape& shape_;
  Device device_;
  const Generator& generator_;
};

/// `draw(real dtype)`, once for each part of a complex dtype.
template <class Draw>
Tensor draw_parts(DType dtype, const Draw& draw) {
  if (is_integral(dtype)) fail(ErrorKind::NotImplemented, "needs a floating or complex dtype, not {}", dtype);
  if (!is_complex(dtype)) return draw(dtype);
  const Tensor real = draw(real_dtype(dtype));
  return complex(real, draw(real_dtype(dtype)));
}

Tensor draw_normal(const Sampler& sampler, DType dtype, double mean, double std) {
  if (!(std >= 0)) fail("`std` must be at least 0, not {}", std);
  const double scale = is_complex(dtype) ? std / std::numbers::sqrt2 : std;
  return draw_parts(dtype, [&](DType part) {
    const DType wide = arithmetic_dtype(part);
    const Tensor scaled = prim::binary(Prim::Mul, sampler.normal(wide), scale, wide);
    return prim::cast(prim::binary(Prim::Add, scaled, mean, wide), part);
  });
}

/// `fresh`, once `ok` is known to hold. `ok` broadcasts to it.
Tensor provided(const Tensor& ok, const Tensor& fresh, std::string_view message) {
  const Tensor flags = prim::checked(prim::cast(ok, Int32), ok, ErrorKind::Runtime, message);
  return prim::select(prim::cast(flags, Bool), fresh, 0, fresh.dtype());
}

Tensor draw_bernoulli(const Tensor& like, const Operand& p, const Stream& generator) {
  const Sampler sampler(like, generator);
  if (!p.is_tensor()) {
    const double chance = p.scalar().real();
    if (!(chance >= 0 && chance <= 1)) fail("`p` must be in [0, 1], not {}", p.scalar());
    return prim::cast(prim::binary(Prim::Lt, sampler.uniform(Float32), chance, Float32), like.dtype());
  }
  require_floating(p.tensor(), "p");
  if (!broadcasts_to(p.tensor().shape(), like.shape())) {
    fail("probabilities of shape {} do not broadcast to {}", p.tensor().shape(), like.shape());
  }
  const Tensor chance = widened(p.tensor().detach()).to(like.device());
  const Tensor hits = sampler.uniform(chance.dtype()) < chance;
  return provided((chance >= 0) & (chance <= 1), hits, "every probability must be in [0, 1]").to(like.dtype());
}

void require_holds(DType dtype, int64_t low, int64_t high) {
  if (is_complex(dtype)) fail(ErrorKind::NotImplemented, "needs a real dtype, not {}", dtype);
  if (Scalar(low).real() < lowest_value(dtype).real() || Scalar(high).real() > highest_value(dtype).real()) {
    fail("{} cannot hold every integer from {} to {}", dtype, low, high);
  }
}

}  // namespace

Tensor rand(const Shape& size, const TensorOptions& options, const Stream& generator) {
  TREADLE_OP(size, generator, options);
  const Sampler sampler(size, options.device, generator);
  const auto draw = [&](DType part) { return sampler.uniform(part); };
  return with_options(draw_parts(options.dtype.value_or(default_dtype()), draw), options);
}

Tensor randn(const Shape& size, const TensorOptions& options, const Stream& generator) {
  TREADLE_OP(size, generator, options);
  return normal(0, 1, size, options, generator);
}

Tensor randint(int64_t low, int64_t high, const Shape& size, const TensorOptions& options, const Stream& generator) {
  TREADLE_OP(low, high, size, generator, options);
  if (low >= high) fail("`low` must be less than `high`, but they are {} and {}", low, high);
  const DType dtype = options.dtype.value_or(Int64);
  require_holds(dtype, low, high - 1);
  const std::uint64_t count = static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low);
  const Tensor draws = Sampler(size, options.device, generator).below(count) + low;
  if (is_integral(dtype)) return with_options(draws.to(dtype), options);
  // A float that cannot hold a draw may round it up to `high`.
  const Tensor rounded = draws.to(dtype);
  return with_options(where(rounded.to(Float64) < high, rounded, low), options);
}

Tensor randperm(int64_t n, const TensorOptions& options, const Stream& generator) {
  TREADLE_OP(n, generator, options);
  if (n < 0) fail("`n` must be at least 0, not {}", n);
  const DType dtype = options.dtype.value_or(Int64);
  require_holds(dtype, 0, n > 0 ? n - 1 : 0);
  if (is_floating(dtype) && n - 1 > int64_t{1} << significant_bits(dtype)) {
    fail("{} cannot hold every integer from 0 to {}", dtype, n - 1);
  }
  return with_options(argsort(Sampler({n}, options.device, generator).bits(Int64)).to(dtype), options);
}

Tensor rand_like(const Tensor& input, const TensorOptions& options, const Stream& generator) {
  TREADLE_OP(input, generator, options);
  return make_like(input, options, [&](const TensorOptions& own) { return rand(input.shape(), own, generator); });
}

Tensor randn_like(const Tensor& input, const TensorOptions& options, const Stream& generator) {
  TREADLE_OP(input, generator, options);
  return make_like(input, options, [&](const TensorOptions& own) { return randn(input.shape(), own, generator); });
}

Tensor randint_like(const Tensor& input, int64_t low, int64_t high, const TensorOptions& options,
                    const Stream& generator) {
  TREADLE_OP(input, low, high, generator, options);
  return make_like(input, options,
                   [&](const TensorOptions& own) { return randint(low, high, input.shape(), own, generator); });
}

Tensor normal(double mean, double std, const Shape& size, const TensorOptions& options, const Stream& generator) {
  TREADLE_OP(mean, std, size, generator, options);
  const Sampler sampler(size, options.device, generator);
  return with_options(draw_normal(sampler, options.dtype.value_or(default_dtype()), mean, std), options);
}

Tensor normal(const Operand& mean, const Operand& std, const Stream& generator) {
  TREADLE_OP(mean, std, generator);
  if (!mean.is_tensor() && !std.is_tensor()) fail(ErrorKind::Type, "needs a `size` when neither argument is a tensor");
  if (is_complex(std.dtype())) fail("`std` must be real, not {}", std.dtype());
  const DType dtype = (mean.is_tensor() ? mean : std).dtype();
  const auto shape_of = [](const Operand& x) { return x.is_tensor() ? x.tensor().shape() : Shape{}; };
  const Shape shape = broadcast_shapes(shape_of(mean), shape_of(std));
  const Sampler sampler(shape, prim::common_device({mean, std}), generator);
  Tensor sample;
  {
    const NoGrad no_grad;
    sample = draw_normal(sampler, is_half(dtype) ? Float32 : dtype, 0, std.is_tensor() ? 1 : std.scalar().real());
    if (std.is_tensor()) sample = provided(std >= 0, sample * std, "every element of `std` must be at least 0");
    sample = (sample + mean).to(dtype);
  }
  const auto none = [](const Tensor& g) { return zeros_like(g); };
  return Derivative("NormalBackward0", sample).wrt(mean, none).wrt(std, none);
}

Tensor bernoulli(const Tensor& input, const Stream& generator) {
  TREADLE_OP(input, generator);
  require_floating(input);
  return Derivative("BernoulliBackward0", draw_bernoulli(input, input, generator)).wrt(input, [](const Tensor& g) {
    return zeros_like(g);
  });
}

Tensor multinomial(const Tensor& input, int64_t num_samples, bool replacement, const Stream& generator) {
  TREADLE_OP(input, num_samples, replacement, generator);
  require_floating(input);
  if (input.dim() != 1 && input.dim() != 2) fail("needs a vector or a matrix of weights, not {}", input.shape());
  const int64_t categories = input.size(-1);
  if (num_samples <= 0) fail("`num_samples` must be at least 1, not {}", num_samples);
  if (categories == 0) fail("cannot draw from no categories");
  if (!replacement && num_samples > categories) {
    fail("cannot draw {} of {} categories without replacement", num_samples, categories);
  }
  const Tensor given = input.detach();
  const Tensor weights = given.to(Float64);
  Tensor total;
  Tensor samples;
  if (replacement || num_samples == 1) {
    Shape shape = input.shape();
    shape.back() = num_samples;
    const Tensor bounds = cumsum(weights, -1);
    total = narrow(bounds, -1, categories - 1, 1);
    const Tensor points = Sampler(shape, input.device(), generator).uniform(Float64) * total;
    samples = minimum(searchsorted(bounds, points, /*right=*/true), categories - 1);
  } else {
    // The categories race: each arrives after an exponential time, whose rate is its weight.
    const Tensor times = -log1p(-Sampler(input, generator).uniform(Float64));
    total = sum(weights, -1, /*keepdim=*/true);
    samples = topk(weights / times, num_samples)[1];
  }
  const Tensor ok = (amin(given, -1, /*keepdim=*/true) >= 0) & (total > 0) & isfinite(total);
  return provided(ok, samples, "the weights of each row must be finite, at least 0, and not all 0");
}

const Tensor& uniform_(const Tensor& input, double from, double to, const Stream& generator) {
  TREADLE_WRITING_OP(input, from, to, generator);
  const Sampler sampler(input, generator);
  return input.copy_(draw_parts(input.dtype(), [&](DType part) {
    if (!(from <= to)) fail("`from` must not exceed `to`, but they are {} and {}", from, to);
    if (!(std::max({-from, to, to - from}) <= highest_value(part).real())) {
      fail("the range from {} to {} is too wide for {}", from, to, part);
    }
    const DType wide = arithmetic_dtype(part);
    const Tensor scaled = prim::binary(Prim::Mul, sampler.uniform(wide), to - from, wide);
    const Tensor rounded = prim::cast(prim::binary(Prim::Add, scaled, from, wide), part);
    return prim::select(prim::binary(Prim::Lt, rounded, to, part), rounded, from, part);
  }));
}

const Tensor& normal_(const Tensor& input, double mean, double std, const Stream& generator) {
  TREADLE_WRITING_OP(input, mean, std, generator);
  return input.copy_(draw_normal(Sampler(input, generator), input.dtype(), mean, std));
}

const Tensor& bernoulli_(const Tensor& input, const Operand& p, const Stream& generator) {
  TREADLE_WRITING_OP(input, p, generator);
  return input.copy_(draw_bernoulli(input, p, generator));
}

namespace {

// Python takes the generator before the options.

template <auto Draw, class... Leading>
Tensor reordered(Leading... leading, const Stream& generator, const TensorOptions& options) {
  return Draw(leading..., options, generator);
}

Tensor randint_from_zero(int64_t high, const Shape& size, const Stream& generator, const TensorOptions& options) {
  return randint(0, high, size, options, generator);
}

Tensor randint_like_from_zero(const Tensor& input, int64_t high, const Stream& generator,
                              const TensorOptions& options) {
  return randint_like(input, 0, high, options, generator);
}

Tensor normal_of_tensors(const Operand& mean, const Operand& std, const Stream& generator) {
  return normal(mean, std, generator);
}

Tensor normal_of_size(double mean, double std, const Shape& size, const Stream& generator,
                      const TensorOptions& options) {
  return normal(mean, std, size, options, generator);
}

Tensor bernoulli_of_chance(const Tensor& input, double p, const Stream& generator) {
  return draw_bernoulli(input, p, generator);
}

const table::Rows kRows{
    table::op<reordered<rand, const Shape&>>("rand(*size, generator=None, **options)", kFunction,
                                             "Uniform draws in [0, 1)."),
    table::op<reordered<randn, const Shape&>>("randn(*size, generator=None, **options)", kFunction,
                                              "Normal draws with mean 0 and variance 1."),
    table::op<randint_from_zero>("randint(high, size, *, generator=None, **options)", kFunction,
                                 "Uniform integers in [0, high)."),
    table::op<reordered<randint, int64_t, int64_t, const Shape&>>(
        "randint(low, high, size, *, generator=None, **options)", kFunction, "Uniform integers in [low, high)."),
    table::op<reordered<randperm, int64_t>>("randperm(n, *, generator=None, **options)", kFunction,
                                            "0, 1, ... n - 1 in a random order."),
    table::op<reordered<rand_like, const Tensor&>>("rand_like(input, *, generator=None, **options)",
                                                   kFunction | kKeepsOrder,
                                                   "`rand` with the shape, dtype and device of input."),
    table::op<reordered<randn_like, const Tensor&>>("randn_like(input, *, generator=None, **options)",
                                                    kFunction | kKeepsOrder,
                                                    "`randn` with the shape, dtype and device of input."),
    table::op<randint_like_from_zero>("randint_like(input, high, *, generator=None, **options)",
                                      kFunction | kKeepsOrder, "`randint` with the shape, dtype and device of input."),
    table::op<reordered<randint_like, const Tensor&, int64_t, int64_t>>(
        "randint_like(input, low, high, *, generator=None, **options)", kFunction | kKeepsOrder,
        "`randint` with the shape, dtype and device of input."),
    table::op<normal_of_size>("normal(mean, std, size, *, generator=None, **options)", kFunction,
                              "Normal draws with one mean and standard deviation."),
    table::op<normal_of_tensors>("normal(mean, std=1.0, *, generator=None)", kFunction,
                                 "A normal draw for each mean and standard deviation."),
    table::op<bernoulli>("(input, *, generator=None)", kBoth,
                         "1 with the probability that each element gives, and 0 otherwise."),
    table::op<bernoulli_of_chance>("bernoulli(input, p, *, generator=None)", kBoth,
                                   "1 with probability p, and 0 otherwise, in the shape of input."),
    table::op<multinomial>("(input, num_samples, replacement=False, *, generator=None)", kBoth,
                           "Positions drawn from each row in proportion to its weights."),
    table::op<uniform_>("(input, from=0.0, to=1.0, *, generator=None)", kMethod,
                        "Fills the tensor with uniform draws in [from, to)."),
    table::op<normal_>("(input, mean=0.0, std=1.0, *, generator=None)", kMethod, "Fills the tensor with normal draws."),
    table::op<bernoulli_>("(input, p=0.5, *, generator=None)", kMethod,
                          "Fills the tensor with 1 with probability p, and 0 otherwise."),
};

}  // namespace
}  // namespace treadle
