#pragma once

#include "treadle/tensor.hpp"

namespace treadle {

/// Joins tensors along an existing dimension.
Tensor cat(const Tensors& tensors, int64_t dim = 0);
/// Joins tensors of one shape along a new dimension.
Tensor stack(const Tensors& tensors, int64_t dim = 0);

}  // namespace treadle
