#pragma once

#include <string_view>

#include "treadle/tensor.hpp"

namespace treadle {

/// Resamples the dimensions of [N, C, ...] after the first two, to `size` or by `scale_factor`. Give one of the two,
/// with one number for all those dimensions or one for each.
///
/// `mode` is "nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic" or "area". `align_corners`, for
/// the linear and cubic modes, puts the centres of the corner pixels on each other rather than their edges.
/// `recompute_scale_factor` takes the spacing of the samples from the rounded size rather than from `scale_factor`.
/// `antialias`, for "bilinear" and "bicubic", widens the filter where the image shrinks; the mode "lanczos" needs it.
Tensor interpolate(const Tensor& input, const Dims& size, const std::vector<double>& scale_factor = {},
                   std::string_view mode = "nearest", std::optional<bool> align_corners = {},
                   std::optional<bool> recompute_scale_factor = {}, bool antialias = false);

}  // namespace treadle
