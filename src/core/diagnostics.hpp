#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

namespace treadle {

/// TREADLE_DEBUG: 1 prints batches, 2 their kernels with times, 3 the kernels' source too.
int debug_level();
/// Writes a line to the standard error.
void debug_print(std::string_view text);

/// The counts of `stats()`, but for flushes and kernels, which the engine keeps for each thread.
struct Counters {
  std::atomic<std::int64_t> plans{0};
  std::atomic<std::int64_t> bindings{0};
  std::atomic<std::int64_t> packings{0};
  std::atomic<std::int64_t> epilogues{0};
  std::atomic<std::int64_t> appends{0};
  std::atomic<std::int64_t> channels_last{0};
  std::atomic<std::int64_t> compiles{0};
  std::atomic<std::int64_t> fallbacks{0};
  std::atomic<std::int64_t> launches{0};
  std::atomic<std::int64_t> graph_launches{0};
  std::atomic<std::int64_t> captures{0};
  std::atomic<std::int64_t> failed_captures{0};
  std::atomic<std::int64_t> library_calls{0};
  std::atomic<std::int64_t> library_fallbacks{0};
  std::atomic<std::int64_t> waits{0};
};
Counters& counters();

}  // namespace treadle
