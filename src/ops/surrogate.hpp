#pragma once

#include "tensor/derivative.hpp"

namespace treadle {

/// The new `result`, with the derivatives of `surrogate`: the same function, composed of differentiable ops in a way
/// that is slower or less exact.
inline Tensor with_derivative_of(const char* name, Tensor result, const Tensor& surrogate) {
  return Derivative(name, std::move(result)).wrt(surrogate, [](const Tensor& g) { return g; });
}

}  // namespace treadle
