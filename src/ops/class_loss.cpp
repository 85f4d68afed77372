// Losses over a dimension of classes.

#include "composites/classes.hpp"
#include "composites/composite.hpp"
#include "ops/loss_reduction.hpp"
#include "treadle/ops/activation.hpp"
#include "treadle/ops/loss.hpp"

namespace treadle {
namespace {

/// The shape of `input` with one element for each row of classes.
Shape row_shape(const Tensor& input) {
  Shape shape = input.shape();
  shape[class_dim(input)] = 1;
  return shape;
}

void check_scores(const Tensor& input) {
  require_floating(input);
  if (input.dim() == 0) fail("`input` must be [C], [N, C] or [N, C, ...], not a scalar");
}

/// The checked `target`, as int64 of `row_shape(input)`.
Tensor classes_of(const Tensor& target, const Tensor& input, int64_t ignore_index) {
  const bool single = input.dim() == 1 && target.shape() == Shape{1};
  if (!single && target.shape() != target_shape(input)) {
    const bool batches_differ = input.dim() > 1 && (target.dim() == 0 || target.size(0) != input.size(0));
    fail(batches_differ ? ErrorKind::Value : ErrorKind::Runtime,
         "`input` {} needs classes of shape {}, but `target` is {}", input.shape(), target_shape(input),
         target.shape());
  }
  if (target.dtype() != DType::Int64 && target.dtype() != DType::UInt8) {
    fail("the classes in `target` must be int64, not {}; convert them with .long()", target.dtype());
  }
  prim::common_device({input, target});
  const int64_t count = input.size(class_dim(input));
  const auto message = [count] { return fmt::format("target {{}} is out of bounds for {} classes", count); };
  const Tensor classes =
      prim::checked_range(prim::cast(target, DType::Int64), 0, count - 1, ErrorKind::Index, message, ignore_index);
  return prim::reshape(classes, row_shape(input));
}

/// `weight`, wide and along the classes of `input`.
Tensor class_weights(const Tensor& weight, const Tensor& input) {
  if (!weight.defined()) return weight;
  const int64_t dim = class_dim(input);
  if (weight.shape() != Shape{input.size(dim)}) {
    fail("`weight` must have one element for each of the {} classes, but has shape {}", input.size(dim),
         weight.shape());
  }
  require_floating(weight, "weight");
  Shape shape(input.shape().size(), 1);
  shape[dim] = input.size(dim);
  return widened(reshape(weight, shape));
}

composite::Call against_classes(const Tensor& input, const Tensor& target, const Tensor& weight, int64_t ignore_index,
                                Reduction reduction, double smoothing) {
  require_same_dtype(input, "input", weight, "weight");
  return {{widened(input), classes_of(target, input, ignore_index), class_weights(weight, input)},
          {ignore_index, static_cast<int64_t>(reduction), composite::attribute_of(smoothing)}};
}

Tensor soft_cross_entropy(const Tensor& input, const Tensor& target, const Tensor& weights, int64_t ignore_index,
                          Reduction reduction, double smoothing) {
  if (!is_floating(target.dtype())) {
    fail("`target` has the shape of `input`, {}, so it must hold probabilities, not {}", input.shape(), target.dtype());
  }
  if (ignore_index >= 0) fail("`ignore_index` does not apply to a `target` of probabilities");
  const int64_t dim = class_dim(input);
  Tensor shares = widened(target);
  if (smoothing > 0) shares = shares * (1 - smoothing) + smoothing / static_cast<double>(input.size(dim));
  if (weights.defined()) shares = shares * weights;
  const Tensor rows = -sum(log_softmax(widened(input), dim) * shares, dim);
  return reduce_losses(rows, reduction, result_type(input, target));
}

}  // namespace

Tensor cross_entropy(const Tensor& input, const Tensor& target, const Tensor& weight, int64_t ignore_index,
                     std::string_view reduction, double label_smoothing) {
  TREADLE_OP(input, target, weight, std::nullopt, ignore_index, std::nullopt, reduction, label_smoothing);
  const Reduction how = parse_reduction(reduction);
  check_scores(input);
  if (!(label_smoothing >= 0 && label_smoothing <= 1)) {
    fail("`label_smoothing` must be between 0 and 1, not {}", label_smoothing);
  }
  if (target.shape() == input.shape() && !(input.shape() == Shape{1} && is_integral(target.dtype()))) {
    return soft_cross_entropy(input, target, class_weights(weight, input), ignore_index, how, label_smoothing);
  }
  Tensor loss = composite::apply(composite::kCrossEntropy,
                                 against_classes(input, target, weight, ignore_index, how, label_smoothing))[0];
  return named(label_smoothing > 0 ? "AddBackward0" : "NllLossBackward0", rounded(std::move(loss), input.dtype()));
}

Tensor nll_loss(const Tensor& input, const Tensor& target, const Tensor& weight, int64_t ignore_index,
                std::string_view reduction) {
  TREADLE_OP(input, target, weight, std::nullopt, ignore_index, std::nullopt, reduction);
  const Reduction how = parse_reduction(reduction);
  check_scores(input);
  Tensor loss = composite::negative_log_likelihood(against_classes(input, target, weight, ignore_index, how, 0));
  return named("NllLossBackward0", rounded(std::move(loss), input.dtype()));
}

namespace {

Tensor cross_entropy_row(const Tensor& input, const Tensor& target, const Tensor& weight, Flag size_average,
                         int64_t ignore_index, Flag reduce, std::string_view reduction, double label_smoothing) {
  return cross_entropy(input, target, weight, ignore_index, chosen_reduction(size_average, reduce, reduction),
                       label_smoothing);
}

Tensor nll_loss_row(const Tensor& input, const Tensor& target, const Tensor& weight, Flag size_average,
                    int64_t ignore_index, Flag reduce, std::string_view reduction) {
  return nll_loss(input, target, weight, ignore_index, chosen_reduction(size_average, reduce, reduction));
}

const table::Rows kRows{
    table::op<cross_entropy_row>("cross_entropy(input, target, weight=None, size_average=None, ignore_index=-100, "
                                 "reduce=None, reduction='mean', label_smoothing=0.0)",
                                 kFunctional | kFullPrecision,
                                 "The cross entropy of logits against classes or probabilities."),
    table::op<nll_loss_row>(
        "nll_loss(input, target, weight=None, size_average=None, ignore_index=-100, reduce=None, reduction='mean')",
        kFunctional | kFullPrecision, "The negative log-likelihood of classes, from log-probabilities."),
};

}  // namespace
}  // namespace treadle
