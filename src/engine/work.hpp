#pragma once

#include <algorithm>
#include <span>

#include "engine/value.hpp"

namespace treadle::engine {

/// Roughly the nanoseconds that two CPU cores take for a primitive with `size` elements in its first result.
inline int64_t estimate_work(ir::Prim prim, DType dtype, int64_t size, std::span<const Source> sources) {
  using ir::Prim;
  constexpr double kBytesPerNanosecond = 16;
  constexpr double kMultiplyAddsPerNanosecond = 64;
  const auto elements = [&](int operand) { return static_cast<double>(numel(*sources[operand].shape)); };
  const auto sizes = [&](int operand) -> const Shape& { return *sources[operand].shape; };
  const auto results = static_cast<double>(size);
  const double move = static_cast<double>(itemsize(dtype)) / kBytesPerNanosecond;
  const double multiply_add = static_cast<double>(itemsize(dtype)) / sizeof(float) / kMultiplyAddsPerNanosecond;

  double work = 0;
  if (ir::is_elementwise(prim)) {
    const bool is_costly = prim >= Prim::Exp || prim == Prim::Pow || prim == Prim::Random;
    work = results * move * (is_costly ? 4 : 3);
  } else if (ir::is_factorisation(prim)) {
    const double per_element = prim >= Prim::Eigh ? 16 : 1;
    work = elements(0) * static_cast<double>(std::min(sizes(0)[1], sizes(0)[2]) + 64) * per_element * multiply_add;
  } else {
    switch (prim) {
      case Prim::Update: work = elements(1) * move * 2; break;
      case Prim::Put: work = elements(2) * move * 4; break;
      case Prim::ArgSort:
      case Prim::SearchSorted: work = results * 32; break;
      case Prim::Matmul: work = results * static_cast<double>(sizes(0).back()) * multiply_add; break;
      case Prim::Conv: work = results * elements(1) / static_cast<double>(sizes(1)[0]) * multiply_add; break;
      case Prim::ConvInputGrad:
        work = elements(0) * elements(1) / static_cast<double>(sizes(1)[0]) * multiply_add;
        break;
      case Prim::ConvWeightGrad: work = elements(1) * results / static_cast<double>(sizes(1)[1]) * multiply_add; break;
      case Prim::Lstm:
      case Prim::LstmGrad: work = elements(1) * static_cast<double>(sizes(0)[0] * sizes(0)[1]) * multiply_add; break;
      default: work = (results + (sources.empty() || prim == Prim::Take ? 0 : elements(0))) * move;
    }
  }
  return static_cast<int64_t>(std::min(work, 1e15));
}

}  // namespace treadle::engine
