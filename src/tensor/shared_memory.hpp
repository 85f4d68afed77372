#pragma once

#include "treadle/tensor.hpp"

namespace treadle {

/// Copies the storage of `x` into that of `destination`, and makes all its views use that memory from now on. The two
/// have one size, and `destination` is exposed for as long as it lives.
void move_storage(const Tensor& x, const Tensor& destination);

}  // namespace treadle
