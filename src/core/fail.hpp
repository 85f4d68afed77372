#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "treadle/device.hpp"
#include "treadle/error.hpp"
#include "treadle/scalar.hpp"
#include "treadle/shape.hpp"

namespace treadle {

/// The name of the outermost op that this thread is in, or null.
const char*& current_op();

[[noreturn, gnu::cold]] void throw_error(ErrorKind kind, fmt::string_view format, fmt::format_args arguments);

/// Throws an `Error` whose message starts with the name of the current op.
template <class... Arguments>
[[noreturn, gnu::cold]] void fail(ErrorKind kind, fmt::format_string<const Arguments&...> format,
                                  const Arguments&... arguments) {
  throw_error(kind, format, fmt::make_format_args(arguments...));
}

template <class... Arguments>
[[noreturn, gnu::cold]] void fail(fmt::format_string<const Arguments&...> format, const Arguments&... arguments) {
  throw_error(ErrorKind::Runtime, format, fmt::make_format_args(arguments...));
}

/// Lets a message take any value that has a `to_string`.
template <class T>
struct FormatAsText {
  constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  auto format(const T& value, fmt::format_context& context) const {
    return fmt::format_to(context.out(), "{}", to_string(value));
  }
};

}  // namespace treadle

template <>
struct fmt::formatter<treadle::Shape> : treadle::FormatAsText<treadle::Shape> {};
template <>
struct fmt::formatter<treadle::Dims> : treadle::FormatAsText<treadle::Dims> {};
template <>
struct fmt::formatter<treadle::DType> : treadle::FormatAsText<treadle::DType> {};
template <>
struct fmt::formatter<treadle::Device> : treadle::FormatAsText<treadle::Device> {};
template <>
struct fmt::formatter<treadle::Scalar> : treadle::FormatAsText<treadle::Scalar> {};
