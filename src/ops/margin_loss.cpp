// The less common losses: those that ask for a margin between scores, and two likelihoods. They are in the table alone.

#include <cmath>
#include <limits>
#include <numbers>

#include "ops/loss_reduction.hpp"
#include "treadle/ops/activation.hpp"
#include "treadle/ops/indexing.hpp"
#include "treadle/ops/rearrange.hpp"
#include "treadle/ops/scan.hpp"
#include "treadle/ops/sorting.hpp"
#include "treadle/ops/statistics.hpp"

namespace treadle {
namespace {

using Text = std::string_view;
using enum DType;

Tensor reduced(Tensor losses, Text reduction, DType dtype) {
  return reduce_losses(std::move(losses), parse_reduction(reduction), dtype);
}

void require_one_rank(const Tensor& a, const Tensor& b, const Tensor& c) {
  if (a.dim() != b.dim() || a.dim() != c.dim()) {
    fail("the three tensors must have as many dimensions, but are {}, {} and {}", a.shape(), b.shape(), c.shape());
  }
}

Tensor soft_margin_loss(const Tensor& input, const Tensor& target, Flag size_average, Flag reduce, Text reduction) {
  require_floating(input);
  const Tensor x = widened(input);
  return reduced(-logsigmoid(x * target.to(x.dtype())), chosen_reduction(size_average, reduce, reduction),
                 input.dtype());
}

Tensor hinge_embedding_loss(const Tensor& input, const Tensor& target, double margin, Flag size_average, Flag reduce,
                            Text reduction) {
  require_floating(input);
  const Tensor x = widened(input);
  return reduced(where(target != 1, clamp(margin - x, 0), 0) + where(target != -1, x, 0),
                 chosen_reduction(size_average, reduce, reduction), input.dtype());
}

Tensor margin_ranking_loss(const Tensor& input1, const Tensor& input2, const Tensor& target, double margin,
                           Flag size_average, Flag reduce, Text reduction) {
  require_one_rank(input1, input2, target);
  const DType dtype = floating_dtype(promote_types(result_type(input1, input2), target.dtype()));
  return reduced(clamp(-widened(target) * (widened(input1) - widened(input2)) + margin, 0),
                 chosen_reduction(size_average, reduce, reduction), dtype);
}

Tensor cosine_embedding_loss(const Tensor& input1, const Tensor& input2, const Tensor& target, double margin,
                             Flag size_average, Flag reduce, Text reduction) {
  if (target.dim() > 1 || input1.dim() != target.dim() + 1 || input2.dim() != input1.dim()) {
    fail("the inputs and `target` must be [N, D] and [N], or [D] and [], not {}, {} and {}", input1.shape(),
         input2.shape(), target.shape());
  }
  constexpr double kLeastSquare = 1e-12F;
  const Tensor a = widened(input1);
  const Tensor b = widened(input2);
  const Tensor cosine = sum(a * b, -1) / sqrt((sum(a * a, -1) + kLeastSquare) * (sum(b * b, -1) + kLeastSquare));
  return reduced(where(target == 1, 1 - cosine, 0) + where(target == -1, clamp(cosine - margin, 0), 0),
                 chosen_reduction(size_average, reduce, reduction), floating_dtype(result_type(input1, input2)));
}

/// The triplet loss, from the distances of the positive and the negative, and for a swap that between the two.
Tensor triplet_loss_of_distances(const Tensor& positive, const Tensor& negative, const Tensor& between, double margin,
                                 Text reduction) {
  if (!(margin > 0)) fail(ErrorKind::Value, "`margin` must be positive, not {}", margin);
  const Tensor nearest = between.defined() ? minimum(negative, between) : negative;
  return reduced(clamp(widened(positive) + margin - widened(nearest), 0), reduction, floating_dtype(positive.dtype()));
}

Tensor triplet_margin_loss(const Tensor& anchor, const Tensor& positive, const Tensor& negative, double margin,
                           double p, double eps, bool swap, Flag size_average, Flag reduce, Text reduction) {
  require_one_rank(anchor, positive, negative);
  const auto distance = [&](const Tensor& a, const Tensor& b) { return norm(widened(a) - widened(b) + eps, p, -1); };
  const DType dtype = floating_dtype(promote_types(result_type(anchor, positive), negative.dtype()));
  return triplet_loss_of_distances(distance(anchor, positive), distance(anchor, negative),
                                   swap ? distance(positive, negative) : Tensor(), margin,
                                   chosen_reduction(size_average, reduce, reduction))
      .to(real_dtype(dtype));
}

/// The scores of [N, C], [C] or [] as a wide matrix.
Tensor score_rows(const Tensor& input, const Tensor& target) {
  require_floating(input);
  if (input.dim() > 2 || (input.dim() > 0 && input.size(-1) == 0)) {
    fail("`input` must be [N, C] or [C], with at least one class, not {}", input.shape());
  }
  if (target.dtype() != Int64) fail("`target` must be int64, not {}", target.dtype());
  return widened(input.dim() == 2 ? input : reshape(input, {1, -1}));
}

Tensor multi_margin_loss(const Tensor& input, const Tensor& target, int64_t p, double margin, const Tensor& weight,
                         Flag size_average, Flag reduce, Text reduction) {
  if (p != 1 && p != 2) fail(ErrorKind::Value, "`p` must be 1 or 2, not {}", p);
  const Tensor x = score_rows(input, target);
  if (target.dim() > 1 || target.numel() != x.size(0)) {
    fail("`target` {} must have a class for each row of `input` {}", target.shape(), input.shape());
  }
  if (weight.defined() && weight.shape() != Shape{x.size(1)}) {
    fail(weight.dim() == 1 ? ErrorKind::Runtime : ErrorKind::Value,
         "`weight` {} must have an element for each class of `input` {}", weight.shape(), input.shape());
  }
  const Tensor classes = reshape(target, {x.size(0), 1});
  const Tensor gaps = margin - gather(x, 1, classes) + x;
  const Tensor counted = where((gaps > 0) & (arange(x.size(1), options_like(target)) != classes), gaps, 0);
  Tensor losses = mean(p == 1 ? counted : counted * counted, 1);
  if (weight.defined()) losses = losses * widened(gather(weight.detach(), 0, flatten(target)));
  return reduced(reshape(losses, target.shape()), chosen_reduction(size_average, reduce, reduction), input.dtype());
}

Tensor multilabel_margin_loss(const Tensor& input, const Tensor& target, Flag size_average, Flag reduce,
                              Text reduction) {
  const Tensor x = score_rows(input, target).to(Float64);
  if (input.dim() == 2 ? target.shape() != input.shape() : target.dim() > 1 || target.numel() != input.numel()) {
    fail("`target` {} must have the shape of `input` {}", target.shape(), input.shape());
  }
  const int64_t count = x.size(1);
  const Tensor listed = reshape(target, x.shape());
  const Tensor is_label = cumsum(listed < 0, 1) == 0;
  const Tensor labels = where(listed == -1, 0, listed);
  const Tensor floors = gather(x, 1, labels) - 1;
  const Tensor mentions = scatter_add(zeros_like(labels), 1, labels, is_label.to(Int64));
  // With the other classes' scores in order, those above a label's floor are a tail, so no pair has to be formed.
  constexpr double kLeftOut = -std::numeric_limits<double>::infinity();
  const Tensor others = sort(where((mentions == 0) & ~isnan(x), x, kLeftOut), 1)[0];
  const Tensor above = count - searchsorted(others.detach(), floors.detach(), /*right=*/true);
  const Tensor tails = gather(pad(cumsum(flip(others, 1), 1), {1, 0}), 1, above);
  const Tensor losses = sum(where(is_label & (above > 0), tails - above * floors, 0), 1) / count;
  return reduced(input.dim() == 2 ? losses : squeeze(losses, 0), chosen_reduction(size_average, reduce, reduction),
                 input.dtype());
}

Tensor multilabel_soft_margin_loss(const Tensor& input, const Tensor& target, const Tensor& weight, Flag size_average,
                                   Flag reduce, Text reduction) {
  require_floating(input);
  const Tensor x = widened(input);
  const Tensor y = widened(target);
  Tensor terms = -(y * logsigmoid(x) + (1 - y) * logsigmoid(-x));
  if (weight.defined()) terms = terms * widened(weight);
  return reduced(sum(terms, input.dim() - 1) / input.size(-1), chosen_reduction(size_average, reduce, reduction),
                 result_type(input, target));
}

Tensor poisson_nll_loss(const Tensor& input, const Tensor& target, bool log_input, bool full, Flag size_average,
                        double eps, Flag reduce, Text reduction) {
  const Tensor x = widened(input);
  const Tensor y = widened(target);
  Tensor losses = log_input ? exp(x) - y * x : x - y * log(x + eps);
  if (full) {
    const Tensor is_large = y > 1;
    const Tensor n = where(is_large, y, 1);
    losses = losses + where(is_large, n * log(n) - n + log(n * (2 * std::numbers::pi)) * 0.5, 0);
  }
  return reduced(std::move(losses), chosen_reduction(size_average, reduce, reduction),
                 floating_dtype(result_type(input, target)));
}

/// `var` with the rank of `input`.
Tensor aligned_variance(const Tensor& input, const Tensor& var) {
  const Tensor aligned = var.dim() == input.dim() - 1 ? unsqueeze(var, -1) : var;
  int differing = 0;
  for (int64_t dim = 0; aligned.dim() == input.dim() && dim < input.dim(); ++dim) {
    differing += aligned.size(dim) != input.size(dim);
  }
  if (aligned.dim() != input.dim() || differing > 1 || !broadcasts_to(aligned.shape(), input.shape())) {
    fail(ErrorKind::Value, "`var` {} must have the shape of `input` {}, but for one size of 1 or the last dimension",
         var.shape(), input.shape());
  }
  return aligned;
}

Tensor gaussian_nll_loss(const Tensor& input, const Tensor& target, const Operand& var, bool full, double eps,
                         Text reduction) {
  TREADLE_OP(input, target, var, full, eps, reduction);
  require_floating(input);
  const Tensor given = widened(var.is_tensor() ? aligned_variance(input, var.tensor())
                                               : treadle::full({}, var.scalar(), options_like(input)));
  const Tensor negatives = sum(given < 0);
  const Tensor zero =
      prim::checked(negatives, negatives == 0, ErrorKind::Value, "`var` must not be negative, but {} of it are");
  // The floor passes the gradient on.
  const Tensor variance =
      Derivative("CloneBackward0", clamp(given.detach(), eps)).wrt(given, [](const Tensor& g) { return g; });
  Tensor losses = (log(variance) + square(widened(input) - widened(target)) / variance) * 0.5 + zero;
  if (full) losses = losses + std::log(2 * std::numbers::pi) / 2;
  return reduced(std::move(losses), reduction, result_type(input, target));
}

constexpr unsigned kLoss = kFunctional | kFullPrecision;

const table::Rows kRows{
    table::op<soft_margin_loss>("(input, target, size_average=None, reduce=None, reduction='mean')",
                                kLoss | kKeepsOrder, "log(1 + exp(-target * input))."),
    table::op<hinge_embedding_loss>("(input, target, margin=1.0, size_average=None, reduce=None, reduction='mean')",
                                    kLoss | kKeepsOrder,
                                    "input where target is 1, and max(0, margin - input) where it is -1."),
    table::op<margin_ranking_loss>(
        "(input1, input2, target, margin=0, size_average=None, reduce=None, reduction='mean')", kLoss | kKeepsOrder,
        "max(0, margin - target * (input1 - input2))."),
    table::op<cosine_embedding_loss>(
        "(input1, input2, target, margin=0, size_average=None, reduce=None, reduction='mean')", kLoss,
        "1 - cosine where target is 1, and max(0, cosine - margin) where it is -1."),
    table::op<triplet_margin_loss>("(anchor, positive, negative, margin=1.0, p=2, eps=1e-06, swap=False, "
                                   "size_average=None, reduce=None, reduction='mean')",
                                   kLoss, "max(0, margin + the positive's distance - the negative's)."),
    table::op<triplet_loss_of_distances>("(positive, negative, between=None, margin=1.0, reduction='mean')",
                                         kPrivate | kFullPrecision, "The triplet loss, from distances."),
    table::op<multi_margin_loss>(
        "(input, target, p=1, margin=1.0, weight=None, size_average=None, reduce=None, reduction='mean')", kLoss,
        "The mean over the wrong classes of max(0, margin - the right one's score + theirs) ** p."),
    table::op<multilabel_margin_loss>("(input, target, size_average=None, reduce=None, reduction='mean')", kLoss,
                                      "The hinge loss of each class that a row of target lists before its first -1."),
    table::op<multilabel_soft_margin_loss>(
        "(input, target, weight=None, size_average=None, reduce=None, reduction='mean')", kLoss,
        "The mean over the classes of binary_cross_entropy_with_logits."),
    table::op<poisson_nll_loss>("(input, target, log_input=True, full=False, size_average=None, eps=1e-08, "
                                "reduce=None, reduction='mean')",
                                kLoss | kKeepsOrder, "The negative log-likelihood of counts under Poisson rates."),
    table::op<gaussian_nll_loss>("(input, target, var, full=False, eps=1e-06, reduction='mean')", kLoss | kKeepsOrder,
                                 "The negative log-likelihood of target under normal distributions."),
};

}  // namespace
}  // namespace treadle
