#pragma once

#include <optional>
#include <string>
#include <string_view>

// Compiled kernels on disk, in $TREADLE_CACHE_DIR/cuda, or else treadle/cuda in the user's cache folder. The cache only
// saves time: a folder that is missing, full, read-only or writable by others, or a damaged entry, is a miss.

namespace treadle::cuda {

std::optional<std::string> read_cached(std::string_view key);
void write_cached(std::string_view key, std::string_view value);

}  // namespace treadle::cuda
