#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "treadle/dtype.hpp"

namespace treadle {

/// An 8-bit float, as the tables that convert it in both directions.
struct Float8Format {
  static const Float8Format& of(DType dtype);

  std::uint8_t encode(float number) const;

  /// By code.
  std::array<float, 256> numbers{};
  /// Ascending, with NaN last. The magnitudes from one bound up to the next have one code.
  std::vector<float> bounds;
  /// By the number of bounds that a magnitude reaches: first for positive numbers, and then for negative ones.
  std::vector<std::uint8_t> codes;
  float highest = 0;
  float epsilon = 0;
};

}  // namespace treadle
