#include "treadle/ops/attention.hpp"

#include <cmath>
#include <limits>

#include "ops/product.hpp"
#include "tensor/order.hpp"
#include "treadle/ops/dropout.hpp"
#include "treadle/ops/join.hpp"

namespace treadle {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// softmax(scale * scores + mask) along the rows. It is one fused kernel, and so is its derivative, which needs no
/// mask because a hidden weight is 0. Under a causal mask, the first row sees `first_seen` keys.
Tensor attention_weights(const Tensor& scores, double scale, const Tensor& mask, std::optional<int64_t> first_seen) {
  const bool is_additive = mask.defined() && mask.dtype() != DType::Bool;
  Tensor weights;
  {
    const NoGrad no_grad;
    Tensor visible = is_additive ? Tensor() : mask;
    if (first_seen) {
      const Tensor past = positions_along(scores, scores.dim() - 1, DType::Int32) <
                          positions_along(scores, scores.dim() - 2, DType::Int32) + *first_seen;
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

struct Attention {
  /// The result for the queries from `first` on, which are `queries`.
  Tensor of(const Tensor& queries, int64_t first = 0) const {
    const int64_t count = queries.size(-2);
    const bool is_block = count < query_count;
    const int64_t seen = is_block && is_causal ? std::min(first + count, keys.size(-2)) : keys.size(-2);
    const Tensor scores = matrix_product(queries, matrix_transpose(part(keys, -2, 0, seen)));
    Tensor weights = scores;
    if (scores.numel() > 0) {
      const Tensor own_mask = mask.defined() ? part(part(mask, -2, first, count), -1, 0, seen) : mask;
      weights = attention_weights(scores, scale, own_mask, is_causal ? std::optional(first + 1) : std::nullopt);
    }
    if (dropout_p > 0) weights = dropout(weights, dropout_p);
    return matrix_product(weights, part(values, -2, 0, seen), kDerivativeName);
  }

  /// A block of queries at a time. Its scores stay in the cache, and leave out the keys that it cannot see.
  Tensor in_blocks(const Tensor& queries) const {
    Tensors blocks = split(queries, kQueryBlock, -2);
    for (int64_t i = 0; i < std::ssize(blocks); ++i) blocks[i] = of(blocks[i], i * kQueryBlock);
    return named(kDerivativeName, cat(blocks, -2));
  }

  /// A range of a dimension, unless that is broadcast.
  static Tensor part(const Tensor& x, int64_t dim, int64_t first, int64_t count) {
    const bool is_whole = x.dim() < -dim || x.size(dim) == 1 || x.size(dim) == count;
    return is_whole ? x : narrow(x, dim, first, count);
  }

  static constexpr const char* kDerivativeName = "ScaledDotProductAttentionBackward0";
  static constexpr int64_t kQueryBlock = 128;

  Tensor keys;
  Tensor values;
  Tensor mask;
  int64_t query_count;
  double scale;
  double dropout_p;
  bool is_causal;
};

/// Repeats each head of `x` for its group of query heads.
Tensor with_query_heads(const Tensor& x, std::string_view name, const Tensor& query) {
  const int64_t heads = x.size(-3);
  const int64_t wanted = query.size(-3);
  if (heads == wanted || heads == 1) return x;
  if (heads == 0 || wanted % heads != 0) {
    fail("the {} heads of `{}` must divide the {} heads of `query`", heads, name, wanted);
  }
  Shape shape = x.shape();
  shape.insert(x.dim() - 2, wanted / heads);
  return flatten(expand(unsqueeze(x, -3), shape), -4, -3);
}

void require_matching(const Tensor& query, const Tensor& key, const Tensor& value) {
  if (query.dim() < 2 || key.dim() < 2 || value.dim() < 2 || query.size(-1) != key.size(-1) ||
      key.size(-2) != value.size(-2)) {
    fail("`query`, `key` and `value` must be [..., L, E], [..., S, E] and [..., S, V], but they are {}, {} and {}",
         query.shape(), key.shape(), value.shape());
  }
  require_floating(query, "query");
  require_same_dtype(query, "query", key, "key");
  require_same_dtype(query, "query", value, "value");
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const Tensor& attn_mask, double dropout_p, bool is_causal,
                                    std::optional<double> scale, bool enable_gqa) {
  if (is_tracing())
    return traced("scaled_dot_product_attention",
                  {query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa});
  const OpCall call("scaled_dot_product_attention");
  const Tensor q = autocast_lower(query);
  Tensor k = autocast_lower(key);
  Tensor v = autocast_lower(value);
  require_matching(q, k, v);
  if (!(dropout_p >= 0 && dropout_p <= 1)) fail("`dropout_p` must be from 0 to 1, but it is {}", dropout_p);
  if (enable_gqa) {
    k = with_query_heads(k, "key", q);
    v = with_query_heads(v, "value", q);
  }
  Shape scores = broadcast_shapes(batch_of(q.shape()), batch_of(k.shape()));
  scores.push_back(q.size(-2));
  scores.push_back(k.size(-2));
  check_shape(scores);
  if (attn_mask.defined()) {
    const DType dtype = attn_mask.dtype();
    if (dtype != DType::Bool && dtype != DType::Float32 && dtype != q.dtype() && dtype != query.dtype()) {
      fail("`attn_mask` must be bool, float32 or {} as `query` is, but it is {}", query.dtype(), dtype);
    }
    if (!broadcasts_to(attn_mask.shape(), scores)) {
      fail("`attn_mask` has the shape {}, which does not broadcast to the scores' {}", attn_mask.shape(), scores);
    }
  }
  const double factor = scale.value_or(1 / std::sqrt(std::max<int64_t>(q.size(-1), 1)));
  // Scores in 16 bits would overflow or lose the differences that the softmax depends on.
  const Attention attention{widened(k), widened(v), attn_mask, q.size(-2), factor, dropout_p, is_causal};
  // An accelerator wants few launches, and dropout must draw the same masks on every device.
  constexpr int64_t kCachedScores = 4 << 20;
  const bool is_long = q.size(-2) >= 2 * Attention::kQueryBlock && (is_causal || numel(scores) > kCachedScores);
  const bool takes_blocks = is_long && q.device().is_cpu() && dropout_p == 0;
  Tensor result = (takes_blocks ? attention.in_blocks(widened(q)) : attention.of(widened(q))).to(q.dtype());
  // As from PyTorch's fused kernels, heads that were split off the query's rows can be joined again by a view.
  const bool is_fusible = query.dim() == 4 && query.strides().back() == 1 && dropout_p == 0;
  return is_fusible && result.shape() == query.shape() ? with_layout(std::move(result), preserved_layout(query))
                                                       : result;
}

namespace {

const table::Rows kRows{
    table::op<scaled_dot_product_attention>(
        "scaled_dot_product_attention(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, *, "
        "scale=None, enable_gqa=False)",
        kFunctional, "dropout(softmax(scale * query @ key.mT + mask)) @ value."),
};

}  // namespace
}  // namespace treadle
