#pragma once

#include "treadle/tensor.hpp"

namespace treadle {

/// The rows of the matrix `weight` that the int64 `indices` name, which must be in range. The gradient of `weight` is
/// sparse, and leaves out the row `padding`.
Tensor rows_with_sparse_gradient(const Tensor& weight, const Tensor& indices, std::optional<int64_t> padding = {});

}  // namespace treadle
