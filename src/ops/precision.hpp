#pragma once

#include "ops/support.hpp"

namespace treadle {

/// For the ops that autocast runs in float32 on an accelerator, but leaves alone on the CPU.
inline Tensor autocast_full_on_accelerator(const Tensor& x) { return x.device().is_cpu() ? x : autocast_full(x); }

/// `wide` in `dtype`. Unlike `to`, it leaves no second handle behind, which would keep `named` from renaming it.
inline Tensor rounded(Tensor wide, DType dtype) {
  if (wide.dtype() != dtype) return wide.to(dtype);
  return wide;
}

}  // namespace treadle
