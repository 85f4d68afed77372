#pragma once

#include <atomic>

#include "treadle/tensor.hpp"

namespace treadle::autograd {

/// Python's `set_detect_anomaly`, for all threads.
extern std::atomic<bool> checks_for_nan;

/// Waits for `gradient`. The error is that of the derivative whose `OpCall` is open.
void require_no_nan(const Tensor& gradient);

}  // namespace treadle::autograd
