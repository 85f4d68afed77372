#pragma once

#include "backends/cpu/dense/axis.hpp"

namespace treadle::cpu::depthwise {

/// Planes that are each convolved with a square filter of their own, with a row's pixels in the vector lanes.
struct Planes {
  Axis rows;
  Axis columns;
  const float* source = nullptr;
  const float* filters = nullptr;
  float* target = nullptr;
  int64_t count = 0;
};

using PlanesLoop = void (*)(const Planes& planes);

/// The windows that have loops of their own. These go down each column of taps, or with a stride of 2 down each pair.
inline bool is_common(const Axis& rows, const Axis& columns) {
  if (rows.taps != columns.taps || rows.stride != columns.stride || rows.dilation != 1 || columns.dilation != 1)
    return false;
  return rows.taps == 7 ? rows.stride == 1 : (rows.taps == 3 || rows.taps == 5) && rows.stride <= 2;
}

/// Null unless the window is one of the common ones, and the processor has masked loads.
PlanesLoop planes_loop(const Axis& rows, const Axis& columns);

}  // namespace treadle::cpu::depthwise
