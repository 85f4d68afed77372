#pragma once

#include "treadle/tensor.hpp"

namespace treadle {

/// `options` applied to a new tensor: its dtype and device where they are given, and `requires_grad`.
Tensor with_options(const Tensor& fresh, const TensorOptions& options);

}  // namespace treadle
