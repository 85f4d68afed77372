#pragma once

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <vector>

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

/// Calls `body(owner, item, part)` for the items [0, `count_of(owner)`) of each of `parts` owners. A thread does its
/// own in order, and then takes the others' from their ends, so no result may depend on the `part` that makes it.
template <class Count, class Body>
void share_out(int parts, const Count& count_of, const Body& body) {
  struct alignas(64) Queue {
    std::int64_t count = 0;
    std::atomic<std::int64_t> taken{0};
    std::atomic<std::int64_t> stolen{0};
  };
  std::vector<Queue> queues(parts);
  for (int owner = 0; owner < parts; ++owner) queues[owner].count = count_of(owner);
  parallel_for(parts, parts, [&](std::int64_t /*first*/, std::int64_t /*last*/, int part) {
    for (std::int64_t item = 0; queues[part].taken++ < queues[part].count; ++item) body(part, item, part);
    for (int owner = (part + 1) % parts; owner != part; owner = (owner + 1) % parts) {
      Queue& queue = queues[owner];
      while (queue.taken < queue.count && queue.taken++ < queue.count) body(owner, queue.count - ++queue.stolen, part);
    }
  });
}

}  // namespace treadle::cpu
