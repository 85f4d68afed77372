#pragma once

#include <cstddef>
#include <cstdint>

#include "ir/quantized.hpp"

// Weights are multiplied where they lie and as they are stored, so that there is no second copy to keep or to go stale.

namespace treadle::cpu {

enum class Encoding : std::uint8_t { Float32, Float16, BFloat16, Int8, Int4 };

/// Contiguous rows of numbers. The integer encodings are those of `ir/quantized.hpp`.
struct StoredRows {
  Encoding encoding = Encoding::Float32;
  const std::byte* data = nullptr;
  std::int64_t stride_bytes = 0;
  std::int64_t length = 0;

  StoredRows from(std::int64_t row) const { return {encoding, data + row * stride_bytes, stride_bytes, length}; }
  std::int64_t bytes_of(std::int64_t numbers) const {
    if (encoding == Encoding::Int8 || encoding == Encoding::Int4)
      return numbers / ir::quantized::kGroup * ir::quantized::group_bytes(encoding == Encoding::Int8 ? 8 : 4);
    return numbers * (encoding == Encoding::Float32 ? 4 : 2);
  }
};

/// Writes `columns` numbers of each of `count` rows, from `first_column` on, which is a multiple of 32.
void widen(const StoredRows& rows, std::int64_t count, std::int64_t first_column, std::int64_t columns, float* target,
           std::int64_t target_stride);

/// c [m, n] = x [m, length] times the transpose of n `weights`, which are read once, as fast as memory gives them.
struct ThinProduct {
  static constexpr std::int64_t kMostRows = 4;

  std::int64_t m = 0;
  std::int64_t n = 0;
  const float* x = nullptr;
  std::int64_t x_stride = 0;
  StoredRows weights;
  float* c = nullptr;
  std::int64_t c_stride = 0;
};

/// Whether `multiply` takes these sizes. It always takes `kMostRows`, and for some weights on some processors more.
bool is_thin(std::int64_t m, std::int64_t n, const StoredRows& weights);
void multiply(const ThinProduct& product);

inline constexpr std::int64_t kMixedColumnUnit = 32;
/// c [m, length] = x [m, n] times the weights themselves, which are floats, and a multiple of that unit long.
void mix(const ThinProduct& product);

}  // namespace treadle::cpu
