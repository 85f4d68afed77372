#pragma once

#include <atomic>
#include <climits>

// Waiting, in a host that has a lock of its own, such as Python's GIL.

namespace treadle {

struct HostLockHooks {
  /// Lets go of the host's lock if this thread holds it, and returns what `acquire` needs.
  void* (*release)() = nullptr;
  void (*acquire)(void* token) = nullptr;
};
void set_host_lock_hooks(HostLockHooks hooks);

/// A scope that may take long, in which the host's other threads run.
class Blocking {
 public:
  Blocking();
  Blocking(const Blocking&) = delete;
  Blocking& operator=(const Blocking&) = delete;
  ~Blocking();

 private:
  void* token_;
};

/// Lets other threads run, for longer once this one has waited many times.
void pause_thread(int times_waited);

template <class Condition>
void wait_until(const Condition& is_met) {
  for (int times = 0; !is_met(); times += times < INT_MAX) pause_thread(times);
}

/// A lock that costs one atomic exchange when it is free. A thread never waits for it while holding the host's lock, so
/// the two cannot deadlock.
class Lock {
 public:
  bool try_lock() { return !locked_.exchange(true, std::memory_order_acquire); }
  void lock() {
    while (!try_lock()) [[unlikely]] {
      const Blocking blocking;
      wait_until_free();
    }
  }
  void unlock() { locked_.store(false, std::memory_order_release); }
  void wait_until_free() const;

 private:
  std::atomic<bool> locked_{false};
};

}  // namespace treadle
