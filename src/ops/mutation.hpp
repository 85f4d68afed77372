#pragma once

#include "treadle/tensor.hpp"

namespace treadle {

/// Fails if `number` is out of the range of `dtype`.
void check_fill_value(const Scalar& number, DType dtype);

/// Python's `out=`: stores `result` in `out`, which takes its shape.
void write_out(const Tensor& out, const Tensor& result);

}  // namespace treadle
