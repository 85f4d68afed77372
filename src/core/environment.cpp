#include "core/environment.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <cstdlib>

namespace treadle {

std::string environment(const char* variable) {
  const char* text = std::getenv(variable);
  return text ? text : "";
}

std::string own_library(std::string_view name) {
  Dl_info core{};
  dladdr(reinterpret_cast<void*>(&own_library), &core);
  const std::string_view path = core.dli_fname ? core.dli_fname : "";
  return fmt::format("{}libtreadle_{}.so", path.substr(0, path.rfind('/') + 1), name);
}

}  // namespace treadle
