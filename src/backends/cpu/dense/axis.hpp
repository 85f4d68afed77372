#pragma once

#include <algorithm>
#include <cstdint>

#include "core/base.hpp"
#include "ir/primitive.hpp"

namespace treadle::cpu {

/// The indices [first, last).
struct Span {
  int64_t first = 0;
  int64_t last = 0;

  int64_t size() const { return last - first; }
};

/// Part `index` of [0, count), cut into `parts` that differ by at most 1.
inline Span even_part(int64_t count, int64_t parts, int64_t index) {
  return {count * index / parts, count * (index + 1) / parts};
}

/// Those i in [0, count) for which start + i * step is in [0, size).
inline Span indices_inside(int64_t start, int64_t step, int64_t count, int64_t size) {
  const auto steps = [step](int64_t distance) {
    return distance <= 0 ? 0 : step == 1 ? distance : ceil_div(distance, step);
  };
  const int64_t first = std::min(count, steps(-start));
  return {first, std::clamp(steps(size - start), first, count)};
}

/// How a window moves along one dimension: its tap t, for output o, is at o * stride + t * dilation - padding.
struct Axis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t padding = 0;

  static Axis of(const ir::Window& window, int dim, int64_t input, int64_t output) {
    return {input, output, window.size[dim], window.stride[dim], window.dilation[dim], window.padding[dim]};
  }

  int64_t position(int64_t output_index, int64_t tap) const { return output_index * stride + tap * dilation - padding; }
  /// The outputs for which `tap` is not in the padding.
  Span outputs_inside(int64_t tap) const { return indices_inside(position(0, tap), stride, output, input); }
  /// The taps of an output that are not in the padding.
  Span taps_inside(int64_t output_index) const {
    return indices_inside(position(output_index, 0), dilation, taps, input);
  }
  /// With a stride of 1: the axis from the outputs back to the inputs, whose taps are these backwards.
  Axis reversed() const { return {output, input, taps, 1, dilation, (taps - 1) * dilation - padding}; }
  /// Whether each output sees just the input of the same index.
  bool is_identity() const { return taps == 1 && padding == 0 && input == output && (stride == 1 || input == 1); }
};

}  // namespace treadle::cpu
