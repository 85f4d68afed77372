#pragma once

#include "ops/support.hpp"

namespace treadle {

/// For the ops that autocast runs in float32 on an accelerator, but leaves alone on the CPU.
inline Tensor autocast_full_on_accelerator(const Tensor& x) { return x.device().is_cpu() ? x : autocast_full(x); }

}  // namespace treadle
