#pragma once

#include "backends/cpu/dense/axis.hpp"

namespace treadle::cpu {

/// One of the four pooling primitives on some planes, for one thread.
struct Pooling {
  ir::Prim prim = ir::Prim::MaxPool;
  bool is_double = false;
  Axis rows;
  Axis columns;
  const void* source = nullptr;
  void* target = nullptr;
  /// Written by MaxPool; -1 for a window that lies wholly in the padding.
  std::int32_t* positions = nullptr;
  /// Read by MaxPoolGrad.
  const std::int32_t* chosen = nullptr;
};

void pool(const Pooling& pooling, Span planes);

}  // namespace treadle::cpu
