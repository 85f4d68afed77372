#pragma once

#include "treadle/tensor.hpp"

// Running totals along a dimension. `input` is converted to `dtype` first; integers and bools to int64 by default.

namespace treadle {

Tensor cumsum(const Tensor& input, int64_t dim, std::optional<DType> dtype = {});
Tensor cumprod(const Tensor& input, int64_t dim, std::optional<DType> dtype = {});

}  // namespace treadle
