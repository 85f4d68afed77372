#pragma once

#include "ops/window.hpp"

// Sliding windows along one dimension, from which ops of any rank are composed.

namespace treadle {

/// One integer for each of `rank` dimensions, from that many or from one. None is below `least`.
Dims per_dimension(const Dims& values, std::string_view name, int64_t rank, int64_t least);

/// The positions that a sliding window reads.
struct Taps {
  int64_t size;
  int64_t stride;
  int64_t padding;
  int64_t dilation;

  int64_t span() const { return (size - 1) * dilation + 1; }
  /// How many windows fit. Fails if none does.
  int64_t count_in(int64_t length) const;
};

/// `dim`, which is not negative, counts the windows, and a new last dimension their taps. It may share the memory of
/// `x`.
Tensor windows_of(const Tensor& x, int64_t dim, const Taps& taps);

/// The transpose: adds each window to the place that it has in a dimension of `length`.
Tensor overlap_add(const Tensor& windows, int64_t dim, const Taps& taps, int64_t length);

}  // namespace treadle
