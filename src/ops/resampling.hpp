#pragma once

#include "treadle/ops/pointwise.hpp"

// The filters that images are resampled with.

namespace treadle {

/// The slope of Keys's cubic at a distance of 1: as OpenCV has it, and as Pillow and antialiasing do.
inline constexpr double kSharp = -0.75;
inline constexpr double kSmooth = -0.5;

/// The weight that the cubic gives a sample at a `distance` of up to 1, and of 1 to 2. It is a tensor or a number.
template <class T>
T near_cubic(const T& distance, double slope) {
  return (distance * (slope + 2) - (slope + 3)) * distance * distance + 1;
}
template <class T>
T far_cubic(const T& distance, double slope) {
  return (((distance - 5) * distance + 8) * distance - 4) * slope;
}

/// `Prim::Blend` along `dim`, which has no derivative. Undefined where the device does not support it.
Tensor blend_whole(const Tensor& x, int64_t dim, const Tensor& positions, const Tensor& weights);

enum class Kernel : std::uint8_t { Triangle, Cubic, Lanczos };

/// How `filter_images` resamples the height or the width.
struct Resize {
  int64_t size;
  /// The distance between the result's samples, in the input's.
  double step;
};

/// Resamples [N, C, H, W] as Pillow does. `antialias` widens the kernel where the image shrinks. Uint8 is blended in
/// fixed point, and is rounded after each dimension.
Tensor filter_images(const Tensor& images, Resize height, Resize width, Kernel kernel, bool antialias,
                     bool align_corners);

}  // namespace treadle
