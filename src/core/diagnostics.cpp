#include "core/diagnostics.hpp"

#include <cstdio>
#include <cstdlib>

namespace treadle {

int debug_level() {
  static const int level = [] {
    const char* text = std::getenv("TREADLE_DEBUG");
    return text ? static_cast<int>(std::strtol(text, nullptr, 10)) : 0;
  }();
  return level;
}

void debug_print(std::string_view text) { std::fprintf(stderr, "%.*s\n", static_cast<int>(text.size()), text.data()); }

Counters& counters() {
  static constinit Counters instance;
  return instance;
}

}  // namespace treadle
