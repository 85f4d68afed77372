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

void pause_thread(int times_waited) {
  constexpr int kTriesBeforeSleeping = 100;
  if (times_waited < kTriesBeforeSleeping) {
    sched_yield();
  } else {
    usleep(50);
  }
}

void Lock::wait_until_free() const {
  wait_until([this] { return !locked_.load(std::memory_order_relaxed); });
}

}  // namespace treadle
