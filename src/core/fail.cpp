#include "core/fail.hpp"

namespace treadle {

const char*& current_op() {
  thread_local constinit const char* name = nullptr;
  return name;
}

void throw_error(ErrorKind kind, fmt::string_view format, fmt::format_args arguments) {
  const std::string message = fmt::vformat(format, arguments);
  throw Error(kind, current_op() ? fmt::format("{}: {}", current_op(), message) : message);
}

}  // namespace treadle
