#pragma once

#include <atomic>
#include <cstdint>

namespace treadle {

namespace detail {
extern std::atomic<std::uint32_t> latest_level;
}

/// The id of the latest level of `vmap` on any thread. What was made in an earlier era lies outside that level.
inline std::uint32_t current_era() { return detail::latest_level.load(std::memory_order_relaxed); }

}  // namespace treadle
