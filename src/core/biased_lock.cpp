#include "core/biased_lock.hpp"

#include <linux/membarrier.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/blocking.hpp"
#include "core/fail.hpp"

namespace treadle {
namespace {

long membarrier(int command) { return syscall(SYS_membarrier, command, 0, 0); }

/// Every other thread has passed a full fence when this returns.
void fence_all_threads() {
  if (membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0) return;
  // To register takes milliseconds, which a program with one thread never spends.
  if (membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) != 0 || membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) != 0)
    fail("threads cannot share a tensor, since the system now refuses membarrier(2)");
}

}  // namespace

constinit BiasedLock::Identity BiasedLock::generation = 0;
const bool BiasedLock::kMayBias = prepare_process();

bool BiasedLock::prepare_process() {
  pthread_atfork(nullptr, nullptr, [] { generation += Identity{1} << kAddressBits; });
  const long commands = membarrier(MEMBARRIER_CMD_QUERY);
  return commands > 0 && (commands & MEMBARRIER_CMD_PRIVATE_EXPEDITED) != 0;
}

bool BiasedLock::try_take(std::atomic<Identity>& place, Identity me) {
  Identity there = place.load(std::memory_order_relaxed);
  return (there == kNobody || !is_of_this_process(there)) &&
         place.compare_exchange_strong(there, me, std::memory_order_acquire, std::memory_order_relaxed);
}

void BiasedLock::end_bias() {
  if (is_of_this_process(maker_)) {
    Bias holds = Bias::Holds;
    bias_.compare_exchange_strong(holds, Bias::Ending);
    // After this, either the maker sees that the bias is ending, or this thread sees that the maker is in.
    fence_all_threads();
    const auto maker_is_out = [this] { return !maker_is_in_.load(std::memory_order_acquire); };
    if (!maker_is_out()) {
      const Blocking blocking;
      wait_until(maker_is_out);
    }
  }
  bias_.store(Bias::Ended, std::memory_order_release);
}

void BiasedLock::lock_without_bias(Identity me) {
  if (bias_.load(std::memory_order_acquire) != Bias::Ended) end_bias();
  if (next_.load(std::memory_order_relaxed) == kNobody && try_take(holder_, me)) return;
  const Blocking blocking;
  wait_until([&] { return try_take(next_, me); });
  wait_until([&] { return try_take(holder_, me); });
  next_.store(kNobody, std::memory_order_release);
}

}  // namespace treadle
