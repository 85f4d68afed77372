#pragma once

#include "treadle/checkpoint.hpp"

// JSON text, as a `State` that holds only None, bools, finite numbers, strings, lists, and dicts with string keys.

namespace treadle::json {

/// Both directions refuse more than these.
inline constexpr int kMaxDepth = 512;
inline constexpr int64_t kMaxValues = 10'000'000;

State parse(std::string_view text);
std::string print(const State& value);

/// Sizes or strides, as a list of integers.
State from_shape(const Shape& shape);
Shape to_shape(const State& list);

}  // namespace treadle::json
