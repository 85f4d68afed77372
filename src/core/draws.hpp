#pragma once

#include "treadle/generator.hpp"

namespace treadle {

struct detail::GeneratorAccess {
  static Generator::State advance(const Generator& generator, std::uint64_t count) { return generator.advance(count); }
};

/// Moves the stream past `count` draws, and returns the state from which they start.
inline Generator::State reserve_draws(const Generator& generator, std::uint64_t count) {
  return detail::GeneratorAccess::advance(generator, count);
}

}  // namespace treadle
