#pragma once

#include <cstdint>
#include <optional>

namespace treadle {

/// How `to_string` and `operator<<` lay out a tensor, on every thread.
struct PrintOptions {
  /// Digits after the point.
  int precision = 4;
  /// A tensor with more elements than this shows only its edges.
  std::int64_t threshold = 1000;
  /// The width of those edges, along each dimension.
  std::int64_t edge_items = 3;
  std::int64_t line_width = 80;
  /// Whether to print exponents; by default the values decide.
  std::optional<bool> scientific{};
};

PrintOptions print_options();
void set_print_options(const PrintOptions& options);

}  // namespace treadle
