#include <limits>

#include "composites/composite.hpp"
#include "ops/product.hpp"
#include "treadle/ops/dropout.hpp"

namespace treadle::composite {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// softmax(scale * scores + mask) along the rows. It is one fused kernel, and so is its derivative, which needs no
/// mask because a hidden weight is 0.
Tensor attention_weights(const Tensor& scores, double scale, const Tensor& mask, bool is_causal) {
  const bool is_additive = mask.defined() && mask.dtype() != DType::Bool;
  Tensor weights;
  {
    const NoGrad no_grad;
    Tensor visible = is_additive ? Tensor() : mask;
    if (is_causal) {
      const Tensor past = positions_along(scores, scores.dim() - 1, DType::Int32) <=
                          positions_along(scores, scores.dim() - 2, DType::Int32);
      visible = visible.defined() ? visible & past : past;
    }
    Tensor logits = scores * scale;
    if (is_additive) logits = logits + mask;
    if (visible.defined()) logits = where(visible, logits, kHidden);
    // In a row that is all hidden, every exponential is then 0, and so is every weight.
    const Tensor peak = maximum(amax(logits, -1, /*keepdim=*/true), lowest_value(logits.dtype()));
    const Tensor powers = exp(logits - peak);
    weights = powers * reciprocal(maximum(sum(powers, -1, /*keepdim=*/true), 1));
  }
  const auto rule = [](double factor) {
    return [factor](const Tensor& g, const Tensor& weights) {
      return (g - sum(g * weights, -1, /*keepdim=*/true)) * weights * factor;
    };
  };
  return Derivative("SoftmaxBackward0", std::move(weights))
      .wrt(scores, rule(scale), kResult)
      .wrt(mask, rule(1), kResult);
}

/// Repeats each head of `x` for its group of query heads.
Tensor with_query_heads(const Tensor& x, const Tensor& query) {
  if (x.dim() < 3 || query.dim() < 3 || x.size(-3) <= 1 || x.size(-3) >= query.size(-3)) return x;
  Shape shape = x.shape();
  shape.insert(x.dim() - 2, query.size(-3) / x.size(-3));
  return flatten(expand(unsqueeze(x, -3), shape), -4, -3);
}

bool has_rows_first(const Call& call) { return call.attributes[3] != 0; }

prim::ResultType result_like(const Call& call, Shape shape) {
  if (has_rows_first(call)) std::swap(shape[1], shape[2]);
  return {std::move(shape), call.operands[0].dtype()};
}

Types types(const Call& call) {
  const Tensor& query = call.operands[0];
  Shape shape = batch_of(query.shape());
  for (const Tensor& x : {call.operands[1], call.operands[2]}) {
    Shape batch = batch_of(x.shape());
    if (!batch.empty() && query.dim() > 2 && batch.back() < query.size(-3)) batch.back() = 1;
    shape = broadcast_shapes(shape, batch);
  }
  shape.push_back(query.size(-2));
  shape.push_back(call.operands[2].size(-1));
  return {result_like(call, std::move(shape))};
}

Tensors decomposition(const Call& call) {
  const Tensor& query = call.operands[0];
  // Scores in 16 bits would overflow or lose the differences that the softmax depends on.
  const Tensor keys = widened(with_query_heads(call.operands[1], query));
  const Tensor values = widened(with_query_heads(call.operands[2], query));
  Tensor weights = matrix_product(widened(query), matrix_transpose(keys));
  if (weights.numel() > 0)
    weights = attention_weights(weights, real_attribute(call, 0), call.operands[3], call.attributes[2] != 0);
  if (const double chance = real_attribute(call, 1); chance > 0) weights = dropout(weights, chance);
  const Tensor result = matrix_product(weights, values, kAttention.derivative).to(query.dtype());
  return {has_rows_first(call) ? contiguous(transpose(result, 1, 2)) : result};
}

Tensors gradients(const Call& call, const Tensors& /*results*/, const Tensors& of_outputs, const Needed& needed) {
  const auto turned = [&](const Tensor& x) { return has_rows_first(call) ? transpose(x, 1, 2) : x; };
  Tensors operands = call.operands;
  operands.push_back(turned(of_outputs[0].strides().back() == 1 ? of_outputs[0] : prim::copy(of_outputs[0])));
  const prim::Composite whole(Prim::AttentionGrad, operands, call.attributes);
  if (needed[3] || !whole.is_supported()) return {};
  Types all;
  for (std::size_t i = 0; i < 3; ++i) all.push_back(result_like(call, operands[i].shape()));
  Tensors found = whole.record(all);
  std::ranges::transform(found, found.begin(), turned);
  return found;
}

}  // namespace

const Definition kAttention{Prim::Attention, "ScaledDotProductAttentionBackward0", 1, types, decomposition, gradients};

}  // namespace treadle::composite
