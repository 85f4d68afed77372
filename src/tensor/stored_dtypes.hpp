#pragma once

#include "treadle/tensor.hpp"

namespace treadle::prim {

/// `cast` between real dtypes of which one is not native, composed of primitives on the integers that carry it.
Tensor cast_stored(const Tensor& x, DType dtype);

}  // namespace treadle::prim
