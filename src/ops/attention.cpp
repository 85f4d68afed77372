#include "treadle/ops/attention.hpp"

#include <cmath>

#include "composites/composite.hpp"
#include "ops/product.hpp"
#include "tensor/order.hpp"

namespace treadle {
namespace {

/// The heads of `x` that the heads of `query` see, as a size that broadcasts to theirs.
Shape batch_for(const Tensor& query, const Tensor& x, std::string_view name, bool groups_heads) {
  Shape batch = batch_of(x.shape());
  if (!groups_heads) return batch;
  if (x.size(-3) != query.size(-3) && (x.size(-3) == 0 || query.size(-3) % x.size(-3) != 0))
    fail("the {} heads of `{}` must divide the {} heads of `query`", x.size(-3), name, query.size(-3));
  batch.back() = query.size(-3);
  return batch;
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
  TREADLE_OP(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa);
  require_matching(query, key, value);
  if (!(dropout_p >= 0 && dropout_p <= 1)) fail("`dropout_p` must be from 0 to 1, but it is {}", dropout_p);
  Shape scores = broadcast_shapes(batch_of(query.shape()), batch_for(query, key, "key", enable_gqa));
  const Shape batch = broadcast_shapes(scores, batch_for(query, value, "value", enable_gqa));
  scores.push_back(query.size(-2));
  scores.push_back(key.size(-2));
  check_shape(scores);
  if (attn_mask.defined()) {
    const DType dtype = attn_mask.dtype();
    const bool is_like_query = dtype == query.dtype() || (is_half(dtype) && is_half(query.dtype()));
    if (dtype != DType::Bool && dtype != DType::Float32 && !is_like_query) {
      fail("`attn_mask` must be bool, float32 or {} as `query` is, but it is {}", query.dtype(), dtype);
    }
    if (!broadcasts_to(attn_mask.shape(), scores)) {
      fail("`attn_mask` has the shape {}, which does not broadcast to the scores' {}", attn_mask.shape(), scores);
    }
  }
  // As from PyTorch's fused kernels, heads that were split off the query's rows can be joined again by a view.
  const bool follows_query = query.dim() == 4 && query.strides().back() == 1 && dropout_p == 0 &&
                             batch == batch_of(query.shape()) && value.size(-1) == query.size(-1);
  const bool rows_first = follows_query && query.strides()[1] < query.strides()[2] && !RowMajorResults::is_active();
  const double factor = scale.value_or(1 / std::sqrt(std::max<int64_t>(query.size(-1), 1)));
  const ir::Attributes attributes{composite::attribute_of(factor),
                                  dropout_p > 0 ? composite::attribute_of(dropout_p) : 0, is_causal, rows_first};
  Tensor result = composite::apply(composite::kAttention, {{query, key, value, attn_mask}, attributes})[0];
  if (rows_first) result = named(composite::kAttention.derivative, transpose(result, 1, 2));
  return follows_query ? with_layout(std::move(result), preserved_layout(query)) : result;
}

namespace {

const table::Rows kRows{
    table::op<scaled_dot_product_attention>("(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, *, "
                                            "scale=None, enable_gqa=False)",
                                            kFunctional | kLowPrecision,
                                            "dropout(softmax(scale * query @ key.mT + mask)) @ value."),
};

}  // namespace
}  // namespace treadle
