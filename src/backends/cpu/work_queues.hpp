#pragma once

#include <atomic>
#include <vector>

#include "backends/cpu/parallel.hpp"

namespace treadle::cpu {

/// Items of work, some for each thread. A thread does its own in order. It may then take the others' from their ends,
/// so that none waits long for a core that is slower or busier.
class WorkQueues {
 public:
  /// A thread, with whatever its items want to remember of what its scratch memory holds.
  struct Worker {
    int part;
    std::int64_t prepared = -1;
  };

  explicit WorkQueues(int parts) : queues_(parts) {}

  void set_count(int owner, std::int64_t count) { queues_[owner].count = count; }

  /// Calls `body(owner, item, worker)` for all items. With `steals`, no result may depend on the worker that makes it.
  template <class Body>
  void run(bool steals, const Body& body) const {
    const auto parts = static_cast<int>(queues_.size());
    for (const Queue& queue : queues_) queue.taken = queue.stolen = 0;
    parallel_for(parts, parts, [&](std::int64_t /*first*/, std::int64_t /*last*/, int part) {
      Worker worker{part};
      for (std::int64_t item = 0; queues_[part].take(); ++item) body(part, item, worker);
      for (int owner = (part + 1) % parts; steals && owner != part; owner = (owner + 1) % parts) {
        const Queue& queue = queues_[owner];
        while (queue.take()) body(owner, queue.count - ++queue.stolen, worker);
      }
    });
  }

 private:
  struct alignas(64) Queue {
    bool take() const { return taken < count && taken.fetch_add(1) < count; }

    std::int64_t count = 0;
    // A task is run by one thread at a time.
    mutable std::atomic<std::int64_t> taken{0};
    mutable std::atomic<std::int64_t> stolen{0};
  };

  std::vector<Queue> queues_;
};

}  // namespace treadle::cpu
