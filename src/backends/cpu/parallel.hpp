#pragma once

#include <omp.h>

#include <algorithm>
#include <cstdint>

#include "treadle/runtime.hpp"

namespace treadle::cpu {

/// A thread is worth waking for this many nanoseconds of work.
inline constexpr std::int64_t kWorkPerThread = 4000;

/// How many threads to use for `count` items that take one thread `nanoseconds` in all.
inline int threads_for(std::int64_t count, std::int64_t nanoseconds) {
  return static_cast<int>(std::clamp<std::int64_t>(std::min(count, nanoseconds / kWorkPerThread), 1, num_threads()));
}

/// Calls `body(first, last, part)` for each of `parts` even parts of [0, count), at the same time where OpenMP grants
/// the threads. The parts depend on the arguments alone. `body` must not throw.
template <class Body>
void parallel_for(std::int64_t count, int parts, const Body& body) {
  if (parts <= 1) {
    body(std::int64_t{0}, count, 0);
    return;
  }
  // The team keeps its full size, because GNU OpenMP ends and restarts threads whenever that changes.
#pragma omp parallel for schedule(static, 1)
  for (int part = 0; part < parts; ++part) body(count * part / parts, count * (part + 1) / parts, part);
}

}  // namespace treadle::cpu
