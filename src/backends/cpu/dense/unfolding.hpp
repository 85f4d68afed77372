#pragma once

#include <vector>

#include "backends/cpu/dense/axis.hpp"
#include "backends/cpu/dense/gemm.hpp"

namespace treadle::cpu {

/// Presents a band of an image's output rows as the matrix [channel, row tap, column tap] by [row, column] of the
/// inputs that each output sees, so that a convolution is a matrix product.
///
/// The matrix is never written out whole. A channel is copied once for each column tap, to a sheet as wide as the
/// output; row taps then read one sheet from different rows on. Only a stride, or a dilation taller than the band,
/// needs several sheets for the row taps. If the sheets would equal the image, it is read in place.
struct Unfolding {
  /// Where the rows suffice, the count of bands is a multiple of `shares`, so that threads get equal work.
  Unfolding(int64_t channels, const Axis& rows, const Axis& columns, int64_t shares);

  int64_t bands() const { return band_count; }
  Span band(int64_t index) const { return even_part(rows.output, band_count, index); }
  int64_t depth() const { return static_cast<int64_t>(starts.size()); }
  /// The elements of all the sheets.
  int64_t size() const { return is_in_place ? 0 : channels * phases * columns.taps * sheet_size; }

  int64_t channels;
  Axis rows;
  Axis columns;
  int64_t band_count = 1;
  /// Of the tallest band.
  int64_t band_rows = 1;
  /// Row tap t reads the sheets of phase t % phases, from row t / phases * gap on.
  int64_t phases = 1;
  int64_t gap = 0;
  int64_t sheet_size = 0;
  bool is_in_place = false;
  /// Where each row of the matrix starts.
  std::vector<int64_t> starts;
};

/// Fills `sheets` for the output rows `band` of `image`, and returns the matrix.
Matrix<float> unfold(const Unfolding& unfolding, const float* image, Span band, float* sheets);
Matrix<double> unfold(const Unfolding& unfolding, const double* image, Span band, double* sheets);

/// The reverse of unfolding along the columns: each element of `image` becomes the sum of what was made from it.
template <class T>
struct Folding {
  Axis columns;
  int64_t channels = 0;
  int64_t rows = 0;
  /// [channels, column taps, rows, output columns], with `kFoldingMargin` readable bytes on either side.
  const T* sheets = nullptr;
  T* image = nullptr;
  int64_t channel_stride = 0;
  int64_t row_stride = 0;
};
inline constexpr std::size_t kFoldingMargin = 64;

void fold(const Folding<float>& folding);
void fold(const Folding<double>& folding);

}  // namespace treadle::cpu
