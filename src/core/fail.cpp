#include "core/fail.hpp"

#if defined(__clang__) && FMT_VERSION / 10000 == 9
#include <fmt/format.h>

// Clang mangles this template's name otherwise than GCC, and so cannot use the copy in the system's library.
template void fmt::detail::vformat_to(buffer<char>&, string_view, format_args, locale_ref);
#endif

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
