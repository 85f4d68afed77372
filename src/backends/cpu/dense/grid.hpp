#pragma once

#include <algorithm>

#include "backends/cpu/dense/axis.hpp"

namespace treadle::cpu {

/// Part `index` of [0, count), cut at multiples of `unit`.
inline Span even_part(int64_t count, int64_t parts, int64_t index, int64_t unit) {
  const Span units = even_part(ceil_div(count, unit), parts, index);
  return {units.first * unit, std::min(count, units.last * unit)};
}

/// Cuts each of some products into blocks, so that the busiest thread has the least to multiply and to read.
class Grid {
 public:
  /// Threads share no cache line of a row, and no vector.
  static constexpr int64_t kColumnUnit = 16;

  Grid() = default;
  Grid(int64_t products, int64_t m, int64_t n, int threads, int64_t row_unit = 1) : m_(m), n_(n), row_unit_(row_unit) {
    const int64_t row_units = ceil_div(m, row_unit);
    const int64_t column_units = ceil_div(n, kColumnUnit);
    double least = -1;
    for (int64_t rows = 1; rows <= std::min<int64_t>(threads, row_units); ++rows) {
      for (int64_t columns = 1; columns <= std::min(threads / rows, column_units); ++columns) {
        const double height = std::min(m, ceil_div(row_units, rows) * row_unit);
        const double width = std::min(n, ceil_div(column_units, columns) * kColumnUnit);
        const double cost = ceil_div(products * rows * columns, threads) * (height * width + 4 * height + 8 * width);
        if (least >= 0 && cost >= least) continue;
        least = cost;
        rows_ = rows;
        columns_ = columns;
      }
    }
  }

  int64_t blocks() const { return rows_ * columns_; }
  int64_t row_blocks() const { return rows_; }
  Span rows_of(int64_t block) const { return even_part(m_, rows_, block / columns_, row_unit_); }
  Span columns_of(int64_t block) const { return even_part(n_, columns_, block % columns_, kColumnUnit); }

 private:
  int64_t m_ = 1;
  int64_t n_ = 1;
  int64_t row_unit_ = 1;
  int64_t rows_ = 1;
  int64_t columns_ = 1;
};

}  // namespace treadle::cpu
