#pragma once

#include <cstdint>

namespace treadle::cpu {

struct PlanarImage {
  const float* pixels;
  std::int64_t channels;
  int height;
  int width;
};

inline constexpr int kMostPoints = 256;

/// Bilinear samples of each channel at `count` points, whose coordinates are in pixels. Beyond the edges are zeros.
void sample(const PlanarImage& image, const float* rows, const float* columns, int count, float* result,
            std::int64_t channel_stride);

}  // namespace treadle::cpu
