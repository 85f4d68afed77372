#pragma once

#include "treadle/tensor.hpp"

// Each of these returns `input` itself outside training, and when `p` is 0.

namespace treadle {

/// Zeroes each element with probability `p`, and scales the rest by 1 / (1 - p).
Tensor dropout(const Tensor& input, double p = 0.5, bool training = true);
/// Zeroes whole channels of [N, C, L] or [C, L].
Tensor dropout1d(const Tensor& input, double p = 0.5, bool training = true);
/// Zeroes whole channels of [N, C, ...].
Tensor dropout2d(const Tensor& input, double p = 0.5, bool training = true);

}  // namespace treadle
