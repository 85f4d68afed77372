#include "treadle/generator.hpp"

#include <unistd.h>

#include <mutex>

#include "core/blocking.hpp"

namespace treadle {

struct Generator::Stream {
  Lock lock;
  State state;
};

Generator::Generator(std::uint64_t seed) : stream_(std::make_shared<Stream>()) { stream_->state.seed = seed; }

Generator::State Generator::state() const { return advance(0); }

void Generator::set_state(State state) const {
  const std::lock_guard guard(stream_->lock);
  stream_->state = state;
}

Generator::State Generator::advance(std::uint64_t count) const {
  const std::lock_guard guard(stream_->lock);
  const State start = stream_->state;
  stream_->state.counter += count;
  return start;
}

const Generator& default_generator() {
  static const auto* const generator = [] {
    std::uint64_t seed = 0;
    if (getentropy(&seed, sizeof seed) != 0) seed = static_cast<std::uint64_t>(getpid());
    return new Generator(seed >> 1);
  }();
  return *generator;
}

void manual_seed(std::uint64_t seed) { default_generator().manual_seed(seed); }

}  // namespace treadle
