#pragma once

#include "treadle/tensor.hpp"

namespace treadle {

/// dropout(softmax(scale * query key^T + mask)) value, for `query` [..., L, E], `key` [..., S, E] and `value`
/// [..., S, V].
///
/// `attn_mask` broadcasts to [..., L, S], and is either added to the scores or is bool and true where a query may see a
/// key. `is_causal` lets query i see the keys up to i. A query that sees no key gives zeros. `scale` is 1 / sqrt(E) by
/// default. With `enable_gqa`, each head of `key` and `value` (dimension -3) serves several neighbouring query heads.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const Tensor& attn_mask = {}, double dropout_p = 0, bool is_causal = false,
                                    std::optional<double> scale = {}, bool enable_gqa = false);

}  // namespace treadle
