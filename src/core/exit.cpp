#include "core/exit.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdlib>

namespace treadle {
namespace {

constinit std::atomic<void (*)()> registered{nullptr};

/// `exit` destroys the calling thread's objects before any static one.
struct EndOfMainThread {
  ~EndOfMainThread() { drain_for_exit(); }
};

[[maybe_unused]] const bool kWatchesMainThread = [] {
  if (gettid() != getpid()) return false;
  thread_local const EndOfMainThread end;
  return true;
}();

}  // namespace

void drain_before_exit(void (*drain)()) {
  registered = drain;
  std::atexit(drain);  // for an exit from another thread
}

void drain_for_exit() {
  if (const auto drain = registered.load()) drain();
}

}  // namespace treadle
