#pragma once

#include <cstdint>

// Winograd's F(2x2, 3x3) (Lavin and Gray, "Fast algorithms for convolutional neural networks"). A tile of 2x2 outputs
// takes 16 products where the definition takes 36. Each operand is first taken to 4x4 points by additions alone.

namespace treadle::cpu::winograd {

inline constexpr std::int64_t kPoints = 16;

enum class Transform : std::uint8_t {
  Input,           ///< 4x4 inputs to points
  Weight,          ///< 3x3 taps to points
  Output,          ///< points to 2x2 outputs
  OutputGradient,  ///< the transpose of `Output`
  WeightGradient,  ///< the transpose of `Weight`
};

/// A line of small squares, each element of which is a run of channels.
struct Squares {
  float* data = nullptr;
  /// The distances between the rows of a square, its columns, and the squares.
  std::int64_t row = 0;
  std::int64_t column = 0;
  std::int64_t next = 0;
};

/// Returns false if an `Output` or a `WeightGradient` is not finite, or if more than one tap of the `Weight`s is zero.
/// `channels` fill whole vectors.
bool transform(Transform kind, const Squares& from, const Squares& to, std::int64_t count, std::int64_t channels);

}  // namespace treadle::cpu::winograd
