#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

namespace treadle {

/// TREADLE_DEBUG: 1 prints batches, 2 their kernels with times, 3 the kernels' source too.
int debug_level();
/// Writes a line to the standard error.
void debug_print(std::string_view text);

/// The rare events of `stats()`. Flushes and kernels are counted per thread, by the engine.
struct Counters {
  std::atomic<std::int64_t> plans{0};
  std::atomic<std::int64_t> compiles{0};
  std::atomic<std::int64_t> fallbacks{0};
};
Counters& counters();

}  // namespace treadle
