#pragma once

#include <cstdint>

// The elementwise part of attention. A key that is hidden gets the weight 0, and so do all if all are.

namespace treadle::cpu::attention {

/// The rows of the arrays here have room up to a multiple of this many elements.
inline constexpr std::int64_t kRowUnit = 16;

struct Logits {
  float scale = 1;
  /// Added to the scaled scores, and laid out as they are; may be null.
  const float* bias = nullptr;
  /// Where the bias is minus infinity, the score does not count even if it is NaN.
  bool bias_hides = false;
};

/// Turns the scores of one query into their softmax, with zeros from `seen` up to `keys`.
void row_to_weights(float* scores, std::int64_t seen, std::int64_t keys, const Logits& logits);

/// The scores of a block of queries, with one row for each key. Sums then run down the vectors' lanes.
struct Columns {
  float* data = nullptr;
  std::int64_t keys = 0;
  /// A multiple of `kRowUnit`.
  std::int64_t width = 0;
};

/// Turns scores into their softmax, but for a factor for each query, which goes to `shares`. `seen` has the count of
/// keys that each query may see, and does not decrease. If `has_one_bias`, the bias is one number for each key.
void to_powers(const Columns& scores, const std::int32_t* seen, const Logits& logits, bool has_one_bias, float* shares);
void scale_columns(const Columns& columns, const float* factors);
/// Turns the gradient of `weights` into that of the scores.
void to_score_gradient(const Columns& gradient, const float* weights, float scale);

}  // namespace treadle::cpu::attention
