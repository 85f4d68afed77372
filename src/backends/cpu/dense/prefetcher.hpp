#pragma once

#include <algorithm>
#include <cstdint>

#include "backends/cpu/dense/gemm.hpp"
#include "core/base.hpp"

namespace treadle::cpu {

/// Fetches a matrix that will be needed soon into the cache, a little at a time, while the multipliers are busy. Its
/// lines are too short for the processor to foresee.
class Prefetcher {
 public:
  /// Spreads the first `rows` by `columns` of `matrix`, which has no `starts`, over `steps` calls of `step`.
  template <class T>
  void aim(const Matrix<T>& matrix, std::int64_t rows, std::int64_t columns, std::int64_t steps) {
    line_ = reinterpret_cast<const char*>(matrix.data);
    line_bytes_ = (matrix.by_rows ? columns : rows) * sizeof(T);
    stride_bytes_ = matrix.stride * sizeof(T);
    lines_left_ = matrix.by_rows ? rows : columns;
    lines_per_step_ = ceil_div(lines_left_, steps);
  }

  [[gnu::always_inline]] void step() {
    for (std::int64_t i = std::min(lines_per_step_, lines_left_); i > 0; --i, --lines_left_, line_ += stride_bytes_) {
      for (std::int64_t offset = 0; offset < line_bytes_; offset += 64) __builtin_prefetch(line_ + offset, 0, 2);
      __builtin_prefetch(line_ + line_bytes_ - 1, 0, 2);
    }
  }

 private:
  const char* line_ = nullptr;
  std::int64_t line_bytes_ = 0;
  std::int64_t stride_bytes_ = 0;
  std::int64_t lines_left_ = 0;
  std::int64_t lines_per_step_ = 0;
};

}  // namespace treadle::cpu
