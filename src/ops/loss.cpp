// Losses that compare each element with its own target.

#include "treadle/ops/loss.hpp"

#include "ops/loss_reduction.hpp"
#include "ops/support.hpp"
#include "tensor/order.hpp"
#include "treadle/ops/activation.hpp"

namespace treadle {
namespace {

/// An input and its target in one wide dtype, and the dtype of their loss.
struct Pair {
  Pair(const Tensor& given_input, const Tensor& given_target)
      : dtype(result_type(given_input, given_target)),
        input(given_input.to(is_half(dtype) ? DType::Float32 : dtype)),
        target(given_target.to(input.dtype())) {}

  DType dtype;
  Tensor input;
  Tensor target;
};

Pair floating_pair(const Tensor& input, const Tensor& target) {
  Pair pair(input, target);
  require_floating(pair.input);
  return pair;
}

Pair binary_pair(const Tensor& input, const Tensor& target) {
  if (input.shape() != target.shape()) {
    fail(ErrorKind::Value, "`target` {} must have the shape of `input` {}", target.shape(), input.shape());
  }
  require_floating(input);
  require_floating(target, "target");
  return {input, target};
}

Tensor weighted(const Tensor& losses, const Tensor& weight, std::string_view name) {
  if (!weight.defined()) return losses;
  if (!broadcasts_to(weight.shape(), losses.shape())) {
    fail("`{}` {} does not broadcast to `input` {}", name, weight.shape(), losses.shape());
  }
  return losses * weight.to(losses.dtype());
}

/// Zero, once every element is known to be a probability. Adding it to a result makes a device run the check.
Tensor check_probabilities(const Pair& pair) {
  const auto within = [](const Tensor& x) { return (x >= 0) & (x <= 1); };
  const Tensor outside = sum(~(within(pair.input) & within(pair.target)));
  return prim::checked(outside, outside == 0, ErrorKind::Runtime,
                       "`input` and `target` must be between 0 and 1, and at {} of their positions are not");
}

constexpr double kLowestLog = -100;
constexpr double kLowestVariance = 1e-12F;

/// -(target * log(p) + (1 - target) * log(1 - p)), with a gradient that is finite at 0 and 1.
Tensor bernoulli_losses(const Tensor& p, const Tensor& target) {
  Tensor losses;
  {
    const NoGrad no_grad;
    losses = (target - 1) * maximum(log1p(-p), kLowestLog) - target * maximum(log(p), kLowestLog);
  }
  const auto of_input = [](const Tensor& g, const Tensor& p, const Tensor& target) {
    return g * (p - target) / clamp(p * (1 - p), kLowestVariance);
  };
  const auto of_target = [](const Tensor& g, const Tensor& p) {
    return g * (clamp(log1p(-p), kLowestLog) - clamp(log(p), kLowestLog));
  };
  return Derivative("BinaryCrossEntropyBackward0", std::move(losses))
      .wrt(p, of_input, p, target)
      .wrt(target, of_target, p);
}

/// `scale` times half the square of `error` up to `delta`, and a straight line beyond.
Tensor huber_losses(const Tensor& error, double delta, double scale) {
  Tensor losses;
  {
    const NoGrad no_grad;
    const Tensor slope = clamp(error, -delta, delta);
    losses = (error - slope * 0.5) * slope * scale;
  }
  const auto rule = [=](const Tensor& g, const Tensor& error) { return g * clamp(error, -delta, delta) * scale; };
  return Derivative("HuberLossBackward0", std::move(losses)).wrt(error, rule, error);
}

}  // namespace

Tensor binary_cross_entropy(const Tensor& input, const Tensor& target, const Tensor& weight,
                            std::string_view reduction) {
  TREADLE_OP(input, target, weight, std::nullopt, std::nullopt, reduction);
  const Reduction how = parse_reduction(reduction);
  const Pair pair = binary_pair(input, target);
  const Tensor zero = check_probabilities(pair);
  const Tensor losses = weighted(bernoulli_losses(pair.input, pair.target), weight, "weight");
  return named("BinaryCrossEntropyBackward0", in_order_of({input}, reduce_losses(losses, how, pair.dtype) + zero));
}

Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target, const Tensor& weight,
                                        std::string_view reduction, const Tensor& pos_weight) {
  TREADLE_OP(input, target, weight, std::nullopt, std::nullopt, reduction, pos_weight);
  const Reduction how = parse_reduction(reduction);
  const Pair pair = binary_pair(input, target);
  // log(1 - sigmoid(x)) is logsigmoid(x) - x, so both classes share one logarithm.
  const Tensor negative = 1 - pair.target;
  Tensor log_term = logsigmoid(pair.input);
  if (pos_weight.defined()) log_term = log_term * (weighted(pair.target, pos_weight, "pos_weight") + negative);
  Tensor losses = weighted(negative * pair.input - log_term, weight, "weight");
  return named("BinaryCrossEntropyWithLogitsBackward0", reduce_losses(std::move(losses), how, pair.dtype));
}

