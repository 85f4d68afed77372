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

/// Null unless the window is one of the common ones, and the processor has masked loads.
PlanesLoop planes_loop(const Axis& rows, const Axis& columns);

}  // namespace treadle::cpu::depthwise
