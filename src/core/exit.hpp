#pragma once

namespace treadle {

/// Has `drain` called when the process ends, for a library that works on threads of its own. `std::atexit` alone would
/// be too late: the static objects that the library makes after this call are destroyed before such a handler runs.
/// `drain` may be called more than once. There is one at most.
void drain_before_exit(void (*drain)());

/// Calls it now, if there is one.
void drain_for_exit();

}  // namespace treadle
