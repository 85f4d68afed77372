#include <limits>

#include "composites/composite.hpp"
#include "core/draws.hpp"
#include "ops/dropout.hpp"
#include "ops/product.hpp"
#include "tensor/batching.hpp"
#include "treadle/autograd.hpp"
#include "treadle/ops/creation.hpp"

namespace treadle::composite {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();
/// Fewer weights than this are kept for the backward pass.
constexpr int64_t kFewestScoresForBlocks = 1 << 22;
constexpr int64_t kScoresInBlock = 1 << 24;

/// softmax(scale * scores + mask) along the rows. It is one fused kernel, and so is its derivative, which needs no
/// mask because a hidden weight is 0.
Tensor attention_weights(const Tensor& scores, double scale, const Tensor& mask, bool is_causal, int64_t first_row) {
  const bool is_additive = mask.defined() && mask.dtype() != DType::Bool;
  Tensor weights;
  {
    const NoGrad no_grad;
    Tensor visible = is_additive ? Tensor() : mask;
    if (is_causal) {
      const Tensor rows = positions_along(scores, scores.dim() - 2, DType::Int32);
      const Tensor past =
          positions_along(scores, scores.dim() - 1, DType::Int32) <= (first_row > 0 ? rows + first_row : rows);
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

/// [..., l]
Shape rows_of(const Call& call) {
  const Tensor& query = call.operands[0];
  Shape shape = batch_of(query.shape());
  for (const Tensor& x : {call.operands[1], call.operands[2]}) {
    Shape batch = batch_of(x.shape());
    if (!batch.empty() && query.dim() > 2 && batch.back() < query.size(-3)) batch.back() = 1;
    shape = broadcast_shapes(shape, batch);
  }
  shape.push_back(query.size(-2));
  return shape;
}

Types types(const Call& call) {
  Shape statistics = rows_of(call);
  Shape output = statistics;
  statistics.push_back(1);
  output.push_back(call.operands[2].size(-1));
  return {result_like(call, std::move(output)), {std::move(statistics), DType::Float32}};
}

/// Attention of wide operands with as many heads, whose first query is at `first_row`.
Tensor attend(const Tensors& x, const ir::Attributes& attributes, int64_t first_row,
              const std::optional<Generator>& draws) {
  const Call call{{}, attributes};
  Tensor weights = matrix_product(x[0], matrix_transpose(x[1]));
  if (weights.numel() > 0)
    weights = attention_weights(weights, real_attribute(call, 0), x[3], attributes[2] != 0, first_row);
  if (const double chance = real_attribute(call, 1); chance > 0) weights = dropout_from(draws, weights, chance);
  return matrix_product(weights, x[2], kAttention.derivative);
}

/// Stretches of the rows of attention. They are in row-major order, so dropout draws for each score what it would for
/// all at once.
class Blocks {
 public:
  Blocks(Shape rows, int64_t keys) : rows_(std::move(rows)), lengths_(rows_) {
    int64_t room = std::max<int64_t>(kScoresInBlock / keys, 1);
    for (std::size_t dim = rows_.size(); dim-- > 0; room = std::max<int64_t>(room / rows_[dim], 1))
      lengths_[dim] = std::min(rows_[dim], room);
  }

  /// `part` cuts the block out of an array of [..., l, columns], or, unless `has_rows`, of [..., s, columns].
  void for_each(const auto& visit) const {
    for (Shape start(rows_.size(), 0); start[0] < rows_[0];) {
      const auto part = [&](Tensor x, bool has_rows) {
        for (int64_t back = has_rows ? 1 : 2; x.defined() && back < x.dim(); ++back) {
          const std::size_t dim = rows_.size() - back;
          if (x.size(-1 - back) > 1)
            x = narrow(x, -1 - back, start[dim], std::min(lengths_[dim], rows_[dim] - start[dim]));
        }
        return x;
      };
      visit(part, start.back());
      for (std::size_t dim = rows_.size() - 1; (start[dim] += lengths_[dim]) >= rows_[dim] && dim > 0;)
        start[dim--] = 0;
    }
  }

 private:
  Shape rows_;
  Shape lengths_;
};

constexpr bool kHasRows[] = {true, false, false, true};

/// `attend` in linear memory: the backward pass finds each block's weights again.
Tensor attend_in_blocks(const Tensors& x, const ir::Attributes& attributes, Shape shape) {
  const Blocks blocks(shape, x[1].size(-2));
  const Generator::State first_draw =
      reserve_draws(default_generator(), attributes[1] == 0 ? 0 : numel(shape) * x[1].size(-2));
  const auto for_each_block = [=](const Tensors& whole, const auto& visit) {
    std::optional<Generator> draws;
    if (attributes[1] != 0) draws.emplace(0).set_state(first_draw);
    blocks.for_each([&](const auto& part, int64_t first_row) {
      Tensors parts;
      for (std::size_t i = 0; i < whole.size(); ++i) parts.push_back(part(whole[i], kHasRows[i]));
      visit(part, parts, [&] { return attend(parts, attributes, first_row, draws); });
    });
  };
  shape.push_back(x[2].size(-1));
  const Tensor result = prim::empty(shape, x[0].dtype(), x[0].device());
  {
    const NoGrad no_grad;
    for_each_block(
        x, [&](const auto& part, Tensors& /*parts*/, const auto& compute) { part(result, true).copy_(compute()); });
  }
  const auto rule = [for_each_block](const Tensors& of_result, const Needed& needed, const Tensor& query,
                                     const Tensor& key, const Tensor& value, const Tensor& mask) {
    const Tensors whole{query, key, value, mask};
    const bool is_differentiated = is_grad_enabled();
    Tensors totals(whole.size());
    for (std::size_t i = 0; i < whole.size(); ++i) {
      if (needed[i]) totals[i] = zeros(whole[i].shape(), {.dtype = query.dtype(), .device = query.device()});
    }
    const GradMode recording(true);
    for_each_block(whole, [&](const auto& part, Tensors& parts, const auto& compute) {
      Tensors wanted;
      for (std::size_t i = 0; i < whole.size(); ++i) {
        // The copies keep each gradient partial, where one operand depends on another.
        if (needed[i]) wanted.push_back(parts[i] = clone(parts[i]));
      }
      const Tensors found =
          autograd::grad({compute()}, wanted, {part(of_result[0], true)}, {.create_graph = is_differentiated});
      const GradMode outer(is_differentiated);
      for (std::size_t i = 0, next = 0; i < whole.size(); ++i) {
        if (needed[i]) part(totals[i], kHasRows[i]) += found[next++];
      }
    });
    return totals;
  };
  joint_derivative(kAttention.derivative, x, {result}, rule, x[0], x[1], x[2], x[3]);
  return result;
}

bool goes_in_blocks(const Tensors& x, const Shape& rows, bool has_dropout) {
  if (numel(rows) * x[1].size(-2) < kFewestScoresForBlocks || x[2].numel() == 0) return false;
  if (std::ranges::any_of(x, [](const Tensor& operand) { return operand.defined() && is_batched(operand); }))
    return false;
  // The draws could not be repeated where a loop or `vmap` has a say in them, or where values share them.
  const Shape scores = broadcast_shapes(batch_of(x[0].shape()), batch_of(x[1].shape()));
  return !has_dropout ||
         (!engine::is_in_round() && levels_that_draw_apart().empty() && numel(scores) * rows.back() == numel(rows));
}

Tensors decomposition(const Call& call) {
  const Tensor& query = call.operands[0];
  // Scores in 16 bits would overflow or lose the differences that the softmax depends on.
  const Tensors x{widened(query), widened(with_query_heads(call.operands[1], query)),
                  widened(with_query_heads(call.operands[2], query)), call.operands[3]};
  const Shape rows = rows_of(call);
  const Tensor wide = goes_in_blocks(x, rows, call.attributes[1] != 0) ? attend_in_blocks(x, call.attributes, rows)
                                                                       : attend(x, call.attributes, 0, std::nullopt);
  const Tensor result = wide.to(query.dtype());
  return {has_rows_first(call) ? contiguous(transpose(result, 1, 2)) : result};
}

Tensors gradients(const Call& call, const Tensors& results, const Tensors& of_outputs, const Needed& needed) {
  if (needed[3]) return {};
  const auto turned = [&](const Tensor& x) { return has_rows_first(call) ? transpose(x, 1, 2) : x; };
  Tensors operands = call.operands;
  operands.push_back(turned(of_outputs[0].strides().back() == 1 ? of_outputs[0] : prim::copy(of_outputs[0])));
  operands.push_back(turned(results[0]));
  operands.push_back(results[1]);
  const prim::Composite whole(Prim::AttentionGrad, operands, call.attributes);
  if (!whole.is_supported()) return {};
  Types all;
  for (std::size_t i = 0; i < 3; ++i) all.push_back(result_like(call, operands[i].shape()));
  Tensors found = whole.record(all);
  std::ranges::transform(found, found.begin(), turned);
  return found;
}

}  // namespace

const Definition kAttention{Prim::Attention, "ScaledDotProductAttentionBackward0", 1, types, decomposition, gradients};

}  // namespace treadle::composite
