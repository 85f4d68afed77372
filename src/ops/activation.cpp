#include "treadle/ops/activation.hpp"

#include <numbers>

#include "composites/composite.hpp"
#include "treadle/ops/random.hpp"

namespace treadle {
namespace {

/// A function of `input`, computed wide and rounded once. `backward(gradient, x)` is the gradient of `x`. Only the
/// input is saved, so each direction fuses into one kernel.
template <class Forward, class Backward>
Tensor activation(const char* derivative, const Tensor& input, const Forward& forward, Backward backward) {
  require_floating(input);
  Tensor result;
  {
    const NoGrad no_grad;
    result = forward(widened(input)).to(input.dtype());
  }
  const auto rule = [backward](const Tensor& g, const Tensor& x) { return backward(widened(g), widened(x)); };
  return Derivative(derivative, std::move(result)).wrt(input, rule, input);
}

Tensor along(const composite::Definition& softmax, const Tensor& input, int64_t dim, std::optional<DType> dtype) {
  dim = wrap_dim(dim, input.dim());
  const Tensor x = dtype ? input.to(*dtype) : input;
  require_floating(x);
  return composite::apply(softmax, {{x}, {dim}})[0];
}

constexpr double kSqrtHalf = std::numbers::sqrt2 / 2;
constexpr double kNormalPeak = std::numbers::inv_sqrtpi * kSqrtHalf;

Tensor normal_cdf(const Tensor& x) { return erf(x * kSqrtHalf) * 0.5 + 0.5; }

// The tanh form of GELU is x * sigmoid(kGeluLinear * x + kGeluCubic * x^3).
constexpr double kGeluLinear = 4 * kNormalPeak;
constexpr double kGeluCubic = 0.044715 * kGeluLinear;

Tensor gelu_gate(const Tensor& x, const Tensor& squared) { return sigmoid(x * (squared * kGeluCubic + kGeluLinear)); }

Tensor scaled_elu(const Tensor& input, double alpha, double scale) {
  // The slope of the positive side is chosen before exp, whose overflow would make a second derivative NaN.
  return activation(
      "EluBackward0", input, [=](const Tensor& x) { return where(x > 0, x * scale, expm1(x) * (alpha * scale)); },
      [=](const Tensor& g, const Tensor& x) {
        const Tensor positive = x > 0;
        return g * where(positive, scale, exp(where(positive, 0, x)) * (alpha * scale));
      });
}

Tensor hard_gate(const Tensor& x) { return clamp(x + 3, 0, 6) / 6; }

}  // namespace

Tensor softmax(const Tensor& input, int64_t dim, std::optional<DType> dtype) {
  TREADLE_OP(input, dim, dtype);
  return along(composite::kSoftmax, input, dim, dtype);
}

Tensor log_softmax(const Tensor& input, int64_t dim, std::optional<DType> dtype) {
  TREADLE_OP(input, dim, dtype);
  return along(composite::kLogSoftmax, input, dim, dtype);
}

Tensor gelu(const Tensor& input, std::string_view approximate) {
  TREADLE_OP(input, approximate);
  if (approximate == "none") {
    return activation(
        "GeluBackward0", input, [](const Tensor& x) { return x * normal_cdf(x); },
        [](const Tensor& g, const Tensor& x) { return g * (normal_cdf(x) + x * exp(x * x * -0.5) * kNormalPeak); });
  }
  if (approximate != "tanh") fail("`approximate` must be 'none' or 'tanh', not '{}'", approximate);
  return activation(
      "GeluBackward0", input, [](const Tensor& x) { return x * gelu_gate(x, x * x); },
      [](const Tensor& g, const Tensor& x) {
        const Tensor squared = x * x;
        const Tensor gate = gelu_gate(x, squared);
        return g * (gate + gate * (1 - gate) * x * (squared * (3 * kGeluCubic) + kGeluLinear));
      });
}

Tensor silu(const Tensor& input) {
  TREADLE_OP(input);
  if (is_complex(input.dtype())) return named("SiluBackward0", input * sigmoid(input));
  return activation(
      "SiluBackward0", input, [](const Tensor& x) { return x / (exp(-x) + 1); },
      [](const Tensor& g, const Tensor& x) {
        const Tensor gate = sigmoid(x);
        return g * gate * (x * (1 - gate) + 1);
      });
}

Tensor mish(const Tensor& input) {
  TREADLE_OP(input);
  return activation(
      "MishBackward0", input, [](const Tensor& x) { return x * tanh(softplus(x)); },
      [](const Tensor& g, const Tensor& x) {
        const Tensor gate = tanh(softplus(x));
        return g * (gate + x * sigmoid(x) * (1 - gate * gate));
      });
}

Tensor softplus(const Tensor& input, double beta, double threshold) {
  TREADLE_OP(input, beta, threshold);
  return activation(
      "SoftplusBackward0", input,
      [=](const Tensor& x) {
        const Tensor scaled = x * beta;
        return where(scaled > threshold, x, log1p(exp(scaled)) / beta);
      },
      [=](const Tensor& g, const Tensor& x) {
        const Tensor scaled = x * beta;
        return where(scaled > threshold, g, g * sigmoid(scaled));
      });
}

Tensor logsigmoid(const Tensor& input) {
  TREADLE_OP(input);
  return activation(
      "LogSigmoidBackward0", input, [](const Tensor& x) { return minimum(x, 0) - log1p(exp(-abs(x))); },
      [](const Tensor& g, const Tensor& x) { return g * sigmoid(-x); });
}

Tensor elu(const Tensor& input, double alpha) {
  TREADLE_OP(input, alpha);
  return scaled_elu(input, alpha, 1);
}

Tensor selu(const Tensor& input) {
  TREADLE_OP(input);
  return scaled_elu(input, 1.6732632423543772, 1.0507009873554805);
}

Tensor glu(const Tensor& input, int64_t dim) {
  TREADLE_OP(input, dim);
  require_floating(input);
  if (input.dim() == 0 || input.size(dim) % 2 != 0) fail("cannot halve dimension {} of {}", dim, input.shape());
  const int64_t half = input.size(dim) / 2;
  const Tensors halves = split_with_sizes(input, {half, half}, dim);
  return named("GluBackward0", rounded(widened(halves[0]) * sigmoid(widened(halves[1])), input.dtype()));
}

Tensor leaky_relu(const Tensor& input, double negative_slope) {
  TREADLE_OP(input, negative_slope);
  const auto leak = [=](const Tensor& value, const Tensor& x) { return where(x > 0, value, value * negative_slope); };
  return activation("LeakyReluBackward0", input, [&](const Tensor& x) { return leak(x, x); }, leak);
}

Tensor prelu(const Tensor& input, const Tensor& weight) {
  TREADLE_OP(input, weight);
  require_floating(input);
  require_same_dtype(input, "input", weight, "weight");
  Shape shape(input.shape().size(), 1);
  if (weight.numel() != 1) {
    if (input.dim() < 2 || weight.shape() != Shape{input.size(1)}) {
      fail("`weight` {} must have one element, or one for each channel of `input` {}", weight.shape(), input.shape());
    }
    shape[1] = input.size(1);
  }
  return named("PreluKernelBackward0", where(input > 0, input, input * reshape(weight, shape)));
}

Tensor hardtanh(const Tensor& input, const Scalar& min_val, const Scalar& max_val) {
  TREADLE_OP(input, min_val, max_val);
  if (min_val.real() > max_val.real()) fail(ErrorKind::Value, "`min_val` {} is above `max_val` {}", min_val, max_val);
  if (kind_of(input.dtype()) == NumberKind::Integer) return clamp(input, min_val.integer(), max_val.integer());
  return activation(
      "HardtanhBackward0", input, [&](const Tensor& x) { return clamp(x, min_val, max_val); },
      [=](const Tensor& g, const Tensor& x) { return where((x <= min_val) | (x >= max_val), 0, g); });
}

Tensor relu6(const Tensor& input) {
  TREADLE_OP(input);
  return hardtanh(input, 0, 6);
}

Tensor hardsigmoid(const Tensor& input) {
  TREADLE_OP(input);
  return activation("HardsigmoidBackward0", input, hard_gate,
                    [](const Tensor& g, const Tensor& x) { return where(abs(x) < 3, g / 6, 0); });
}

Tensor hardswish(const Tensor& input) {
  TREADLE_OP(input);
  return activation(
      "HardswishBackward0", input, [](const Tensor& x) { return x * hard_gate(x); },
      [](const Tensor& g, const Tensor& x) { return where(x <= -3, 0, where(x < 3, g * (x / 3 + 0.5), g)); });
}

namespace {

/// `nn.functional` guesses a missing dimension: the first one, unless that looks like a batch.
template <auto Softmax>
Tensor with_implicit_dim(const Tensor& input, std::optional<int64_t> dim, std::optional<DType> dtype) {
  return Softmax(input, dim.value_or(input.dim() <= 1 || input.dim() == 3 ? 0 : 1), dtype);
}

Tensor softmin(const Tensor& input, int64_t dim, std::optional<DType> dtype) { return softmax(-input, dim, dtype); }

Tensor gumbel_softmax(const Tensor& logits, double tau, bool hard, int64_t dim) {
  TREADLE_OP(logits, tau, hard, dim);
  require_floating(logits, "logits");
  const Tensor x = widened(logits);
  const Tensor waits = maximum(-log1p(-rand_like(x)), epsilon(x.dtype()) / 4);
  Tensor soft = softmax((x - log(waits)) / tau, dim).to(logits.dtype());
  if (!hard || soft.numel() == 0) return soft;
  const Tensor places = soft.dim() == 0 ? zeros_like(soft) : positions_along(soft, wrap_dim(dim, soft.dim()));
  return (places == argmax(soft, dim, /*keepdim=*/true)).to(soft.dtype()) + (soft - soft.detach());
}

Tensor celu(const Tensor& input, double alpha) {
  TREADLE_OP(input, alpha);
  if (alpha == 0) fail("`alpha` must not be 0");
  return activation(
      "CeluBackward0", input, [=](const Tensor& x) { return where(x > 0, x, expm1(x / alpha) * alpha); },
      [=](const Tensor& g, const Tensor& x) { return g * exp(where(x > 0, 0, x) / alpha); });
}

Tensor rrelu(const Tensor& input, double lower, double upper, bool training) {
  if (!(lower <= upper)) fail("`lower` {} must not be above `upper` {}", lower, upper);
  if (!training) return leaky_relu(input, (lower + upper) / 2);
  require_floating(input);
  const Tensor x = widened(input);
  return (x * where(x <= 0, rand_like(x) * (upper - lower) + lower, 1)).to(input.dtype());
}

Tensor hardshrink(const Tensor& input, double lambd) {
  require_floating(input);
  return named("HardshrinkBackward0", where(abs(input) <= lambd, 0, input));
}

Tensor softshrink(const Tensor& input, double lambd) {
  TREADLE_OP(input, lambd);
  if (!(lambd >= 0)) fail("`lambd` must not be negative, but is {}", lambd);
  return activation(
      "SoftshrinkBackward0", input, [=](const Tensor& x) { return x - clamp(x, -lambd, lambd); },
      [=](const Tensor& g, const Tensor& x) { return where(abs(x) <= lambd, 0, g); });
}

Tensor tanhshrink(const Tensor& input) { return input - tanh(input); }

Tensor threshold(const Tensor& input, const Scalar& threshold, const Scalar& value) {
  if (input.dtype() == DType::Bool) fail(ErrorKind::NotImplemented, "{} is not supported", input.dtype());
  const auto own = [&](const Scalar& number) { return full({}, number, options_like(input)); };
  return named("ThresholdBackward0", where(input <= own(threshold), own(value), input));
}

constexpr unsigned kActivation = kFunctional | kInPlace;

const table::Rows kRows{
    table::op<softmax>("(input, dim, dtype=None)", kBoth | kFullOnAccelerators,
                       "exp(input) / sum(exp(input)) along dim, without overflow."),
    table::op<log_softmax>("(input, dim, dtype=None)", kBoth | kFullOnAccelerators, "The logarithm of softmax."),
    table::op<with_implicit_dim<softmax>>("softmax(input, dim=None, ~_stacklevel=3, dtype=None)",
                                          kFunctional | kFullOnAccelerators,
                                          "exp(input) / sum(exp(input)) along dim, without overflow."),
    table::op<with_implicit_dim<log_softmax>>("log_softmax(input, dim=None, ~_stacklevel=3, dtype=None)",
                                              kFunctional | kFullOnAccelerators, "The logarithm of softmax."),
    table::op<gelu>("(input, approximate='none')", kFunctional | kKeepsOrder,
                    "input * P(X <= input) for a standard normal X."),
    table::op<silu>("(input)", kActivation | kKeepsOrder, "input * sigmoid(input)."),
    table::op<mish>("(input)", kActivation | kKeepsOrder, "input * tanh(softplus(input))."),
    table::op<softplus>("(input, beta=1.0, threshold=20.0)", kFunctional | kKeepsOrder | kFullOnAccelerators,
                        "log(1 + exp(beta * input)) / beta."),
    table::op<logsigmoid>("(input)", kFunctional, "log(sigmoid(input)), without overflow."),
    table::op<elu>("(input, alpha=1.0)", kActivation | kKeepsOrder,
                   "alpha * (exp(input) - 1) below 0, and input above."),
    table::op<selu>("(input)", kActivation | kKeepsOrder,
                    "An elu that keeps the mean and variance of a standard normal input."),
    table::op<glu>("(input, dim=-1)", kFunctional | kKeepsOrder,
                   "The first half along dim, times the sigmoid of the second."),
    table::op<leaky_relu>("(input, negative_slope=0.01)", kActivation | kKeepsOrder,
                          "negative_slope * input below 0, and input above."),
    table::op<prelu>("(input, weight)", kFunctional | kKeepsOrder | kLowPrecision,
                     "A leaky_relu whose slopes are a tensor."),
    table::op<hardtanh>("(input, min_val=-1.0, max_val=1.0)", kActivation | kKeepsOrder,
                        "Clamps to [min_val, max_val]."),
    table::op<relu6>("(input)", kActivation | kKeepsOrder, "Clamps to [0, 6]."),
    table::op<hardsigmoid>("(input)", kActivation | kKeepsOrder, "relu6(input + 3) / 6."),
    table::op<hardswish>("(input)", kActivation | kKeepsOrder, "input * hardsigmoid(input)."),
    table::op<with_implicit_dim<softmin>>("softmin(input, dim=None, ~_stacklevel=3, dtype=None)",
                                          kFunctional | kFullOnAccelerators, "softmax(-input)."),
    table::op<gumbel_softmax>("(logits, tau=1, hard=False, ~eps=1e-10, dim=-1)", kFunctional,
                              "A relaxed draw of a class; if hard, one-hot, with the relaxed draw's gradient."),
    table::op<celu>("(input, alpha=1.0)", kActivation | kFunction | kKeepsOrder,
                    "alpha * (exp(input / alpha) - 1) below 0, and input above."),
    table::op<rrelu>("(input, lower=0.125, upper=0.3333333333333333, training=False)", kActivation | kFunction,
                     "A leaky_relu with random slopes in training, and otherwise with their mean."),
    table::op<hardshrink>("(input, lambd=0.5)", kBoth | kFunctional | kKeepsOrder,
                          "0 within lambd of 0, and input beyond."),
    table::op<softshrink>("(input, lambd=0.5)", kFunctional | kKeepsOrder,
                          "Moves the elements towards 0 by up to lambd."),
    table::op<tanhshrink>("(input)", kFunctional | kKeepsOrder, "input - tanh(input)."),
    table::op<threshold>("(input, threshold, value)", kActivation | kFunction | kKeepsOrder,
                         "input where it is above threshold, and value elsewhere."),
};

}  // namespace
}  // namespace treadle
