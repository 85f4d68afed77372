#pragma once

#include <string>
#include <string_view>

// What a process finds around itself.

namespace treadle {

/// Empty if it is not set.
std::string environment(const char* variable);

/// The path of `libtreadle_<name>.so`, which lies beside the core library.
std::string own_library(std::string_view name);

}  // namespace treadle
