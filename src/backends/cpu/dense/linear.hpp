#pragma once

#include "backends/cpu/dense/bilinear.hpp"
#include "backends/cpu/dense/stored_rows.hpp"

namespace treadle::cpu {

/// y [m, n] = x [m, k] times the transpose of weights [n, k]. The rows of all three are contiguous, and x and y are
/// float32, float16 or bfloat16.
struct Linear {
  DType dtype = DType::Float32;
  int64_t m = 0;
  int64_t n = 0;
  int64_t x_stride = 0;
  /// At no address yet.
  StoredRows weights;
};

/// It copies x and never the weights, so it suits many or narrow ones.
BilinearPtr make_linear(const Linear& linear);

constexpr Encoding encoding_of(DType dtype) {
  if (dtype == DType::Float32) return Encoding::Float32;
  return dtype == DType::Float16 ? Encoding::Float16 : Encoding::BFloat16;
}

}  // namespace treadle::cpu
