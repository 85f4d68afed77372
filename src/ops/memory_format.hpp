#pragma once

#include <string_view>

#include "treadle/tensor.hpp"

// Rows and files name a memory format as Python does.

namespace treadle {

/// "channels_last"
std::string_view to_string(MemoryFormat format);
/// The format of that name, or `fallback` for an empty one.
MemoryFormat memory_format_named(std::string_view name, MemoryFormat fallback = MemoryFormat::Preserve);

}  // namespace treadle
