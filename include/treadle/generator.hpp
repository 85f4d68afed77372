#pragma once

#include <cstdint>
#include <memory>

namespace treadle {

namespace detail {
struct GeneratorAccess;
}

/// A stream of random numbers, the same on every device. Copies share one stream.
class Generator {
 public:
  /// A draw depends on these two numbers alone.
  struct State {
    std::uint64_t seed = 0;
    std::uint64_t counter = 0;
  };

  explicit Generator(std::uint64_t seed);

  /// Setting an earlier state repeats the draws since.
  State state() const;
  void set_state(State state) const;
  void manual_seed(std::uint64_t seed) const { set_state({seed, 0}); }

 private:
  friend struct detail::GeneratorAccess;
  struct Stream;

  State advance(std::uint64_t count) const;

  std::shared_ptr<Stream> stream_;
};

/// The stream of ops that are given no generator. It is seeded from the system until `manual_seed` is called.
const Generator& default_generator();
void manual_seed(std::uint64_t seed);

}  // namespace treadle
