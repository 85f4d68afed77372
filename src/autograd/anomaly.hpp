#pragma once

#include <atomic>
#include <functional>
#include <string>

#include "tensor/tape.hpp"

// Python's `set_detect_anomaly`.

namespace treadle::autograd {

/// For all threads.
extern std::atomic<bool> checks_for_nan;

/// Waits for `gradient`, which is for the input at `position`. The error is that of the derivative whose `OpCall` is
/// open.
void require_no_nan(const Tensor& gradient, std::size_t position);

/// From now on, each derivative that this thread records knows its op, and what `locate` then said of the caller. A
/// null one ends that.
void note_origins(std::string (*locate)());
/// For a derivative that is recorded outside any op.
void note_origin(tape::Node& node);

}  // namespace treadle::autograd
