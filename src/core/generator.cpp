#include "treadle/generator.hpp"

#include <pthread.h>
#include <unistd.h>

#include <mutex>
#include <utility>

#include "core/blocking.hpp"
#include "core/draw_log.hpp"

namespace treadle {
namespace {

thread_local constinit DrawLog* draw_log = nullptr;

/// One for all generators, so that a forked child can free it: the thread that held it is not there.
constinit Lock state_lock;
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { state_lock.unlock(); });

}  // namespace

void set_draw_log(DrawLog* log) { draw_log = log; }

struct Generator::Stream {
  State state;
};

Generator::Generator(std::uint64_t seed) : stream_(std::make_shared<Stream>()) { manual_seed(seed); }

Generator::State Generator::state() const { return advance(0); }

void Generator::set_state(State state) const {
  const std::lock_guard guard(state_lock);
  stream_->state = state;
  if (draw_log) draw_log->seeded = true;
}

Generator::State Generator::advance(std::uint64_t count) const {
  const std::lock_guard guard(state_lock);
  const State start = stream_->state;
  stream_->state.counter += count;
  if (draw_log && count > 0) draw_log->draws.push_back({*this, stream_.get(), start, count});
  return start;
}

const Generator& default_generator() {
  static const auto* const generator = [] {
    std::uint64_t seed = 0;
    if (getentropy(&seed, sizeof seed) != 0) seed = static_cast<std::uint64_t>(getpid());
    // The first use may be in a loop, which is no seeding there.
    DrawLog* const log = std::exchange(draw_log, nullptr);
    const auto* made = new Generator(seed >> 1);
    draw_log = log;
    return made;
  }();
  return *generator;
}

void manual_seed(std::uint64_t seed) { default_generator().manual_seed(seed); }

}  // namespace treadle
