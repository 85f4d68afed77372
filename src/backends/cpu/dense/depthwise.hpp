#pragma once

#include <cstdint>
#include <span>

// The loops of a depthwise convolution. A pixel is `kPixel` channels side by side, and every distance is in floats.

namespace treadle::cpu::depthwise {

inline constexpr std::int64_t kPixel = 16;

struct Tap {
  /// Where the tap's pixel is in the filter, and what it multiplies in the source.
  std::int64_t weight = 0;
  std::int64_t source = 0;
};

/// `count` pixels of the target, each with its window in the source.
struct Row {
  std::span<const Tap> taps;
  const float* source = nullptr;
  std::int64_t source_step = 0;
  float* target = nullptr;
  std::int64_t target_step = 0;
  std::int64_t count = 0;
};

/// Sets each pixel of the target to the sum of its window's, times the filter's.
void convolve(const Row& row, const float* filter);
/// Adds to each pixel of the filter the sum of the target's, times the source's.
void correlate(const Row& row, float* filter);

}  // namespace treadle::cpu::depthwise
