#pragma once

#include "treadle/shape.hpp"

namespace treadle::detail {

/// Where the elements of a tensor lie in a flat array.
struct Layout {
  Shape shape;
  Strides strides;
  int64_t offset = 0;

  /// Row-major, with no gaps, from the array's start.
  static Layout dense(const Shape& shape);

  /// Row-major with no gaps, at any offset.
  bool is_contiguous() const;
  bool operator==(const Layout&) const = default;
};

}  // namespace treadle::detail
