#pragma once

#include "treadle/tensor.hpp"

namespace treadle {

/// Under autocast, a float32 or 16-bit `x` in autocast's dtype; otherwise `x` itself. The door does this for an op with
/// `kLowPrecision`. One that gives a tensor to many such ops saves them the conversions.
Tensor autocast_lower(const Tensor& x);

}  // namespace treadle
