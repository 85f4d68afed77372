#pragma once

#include <atomic>
#include <cstdint>

namespace treadle {

/// A lock that the thread which made it takes with plain loads and stores, until another thread first wants it. That
/// one pays for the change with a barrier on every processor. As with `Lock`, nobody waits while holding the host's
/// lock. In a forked child, it is free if a thread that is gone held it.
class BiasedLock {
 public:
  void lock() {
    const Identity me = this_identity();
    if (me == maker_) [[likely]] {
      maker_is_in_.store(true, std::memory_order_relaxed);
      std::atomic_signal_fence(std::memory_order_seq_cst);
      if (bias_.load(std::memory_order_relaxed) == Bias::Holds) [[likely]]
        return;
      maker_is_in_.store(false, std::memory_order_release);
    }
    lock_without_bias(me);
  }

  void unlock() {
    if (holder_.load(std::memory_order_relaxed) == kNobody) [[likely]] {
      maker_is_in_.store(false, std::memory_order_release);
    } else {
      holder_.store(kNobody, std::memory_order_release);
    }
  }

  /// Whether this thread holds the lock.
  bool is_mine() const {
    const Identity me = this_identity();
    return (me == maker_ && maker_is_in_.load(std::memory_order_relaxed)) ||
           holder_.load(std::memory_order_relaxed) == me;
  }

 private:
  /// A thread's address, below the number of forks that led to its process.
  using Identity = std::uint64_t;
  enum class Bias : std::uint8_t { Holds, Ending, Ended };

  static constexpr Identity kNobody = 0;
  static constexpr int kAddressBits = 48;

  static Identity this_identity() { return reinterpret_cast<std::uintptr_t>(__builtin_thread_pointer()) + generation; }
  static bool is_of_this_process(Identity thread) { return (thread ^ generation) >> kAddressBits == 0; }
  static bool try_take(std::atomic<Identity>& place, Identity me);
  /// Returns whether a lock can have a bias on this system.
  static bool prepare_process();

  void lock_without_bias(Identity me);
  void end_bias();

  static Identity generation;
  static const bool kMayBias;

  const Identity maker_ = this_identity();
  std::atomic<Identity> holder_{kNobody};
  /// Whose turn is next, so that a thread that locks in a loop cannot keep the others out.
  std::atomic<Identity> next_{kNobody};
  std::atomic<Bias> bias_{kMayBias ? Bias::Holds : Bias::Ended};
  std::atomic<bool> maker_is_in_{false};
};

}  // namespace treadle
