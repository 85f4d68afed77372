#pragma once

#include <optional>
#include <string_view>

#include "treadle/tensor.hpp"

// Cutting images into patches, and sampling them at any points.

namespace treadle {

/// Python's `nn.functional.unfold`: each window of [N, C, H, W] as a column of [N, C * taps, windows]. The batch
/// dimension is optional.
Tensor im2col(const Tensor& input, const Dims& kernel_size, const Dims& dilation = 1, const Dims& padding = 0,
              const Dims& stride = 1);
/// Its transpose, `nn.functional.fold`: adds the columns to their places in images of `output_size`.
Tensor col2im(const Tensor& input, const Dims& output_size, const Dims& kernel_size, const Dims& dilation = 1,
              const Dims& padding = 0, const Dims& stride = 1);

/// Samples [N, C, H, W] at the points (x, y) of `grid` [N, h, w, 2], or [N, C, D, H, W] at those (x, y, z) of
/// [N, d, h, w, 3]. -1 and 1 are the edges of the input, or with `align_corners` the centres of its outer pixels.
///
/// `mode` is "bilinear", "nearest" or, for images, "bicubic". `padding_mode` is "zeros", "border" or "reflection".
Tensor grid_sample(const Tensor& input, const Tensor& grid, std::string_view mode = "bilinear",
                   std::string_view padding_mode = "zeros", std::optional<bool> align_corners = {});
/// The grid that makes `grid_sample` apply the affine maps `theta`, [N, 2, 3] or [N, 3, 4], with a result of `size`.
Tensor affine_grid(const Tensor& theta, const Dims& size, std::optional<bool> align_corners = {});

}  // namespace treadle
