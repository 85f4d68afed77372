#pragma once

#include <array>

#include "ops/support.hpp"

// The arguments that convolutions and poolings share. One spatial dimension is run as two, with a height of 1.

namespace treadle {

/// Sizes, strides, paddings and dilations fit an int32, so that arithmetic on them cannot overflow.
inline constexpr int64_t kMaxWindowValue = INT32_MAX;

/// Sets `field` from one integer or from one for each of `rank` dimensions, none of which is below `least`.
inline void set_window_field(int64_t (&field)[2], const Dims& values, std::string_view name, int rank, int64_t least) {
  if (values.size() != 1 && values.size() != static_cast<std::size_t>(rank)) {
    fail("`{}` must be one integer{}, but it is {}", name, rank == 2 ? " or two" : "", values);
  }
  for (const int64_t value : values) {
    if (value < least || value > kMaxWindowValue) {
      fail("`{}` must be from {} to {}, but it is {}", name, least, kMaxWindowValue, values);
    }
  }
  if (rank == 2) field[0] = values.front();
  field[1] = values.back();
}

/// The distance that a window spans along `dim`.
inline int64_t window_span(const ir::Window& window, int dim) {
  return (window.size[dim] - 1) * window.dilation[dim] + 1;
}

/// The last `rank` of two sizes, for a message.
inline Shape spatial(int rank, int64_t height, int64_t width) {
  return rank == 2 ? Shape{height, width} : Shape{width};
}

/// Fails unless `input` is [batch, channels, ...] or [channels, ...] with `rank` spatial dimensions, none empty.
inline void require_images(const Tensor& input, int rank) {
  if (input.dim() != rank + 1 && input.dim() != rank + 2) {
    fail("`input` must be [batch, channels, {}], or that without the batch, but its shape is {}",
         rank == 3   ? "depth, height, width"
         : rank == 2 ? "height, width"
                     : "length",
         input.shape());
  }
  if (numel(input.shape(), input.dim() - rank, input.dim()) == 0) {
    fail("`input` has the shape {}, but its spatial dimensions must not be empty", input.shape());
  }
}

}  // namespace treadle
