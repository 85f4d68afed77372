#include "compiler/plan.hpp"
#include "composites/classes.hpp"
#include "composites/composite.hpp"
#include "ops/loss_reduction.hpp"

namespace treadle::composite {
namespace {

/// As int32 where they fit, which compares twice as fast.
Tensor class_positions(const Tensor& input) {
  const int64_t dim = class_dim(input);
  return positions_along(input, dim, input.size(dim) <= INT32_MAX ? DType::Int32 : DType::Int64);
}

/// The classes that the rows of a tensor should have. Comparing positions fuses with its neighbours; a gather would
/// not.
struct Labels {
  /// `positions` numbers the classes along their dimension.
  Labels(const Tensor& positions, const Tensor& classes, int64_t ignore_index)
      : dim(class_dim(positions)),
        chosen(positions == classes.to(positions.dtype())),
        counted(classes != ignore_index) {}

  /// Each row's element of `values` at its class.
  Tensor pick(const Tensor& values) const { return sum(where(chosen, values, 0), dim, /*keepdim=*/true); }
  Tensor without_ignored(const Tensor& rows) const { return where(counted, rows, 0); }

  int64_t dim;
  Tensor chosen;
  Tensor counted;
};

struct Likelihood {
  Tensor loss;
  /// What a mean was divided by; undefined for other reductions.
  Tensor divisor;
};

/// The negative log-likelihood of `labels`, with a share `smoothing` of each target spread over all classes.
Likelihood likelihood(const Tensor& log_probabilities, const Labels& labels, const Tensor& weights, Reduction reduction,
                      double smoothing) {
  const Tensor terms = weights.defined() ? log_probabilities * weights : log_probabilities;
  Tensor rows = labels.pick(terms);
  if (smoothing > 0) rows = rows * (1 - smoothing) + mean(terms, labels.dim, /*keepdim=*/true) * smoothing;
  rows = labels.without_ignored(-rows);
  if (reduction == Reduction::None) return {clone(reshape(rows, target_shape(terms))), {}};
  if (reduction == Reduction::Sum) return {sum(rows), {}};
  const Tensor divisor =
      sum(weights.defined() ? labels.without_ignored(labels.pick(weights)) : labels.counted.to(terms.dtype()));
  return {sum(rows) / divisor, divisor};
}

/// The usual case, whose gradient is the probabilities less 1 at the class. That needs no sum over the row, as the
/// chain through `log_softmax` would. Higher derivatives pass through the history of `log_probabilities`.
Tensor plain_cross_entropy(const Tensor& logits, const Tensor& log_probabilities, const Tensor& classes,
                           int64_t ignore_index, Reduction reduction) {
  const Tensor positions = class_positions(logits);
  Likelihood result;
  {
    const NoGrad no_grad;
    result = likelihood(log_probabilities, {positions, classes, ignore_index}, {}, reduction, 0);
  }
  const auto rule = [ignore_index](const Tensor& g, const Tensor& log_probabilities, const Tensor& positions,
                                   const Tensor& classes, const Tensor& divisor) {
    const Labels labels(positions, classes, ignore_index);
    // Dividing in each row keeps the division inside the kernel.
    const Tensor per_row = g.dim() == 0 ? expand(g, classes.shape()) : reshape(g, classes.shape());
    const Tensor share = labels.without_ignored(divisor.defined() ? per_row / divisor : per_row);
    return (exp(log_probabilities) - labels.chosen.to(g.dtype())) * share;
  };
  return Derivative(kCrossEntropy.derivative, std::move(result.loss))
      .wrt(logits, rule, log_probabilities, positions, classes, result.divisor);
}

Reduction reduction_of(const Call& call) { return static_cast<Reduction>(call.attributes[1]); }

Types types(const Call& call) {
  const Tensor& logits = call.operands[0];
  return {{reduction_of(call) == Reduction::None ? target_shape(logits) : Shape(), logits.dtype()}};
}

Tensors decomposition(const Call& call) {
  const Tensor& logits = call.operands[0];
  const int64_t dim = class_dim(logits);
  // The parts of a short row's softmax fuse with the pick.
  const auto normalise = logits.size(dim) <= compiler::kShortRow ? decompose : apply;
  const Tensor log_probabilities = normalise(kLogSoftmax, {{logits}, {dim}})[0];
  if (call.operands[2].defined() || real_attribute(call, 2) > 0)
    return {negative_log_likelihood({{log_probabilities, call.operands[1], call.operands[2]}, call.attributes})};
  return {plain_cross_entropy(logits, log_probabilities, call.operands[1], call.attributes[0], reduction_of(call))};
}

}  // namespace

Tensor negative_log_likelihood(const Call& call) {
  const Labels labels(class_positions(call.operands[0]), call.operands[1], call.attributes[0]);
  return likelihood(call.operands[0], labels, call.operands[2], reduction_of(call), real_attribute(call, 2)).loss;
}

const Definition kCrossEntropy{Prim::CrossEntropy, "NllLossBackward0", 1, types, decomposition};

}  // namespace treadle::composite
