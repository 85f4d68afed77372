// The products that particular layers are made of.

#include "ops/product.hpp"
#include "treadle/ops/indexing.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/ops/loss.hpp"
#include "treadle/ops/matmul.hpp"
#include "treadle/ops/sequences.hpp"
#include "treadle/ops/sorting.hpp"

namespace treadle {
namespace {

/// The sizes of the groups that end at `offs`, and then that of the rest of `length`.
Shape group_sizes(const Tensor& offs, int64_t length) {
  if (offs.dim() != 1 || offs.dtype() != DType::Int32) {
    fail("`offs` must be a vector of int32, not {} of {}", offs.dtype(), offs.shape());
  }
  // The meta device has no offsets to read, and the result's shape does not depend on them.
  std::vector<int64_t> ends =
      offs.device().type == DeviceType::Meta ? std::vector<int64_t>(offs.numel(), length) : offs.to_vector<int64_t>();
  ends.push_back(length);
  Shape sizes;
  int64_t start = 0;
  for (const int64_t end : ends) {
    if (end < start) fail("`offs` must ascend from 0 to at most {}, but {} comes before {}", length, start, end);
    sizes.push_back(end - std::exchange(start, end));
  }
  return sizes;
}

Tensor grouped_products(const Tensor& a, const Tensor& b, const Tensor& offs, const Tensor& bias) {
  if (!offs.defined()) return bias.defined() ? bmm(a, b) + unsqueeze(bias, -2) : bmm(a, b);
  const Shape sizes = group_sizes(offs, a.dim() == 3 ? b.size(1) : b.dim() == 3 ? a.size(0) : a.size(1));
  const int64_t groups = offs.numel();
  if (groups == 0 || (a.dim() == 3 && a.size(0) != groups) || (b.dim() == 3 && b.size(0) != groups)) {
    fail("`offs` has {} groups, which does not suit {} and {}", groups, a.shape(), b.shape());
  }
  const Tensors lefts = a.dim() == 3 ? unbind(a) : split_with_sizes(a, sizes, b.dim() == 3 ? 0 : 1);
  const Tensors rights = b.dim() == 3 ? unbind(b) : split_with_sizes(b, sizes, a.dim() == 3 ? 1 : 0);
  const Tensors shifts = bias.defined() ? unbind(expand(bias, {groups, b.size(-1)})) : Tensors(groups);
  Tensors products;
  for (int64_t i = 0; i < groups; ++i) {
    const Tensor product = mm(lefts[i], rights[i]);
    products.push_back(shifts[i].defined() ? product + shifts[i] : product);
  }
  if (a.dim() == b.dim()) return stack(products);
  const int64_t jagged = a.dim() == 2 ? 0 : 1;
  Shape rest = products[0].shape();
  rest[jagged] = sizes.back();
  products.push_back(zeros(rest, options_like(a)));
  return cat(products, jagged);
}

}  // namespace

Tensor grouped_mm(const Tensor& mat_a, const Tensor& mat_b, const Tensor& offs, const Tensor& bias,
                  std::optional<DType> out_dtype) {
  TREADLE_OP(mat_a, mat_b, offs, bias, out_dtype);
  if (mat_a.dim() < 2 || mat_a.dim() > 3 || mat_b.dim() < 2 || mat_b.dim() > 3 || mat_a.size(-1) != mat_b.size(-2)) {
    fail("cannot multiply {} by {}: both must be matrices or stacks of them, with one inner size", mat_a.shape(),
         mat_b.shape());
  }
  if (offs.defined() != (mat_a.dim() == 2 || mat_b.dim() == 2)) {
    fail("`offs` is for a matrix among the operands, and only then; they are {} and {}", mat_a.shape(), mat_b.shape());
  }
  require_multipliable(mat_a, "mat_a", mat_b, "mat_b");
  const DType dtype = out_dtype.value_or(mat_a.dtype());
  const DType wide = promote_types(dtype, mat_a.dtype());
  return grouped_products(mat_a.to(wide), mat_b.to(wide), offs, bias).to(dtype);
}

namespace {

Tensor bilinear(const Tensor& input1, const Tensor& input2, const Tensor& weight, const Tensor& bias) {
  const auto leading = [](const Tensor& x) { return Shape(x.shape().begin(), x.shape().end() - 1); };
  if (weight.dim() != 3 || input1.dim() == 0 || input2.dim() == 0 || leading(input1) != leading(input2) ||
      input1.size(-1) != weight.size(1) || input2.size(-1) != weight.size(2)) {
    fail("the inputs and `weight` must be [..., A], [..., B] and [out, A, B], not {}, {} and {}", input1.shape(),
         input2.shape(), weight.shape());
  }
  if (bias.defined() && bias.shape() != Shape{weight.size(0)}) {
    fail("`bias` must have the shape [{}], but it is {}", weight.size(0), bias.shape());
  }
  require_multipliable(input1, "input1", weight, "weight");
  require_multipliable(input2, "input2", weight, "weight");
  const Tensor halves = unflatten(linear(widened(input2), flatten(widened(weight), 0, 1)), -1, leading(weight));
  const Tensor products = sum(halves * unsqueeze(widened(input1), -2), -1);
  return (bias.defined() ? products + bias : products).to(weight.dtype());
}

Tensor pdist(const Tensor& input, double p) {
  TREADLE_OP(input, p);
  if (input.dim() != 2) fail("`input` must be a matrix, not of shape {}", input.shape());
  const Tensor distances = door::call("cdist", {input, input, p});
  const int64_t rows = input.size(0);
  // The pairs of row i begin at firsts[i].
  const TensorOptions integers{.dtype = DType::Int64, .device = input.device()};
  const Tensor i = arange(rows, integers);
  const Tensor firsts = floor_divide(i * (2 * rows - 1 - i), 2);
  const Tensor pairs = arange(rows * (rows - 1) / 2, integers);
  const Tensor row = searchsorted(firsts, pairs, /*right=*/true) - 1;
  return named("PdistBackward0", index(distances, {row, pairs - index(firsts, {row}) + row + 1}));
}

Tensor linear_cross_entropy(const Tensor& input, const Tensor& linear_weight, const Tensor& target,
                            const Tensor& linear_bias, const Tensor& weight, std::string_view reduction,
                            std::optional<int64_t> ignore_index, double label_smoothing) {
  if (input.dim() < 1 || input.dim() > 2 || linear_weight.dim() < 2 || (linear_weight.dim() > 2 && input.dim() == 1)) {
    fail("`input` and `linear_weight` must be [N, in] and [C, ..., in], or [in] and [C, in], not {} and {}",
         input.shape(), linear_weight.shape());
  }
  const Shape outputs(linear_weight.shape().begin(), linear_weight.shape().end() - 1);
  if (linear_bias.defined() && linear_bias.shape() != outputs) {
    fail("`linear_bias` must have the shape {}, but it is {}", outputs, linear_bias.shape());
  }
  const Tensor logits =
      linear(input, flatten(linear_weight, 0, -2), linear_bias.defined() ? flatten(linear_bias) : Tensor());
  return cross_entropy(unflatten(logits, -1, outputs), target, weight, ignore_index.value_or(-100), reduction,
                       label_smoothing);
}

const table::Rows kRows{
    table::op<grouped_mm>("(mat_a, mat_b, *, offs=None, bias=None, out_dtype=None)", kFunctional,
                          "One matrix product for each group, as a mixture of experts needs."),
    table::op<bilinear>("(input1, input2, weight, bias=None)", kFunction | kFunctional | kLowPrecision,
                        "input1 @ weight[i] @ input2 + bias[i] for each output i."),
    table::op<pdist>("(input, p=2)", kFunction | kFunctional | kFullPrecision,
                     "The p-norm of the difference of each pair of rows."),
    table::op<linear_cross_entropy>("(input, linear_weight, target, *, linear_bias=None, weight=None, "
                                    "reduction='mean', ignore_index=None, label_smoothing=0.0, ~options=None)",
                                    kFunctional, "cross_entropy of linear(input, linear_weight, linear_bias)."),
};

}  // namespace
}  // namespace treadle
