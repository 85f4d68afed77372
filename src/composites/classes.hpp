#pragma once

#include "treadle/tensor.hpp"

// Scores with a dimension of classes: [C], [N, C] or [N, C, ...].

namespace treadle {

inline int64_t class_dim(const Tensor& input) { return input.dim() == 1 ? 0 : 1; }

inline Shape target_shape(const Tensor& input) {
  Shape shape = input.shape();
  shape.erase(class_dim(input));
  return shape;
}

}  // namespace treadle