Tensor kl_div(const Tensor& input, const Tensor& target, std::string_view reduction, bool log_target) {
  TREADLE_OP(input, target, std::nullopt, std::nullopt, reduction, log_target);
  const bool batch_mean = reduction == "batchmean";
  const Reduction how = batch_mean ? Reduction::Sum : parse_reduction(reduction);
  require_floating(input);
  require_floating(target, "target");
  const Pair pair(input, target);
  const Tensor& t = pair.target;
  // 0 * log(0) is 0.
  const Tensor losses = log_target ? exp(t) * (t - pair.input) : t * (log(where(t == 0, 1, t)) - pair.input);
  if (batch_mean && input.dim() > 0) return (sum(losses) / input.size(0)).to(pair.dtype);
  return reduce_losses(losses, how, pair.dtype);
}

Tensor mse_loss(const Tensor& input, const Tensor& target, std::string_view reduction) {
  TREADLE_OP(input, target, std::nullopt, std::nullopt, reduction);
  const Reduction how = parse_reduction(reduction);
  const Pair pair = floating_pair(input, target);
  return named("MseLossBackward0", reduce_losses(square(pair.input - pair.target), how, pair.dtype));
}

Tensor l1_loss(const Tensor& input, const Tensor& target, std::string_view reduction) {
  TREADLE_OP(input, target, std::nullopt, std::nullopt, reduction);
  const Reduction how = parse_reduction(reduction);
  const Pair pair(input, target);
  return reduce_losses(abs(pair.input - pair.target), how, real_dtype(pair.dtype));
}

Tensor huber_loss(const Tensor& input, const Tensor& target, std::string_view reduction, double delta) {
  TREADLE_OP(input, target, reduction, delta);
  const Reduction how = parse_reduction(reduction);
  if (!(delta > 0)) fail("`delta` must be positive, not {}", delta);
  const Pair pair = floating_pair(input, target);
  return named("HuberLossBackward0", reduce_losses(huber_losses(pair.input - pair.target, delta, 1), how, pair.dtype));
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, std::string_view reduction, double beta) {
  TREADLE_OP(input, target, std::nullopt, std::nullopt, reduction, beta);
  if (!(beta >= 0)) fail("`beta` must not be negative, but is {}", beta);
  if (beta == 0) return l1_loss(input, target, reduction);
  const Reduction how = parse_reduction(reduction);
  const Pair pair = floating_pair(input, target);
  Tensor losses = huber_losses(pair.input - pair.target, beta, 1 / beta);
  return named("SmoothL1LossBackward0", reduce_losses(std::move(losses), how, pair.dtype));
}

