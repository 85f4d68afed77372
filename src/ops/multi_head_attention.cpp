// The mathematics of `nn.MultiheadAttention`. Its bool masks are true where a key is hidden.

#include <cmath>
#include <limits>

#include "ops/support.hpp"
#include "treadle/ops/activation.hpp"
#include "treadle/ops/attention.hpp"
#include "treadle/ops/dropout.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/ops/matmul.hpp"
#include "treadle/ops/rearrange.hpp"

namespace treadle {
namespace {

/// Converts between the caller's sequences and [batch, heads, length, features of a head].
struct Heads {
  int64_t count;
  bool batched;
  bool batch_first;

  int64_t batch(const Tensor& x) const { return batched ? x.size(batch_first ? 0 : 1) : 1; }
  int64_t length(const Tensor& x) const { return x.size(batched && batch_first ? 1 : 0); }

  Tensor split(const Tensor& x) const {
    const Tensor apart = unflatten(x, -1, {count, x.size(-1) / count});
    if (!batched) return unsqueeze(transpose(apart, 0, 1), 0);
    return batch_first ? transpose(apart, 1, 2) : permute(apart, {1, 2, 0, 3});
  }
  Tensor merge(const Tensor& x) const {
    if (!batched) return flatten(transpose(squeeze(x, 0), 0, 1), 1);
    return flatten(batch_first ? transpose(x, 1, 2) : permute(x, {2, 0, 1, 3}), 2);
  }
};

/// `weights` is one matrix for the query, the key and the value together, or one for each.
Tensors project(const Tensors& inputs, const Tensors& weights, const Tensor& bias) {
  if (weights.size() != 1 && weights.size() != 3) fail("there must be 1 or 3 input weights, not {}", weights.size());
  const bool packed = weights.size() == 1;
  if ((packed && weights[0].size(0) % 3 != 0) || (bias.defined() && bias.size(0) % 3 != 0))
    fail("the rows of a joint input weight or bias must be a multiple of 3");
  constexpr const char* kNames[] = {"query", "key", "value"};
  for (std::size_t i = 0; i < 3; ++i) {
    const int64_t features = weights[packed ? 0 : i].size(1);
    if (inputs[i].size(-1) != features) fail("`{}` {} must have {} features", kNames[i], inputs[i].shape(), features);
  }
  if (packed && inputs[0].is_same(inputs[1]) && inputs[0].is_same(inputs[2])) {
    return chunk(linear(inputs[0], weights[0], bias), 3, -1);
  }
  const Tensors matrices = packed ? chunk(weights[0], 3) : weights;
  const Tensors biases = bias.defined() ? chunk(bias, 3) : Tensors(3);
  Tensors projected;
  for (std::size_t i = 0; i < 3; ++i) projected.push_back(linear(inputs[i], matrices[i], biases[i]));
  return projected;
}

Tensor additive(const Tensor& mask, std::string_view name, DType dtype) {
  if (mask.dtype() == DType::Bool) return prim::select(mask, -std::numeric_limits<double>::infinity(), 0, dtype);
  if (!is_floating(mask.dtype())) fail("`{}` must be bool or floating, not {}", name, mask.dtype());
  return mask.to(dtype);
}

/// Both masks as one term for `scores` [batch, heads, queries, keys]; undefined if there is neither.
Tensor joint_mask(const Tensor& attn_mask, const Tensor& key_padding_mask, const Shape& scores, bool batched,
                  DType dtype) {
  Tensor mask;
  if (attn_mask.defined()) {
    const Shape shared{scores[2], scores[3]};
    const Shape per_head{scores[0] * scores[1], scores[2], scores[3]};
    if (attn_mask.shape() != shared && attn_mask.shape() != per_head) {
      fail("`attn_mask` must be {} or {}, not {}", shared, per_head, attn_mask.shape());
    }
    mask = additive(attn_mask, "attn_mask", dtype);
    if (mask.dim() == 3) mask = reshape(mask, scores);
  }
  if (!key_padding_mask.defined()) return mask;
  const Shape expected = batched ? Shape{scores[0], scores[3]} : Shape{scores[3]};
  if (key_padding_mask.shape() != expected) {
    fail("`key_padding_mask` must be {}, not {}", expected, key_padding_mask.shape());
  }
  const Tensor padding = reshape(additive(key_padding_mask, "key_padding_mask", dtype), {scores[0], 1, 1, scores[3]});
  return mask.defined() ? mask + padding : padding;
}

/// Adds one position, which holds `features` in every sample, to the end of keys or values.
Tensor with_position(const Tensor& x, const Tensor& features) {
  const Tensor position = reshape(features.to(x.dtype()), {1, x.size(1), 1, x.size(3)});
  return cat({x, expand(position, {x.size(0), -1, -1, -1})}, 2);
}

/// Returns the output, and the attention weights if they are asked for.
Tensors multi_head_attention(const Tensor& query, const Tensor& key, const Tensor& value, int64_t num_heads,
                             const Tensors& in_weights, const Tensor& out_weight, const Tensor& in_bias,
                             const Tensor& out_bias, const Tensor& bias_k, const Tensor& bias_v, bool add_zero_attn,
                             double dropout_p, bool batch_first, const Tensor& key_padding_mask, bool need_weights,
                             const Tensor& attn_mask, bool average_attn_weights, bool is_causal, const Tensor& static_k,
                             const Tensor& static_v) {
  const Heads heads{num_heads, query.dim() == 3, batch_first};
  if (query.dim() < 2 || query.dim() > 3 || key.dim() != query.dim() || value.dim() != query.dim() ||
      heads.batch(key) != heads.batch(query) || heads.batch(value) != heads.batch(query) ||
      heads.length(key) != heads.length(value)) {
    fail("`query` {}, `key` {} and `value` {} must be sequences of one batch size, with a value for each key",
         query.shape(), key.shape(), value.shape());
  }
  if (num_heads <= 0 || query.size(-1) % num_heads != 0) {
    fail("cannot divide {} features among {} heads", query.size(-1), num_heads);
  }
  if (is_causal && !attn_mask.defined()) fail("`is_causal` only describes `attn_mask`, which must be given too");

  const Tensors projected = project({query, key, value}, in_weights, in_bias);
  const Tensor q = heads.split(projected[0]);
  // Static keys and values are projected already, as [batch * heads, length, features of a head].
  Tensor k = static_k.defined() ? unflatten(static_k, 0, {q.size(0), num_heads}) : heads.split(projected[1]);
  Tensor v = static_v.defined() ? unflatten(static_v, 0, {q.size(0), num_heads}) : heads.split(projected[2]);
  const Shape scores{q.size(0), num_heads, q.size(2), k.size(2)};
  if (bias_k.defined()) {
    k = with_position(k, bias_k);
    v = with_position(v, bias_v);
  }
  if (add_zero_attn) {
    k = pad(k, {0, 0, 0, 1});
    v = pad(v, {0, 0, 0, 1});
  }
  const bool causal_alone = is_causal && !key_padding_mask.defined() && !need_weights;
  Tensor mask = causal_alone ? Tensor() : joint_mask(attn_mask, key_padding_mask, scores, heads.batched, q.dtype());
  if (mask.defined() && k.size(2) > scores[3]) mask = pad(mask, {0, k.size(2) - scores[3]});

  const auto output = [&](const Tensor& mixed) { return linear(heads.merge(mixed), out_weight, out_bias); };
  if (!need_weights) return {output(scaled_dot_product_attention(q, k, v, mask, dropout_p, causal_alone))};

  const Tensor products = matmul(q * (1 / std::sqrt(static_cast<double>(q.size(3)))), matrix_transpose(k));
  const Tensor weights = dropout(softmax(mask.defined() ? products + mask : products, -1), dropout_p);
  const Tensor reported = average_attn_weights ? mean(weights, 1) : weights;
  return {output(matmul(weights, v)), heads.batched ? reported : squeeze(reported, 0)};
}

const table::Rows kRows{
    table::op<multi_head_attention>(
        "(query, key, value, num_heads, in_weights, out_weight, in_bias=None, out_bias=None, "
        "bias_k=None, bias_v=None, add_zero_attn=False, dropout_p=0.0, batch_first=False, key_padding_mask=None, "
        "need_weights=True, attn_mask=None, average_attn_weights=True, is_causal=False, static_k=None, static_v=None)",
        kPrivate, "Attention with several heads, between an input and an output projection."),
};

}  // namespace
}  // namespace treadle
