#pragma once

#include <cstdint>

// The elementwise part of attention, for one query. Each row has room up to a multiple of `kRowUnit`.

namespace treadle::cpu::attention {

inline constexpr std::int64_t kRowUnit = 16;

struct Scores {
  float* row = nullptr;
  /// How many keys the query may see, and how many have a score.
  std::int64_t seen = 0;
  std::int64_t width = 0;
  float scale = 1;
  /// Added to the scaled scores; may be null.
  const float* bias = nullptr;
  /// Where the bias is minus infinity, the score does not count even if it is NaN.
  bool bias_hides = false;
};

/// Turns the scores into their softmax, which is all zeros if every key is hidden.
void to_weights(const Scores& scores);
/// Turns the gradient of `count` weights into that of the scores.
void to_score_gradient(float* gradient, const float* weights, std::int64_t count, float scale);

}  // namespace treadle::cpu::attention