namespace {

template <auto Loss, class... Rest>
Tensor with_flags(const Tensor& input, const Tensor& target, Flag size_average, Flag reduce, std::string_view reduction,
                  Rest... rest) {
  return Loss(input, target, chosen_reduction(size_average, reduce, reduction), rest...);
}

template <auto Loss, class... Rest>
Tensor with_weight_and_flags(const Tensor& input, const Tensor& target, const Tensor& weight, Flag size_average,
                             Flag reduce, std::string_view reduction, Rest... rest) {
  return Loss(input, target, weight, chosen_reduction(size_average, reduce, reduction), rest...);
}

/// `loss(reduction)`, with a weight for each element. The mean divides by the sum of the weights, or else by their
/// count.
template <class Loss>
Tensor with_element_weights(const Loss& loss, const Tensor& input, const Tensor& weight, std::string_view reduction,
                            bool divides_by_weights) {
  if (!weight.defined()) return loss(reduction);
  if (weight.shape() != input.shape()) {
    fail(ErrorKind::Value, "`weight` {} must have the shape of `input` {}", weight.shape(), input.shape());
  }
  const Reduction how = parse_reduction(reduction);
  const Tensor losses = loss("none") * weight;
  if (how == Reduction::Mean && divides_by_weights)
    return (sum(widened(losses)) / sum(widened(weight))).to(losses.dtype());
  return reduce_losses(widened(losses), how, losses.dtype());
}

template <auto Loss>
Tensor with_flags_and_weight(const Tensor& input, const Tensor& target, Flag size_average, Flag reduce,
                             std::string_view reduction, const Tensor& weight) {
  const auto loss = [&](std::string_view how) { return Loss(input, target, how); };
  return with_element_weights(loss, input, weight, chosen_reduction(size_average, reduce, reduction), true);
}

Tensor weighted_huber_loss(const Tensor& input, const Tensor& target, std::string_view reduction, double delta,
                           const Tensor& weight) {
  const auto loss = [&](std::string_view how) { return huber_loss(input, target, how, delta); };
  return with_element_weights(loss, input, weight, reduction, false);
}

const table::Rows kRows{
    table::op<with_weight_and_flags<binary_cross_entropy>>(
        "binary_cross_entropy(input, target, weight=None, size_average=None, reduce=None, reduction='mean')",
        kFunctional | kKeepsOrder | kFullPrecision, "The cross entropy of probabilities of a yes-or-no outcome."),
    table::op<with_weight_and_flags<binary_cross_entropy_with_logits, const Tensor&>>(
        "binary_cross_entropy_with_logits(input, target, weight=None, size_average=None, reduce=None, "
        "reduction='mean', pos_weight=None)",
        kFunctional | kKeepsOrder | kFullPrecision, "binary_cross_entropy of sigmoid(input), without overflow."),
    table::op<with_flags<kl_div, bool>>(
        "kl_div(input, target, size_average=None, reduce=None, reduction='mean', log_target=False)",
        kFunctional | kKeepsOrder | kFullPrecision, "The Kullback-Leibler divergence, target * (log(target) - input)."),
    table::op<with_flags_and_weight<mse_loss>>(
        "mse_loss(input, target, size_average=None, reduce=None, reduction='mean', weight=None)",
        kFunctional | kKeepsOrder | kFullPrecision, "The squared error."),
    table::op<with_flags_and_weight<l1_loss>>(
        "l1_loss(input, target, size_average=None, reduce=None, reduction='mean', weight=None)",
        kFunctional | kKeepsOrder | kFullPrecision, "The absolute error."),
    table::op<weighted_huber_loss>("huber_loss(input, target, reduction='mean', delta=1.0, weight=None)",
                                   kFunctional | kKeepsOrder | kFullPrecision,
                                   "Half the squared error up to delta, and linear beyond it."),
    table::op<with_flags<smooth_l1_loss, double>>(
        "smooth_l1_loss(input, target, size_average=None, reduce=None, reduction='mean', beta=1.0)",
        kFunctional | kKeepsOrder | kFullPrecision, "huber_loss divided by beta."),
};

}  // namespace
}  // namespace treadle
