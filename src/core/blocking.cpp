#include "core/blocking.hpp"

#include <sched.h>
#include <unistd.h>

namespace treadle {
namespace {
constinit HostLockHooks host;
}

void set_host_lock_hooks(HostLockHooks hooks) { host = hooks; }

Blocking::Blocking() : token_(host.release ? host.release() : nullptr) {}

Blocking::~Blocking() {
  if (token_) host.acquire(token_);
}

void Lock::wait_until_free() const {
  constexpr int kTriesBeforeSleeping = 100;
  for (int tries = 0; locked_.load(std::memory_order_relaxed);) {
    if (tries < kTriesBeforeSleeping) {
      ++tries;
      sched_yield();
    } else {
      usleep(50);
    }
  }
}

}  // namespace treadle
