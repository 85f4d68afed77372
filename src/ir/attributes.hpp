#pragma once

#include <cstdint>

#include "treadle/shape.hpp"

namespace treadle::ir {

/// Integers that are part of a node's identity, as sizes are.
using Attributes = Shape;

/// An array seen as [outer, length, inner], for work along its middle dimension.
struct Fold {
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;

  static Fold from(const Attributes& a) { return {a[0], a[1], a[2]}; }
  Attributes attributes() const { return {outer, length, inner}; }
};

/// NaN wins Max and Min.
enum class Combine : std::uint8_t { Assign, Add, Multiply, Max, Min };

/// The geometry of a convolution or a pooling: heights first, then widths.
struct Window {
  int64_t size[2] = {1, 1};
  int64_t stride[2] = {1, 1};
  int64_t padding[2] = {0, 0};
  int64_t dilation[2] = {1, 1};
  int64_t groups = 1;
  bool allow_tf32 = false;

  static Window from(const Attributes& a) {
    return {{a[0], a[1]}, {a[2], a[3]}, {a[4], a[5]}, {a[6], a[7]}, a[8], a[9] != 0};
  }
  Attributes attributes() const {
    return {size[0],    size[1],     stride[0],   stride[1], padding[0],
            padding[1], dilation[0], dilation[1], groups,    static_cast<int64_t>(allow_tf32)};
  }
};

}  // namespace treadle::ir
