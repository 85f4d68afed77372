#pragma once

#include <concepts>
#include <cstdint>
#include <string>

#include "treadle/detail/small_vector.hpp"

namespace treadle {

using std::int64_t;

/// The size of each dimension: `{64, 3, 28, 28}`. It is built, read and compared as a `std::vector<int64_t>` is, but
/// `insert` and `erase` take a position in place of an iterator.
using Shape = detail::SmallVector<int64_t, 6>;

/// The distance in elements between neighbours along each dimension.
using Strides = Shape;

/// One integer or several, such as dimensions or a kernel's size: `1`, `{0, -1}`, or `{}`.
struct Dims : Shape {
  Dims() = default;
  Dims(std::integral auto dim) : Shape{static_cast<int64_t>(dim)} {}
  Dims(std::initializer_list<int64_t> dims) : Shape(dims) {}
  Dims(Shape dims) : Shape(std::move(dims)) {}
};

/// The product of the sizes.
inline int64_t numel(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

namespace detail {
/// "[64, 576]". It stands beside `SmallVector`, so that argument-dependent lookup finds it.
std::string to_string(const Shape& shape);
}  // namespace detail
using detail::to_string;

}  // namespace treadle
