#include "ops/memory_format.hpp"

#include <algorithm>

#include "core/fail.hpp"

namespace treadle {
namespace {
constexpr std::string_view kNames[] = {"preserve_format", "contiguous_format", "channels_last", "channels_last_3d"};
}

std::string_view to_string(MemoryFormat format) { return kNames[static_cast<int>(format)]; }

MemoryFormat memory_format_named(std::string_view name, MemoryFormat fallback) {
  if (name.empty()) return fallback;
  const auto* found = std::ranges::find(kNames, name);
  if (found == std::end(kNames)) fail(ErrorKind::Type, "`memory_format` must be a memory format, not '{}'", name);
  return static_cast<MemoryFormat>(found - kNames);
}

}  // namespace treadle
