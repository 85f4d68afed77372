#pragma once

#include <array>

#include "treadle/tensor.hpp"

// Pooling over the last one to three dimensions of [batch, channels, ...]; the batch dimension is optional. A size is
// one integer, or one for each pooled dimension, and an empty `stride` is `kernel_size`. `ceil_mode` keeps a last
// window that runs over the edge.

namespace treadle {

/// NaN is the largest value. The gradient goes to the first maximum of each window.
Tensor max_pool1d(const Tensor& input, const Dims& kernel_size, const Dims& stride = {}, const Dims& padding = 0,
                  const Dims& dilation = 1, bool ceil_mode = false);
Tensor max_pool2d(const Tensor& input, const Dims& kernel_size, const Dims& stride = {}, const Dims& padding = 0,
                  const Dims& dilation = 1, bool ceil_mode = false);

/// The maxima, and their row-major positions among the pooled dimensions.
std::array<Tensor, 2> max_pool1d_with_indices(const Tensor& input, const Dims& kernel_size, const Dims& stride = {},
                                              const Dims& padding = 0, const Dims& dilation = 1,
                                              bool ceil_mode = false);
std::array<Tensor, 2> max_pool2d_with_indices(const Tensor& input, const Dims& kernel_size, const Dims& stride = {},
                                              const Dims& padding = 0, const Dims& dilation = 1,
                                              bool ceil_mode = false);

/// Padding is zeros, which count towards the divisor if `count_include_pad`.
Tensor avg_pool1d(const Tensor& input, const Dims& kernel_size, const Dims& stride = {}, const Dims& padding = 0,
                  bool ceil_mode = false, bool count_include_pad = true);
Tensor avg_pool2d(const Tensor& input, const Dims& kernel_size, const Dims& stride = {}, const Dims& padding = 0,
                  bool ceil_mode = false, bool count_include_pad = true, std::optional<int64_t> divisor_override = {});

/// Averages over windows that are chosen to give a result of `output_size`.
Tensor adaptive_avg_pool2d(const Tensor& input, const Dims& output_size);
/// The maxima of such windows, and their positions.
std::array<Tensor, 2> adaptive_max_pool2d_with_indices(const Tensor& input, const Dims& output_size);

// The same for volumes.
Tensor max_pool3d(const Tensor& input, const Dims& kernel_size, const Dims& stride = {}, const Dims& padding = 0,
                  const Dims& dilation = 1, bool ceil_mode = false);
std::array<Tensor, 2> max_pool3d_with_indices(const Tensor& input, const Dims& kernel_size, const Dims& stride = {},
                                              const Dims& padding = 0, const Dims& dilation = 1,
                                              bool ceil_mode = false);
Tensor avg_pool3d(const Tensor& input, const Dims& kernel_size, const Dims& stride = {}, const Dims& padding = 0,
                  bool ceil_mode = false, bool count_include_pad = true, std::optional<int64_t> divisor_override = {});
Tensor adaptive_avg_pool3d(const Tensor& input, const Dims& output_size);

}  // namespace treadle
