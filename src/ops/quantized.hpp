#pragma once

#include "treadle/ops/quantized.hpp"

namespace treadle {

struct QuantizedMatrix {
  Tensor codes;
  int64_t bits = 0;
};

/// What `dequantize_weight` made the matrix `weight` from. The codes are undefined for any other tensor.
QuantizedMatrix codes_behind(const Tensor& weight);

}  // namespace treadle
