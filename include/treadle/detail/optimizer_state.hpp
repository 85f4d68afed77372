#pragma once

#include <array>
#include <vector>

#include "treadle/tensor.hpp"

namespace treadle::optim::detail {

/// What an optimizer remembers about one parameter.
struct State {
  /// The number of updates so far.
  int64_t step = 0;
  /// Undefined until an update needs them.
  std::array<Tensor, 3> buffers;
  /// Factors that depend on the whole history, and are the same for all elements. They are float32, as PyTorch's.
  std::array<float, 2> numbers{};
};

/// What L-BFGS carries from step to step. Its vectors span all the parameters.
struct LBFGSState {
  int64_t evaluations = 0;
  int64_t iterations = 0;
  /// Of the last iteration.
  Tensor direction;
  Tensor gradient;
  double step_length = 0;
  /// Recent moves, the oldest first; what each did to the gradient; and 1 / (move . gradient change).
  Tensors moves;
  Tensors gradient_changes;
  std::vector<double> inverse_curvatures;
  /// The multiple of the identity from which the estimate of the inverse Hessian starts.
  double hessian_scale = 1;
};

}  // namespace treadle::optim::detail
