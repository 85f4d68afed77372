#pragma once

#include <algorithm>
#include <span>

#include "engine/value.hpp"

namespace treadle::engine {

/// Of a matrix product or a convolution of `a` and `b` that has `size` elements.
inline double multiply_adds(ir::Prim prim, int64_t size, const Shape& a, const Shape& b) {
  const auto product = [](int64_t sums, int64_t terms) {
    return static_cast<double>(sums) * static_cast<double>(terms);
  };
  switch (prim) {
    case ir::Prim::Matmul: return product(size, a.back());
    case ir::Prim::Conv: return product(size, b[1] * b[2] * b[3]);
    case ir::Prim::ConvInputGrad: return product(numel(a), b[1] * b[2] * b[3]);
    case ir::Prim::ConvWeightGrad: return product(size, b[0] * b[2] * b[3]);
    default: ir::fail_unhandled(prim);
  }
}

inline double composite_multiply_adds(ir::Prim prim, std::span<const Source> sources) {
  const Shape& first = *sources[0].shape;
  const auto elements = static_cast<double>(numel(first));
  switch (prim) {
    case ir::Prim::Attention: return 3 * elements * static_cast<double>(sources[1].shape->end()[-2]);
    case ir::Prim::AttentionGrad: return 6 * elements * static_cast<double>(sources[1].shape->end()[-2]);
    case ir::Prim::Lstm:
    case ir::Prim::LstmGrad:
      return static_cast<double>(numel(*sources[1].shape)) * static_cast<double>(first[0] * first[1]);
    case ir::Prim::Concat: return 16 * (elements + static_cast<double>(numel(*sources[1].shape)));
    case ir::Prim::QuantizedLinear: return elements * static_cast<double>(sources[1].shape->front());
    case ir::Prim::Sample: return 128 * static_cast<double>(first[1] * numel(*sources[1].shape));
    case ir::Prim::GatherAlong:
    case ir::Prim::ScatterAlong: return 64 * std::max(elements, static_cast<double>(numel(*sources[1].shape)));
    case ir::Prim::Blend:
      return 8 * static_cast<double>(first[0] * first[2]) * static_cast<double>(numel(*sources[1].shape));
    case ir::Prim::Softmax:
    case ir::Prim::LogSoftmax:
    case ir::Prim::LayerNorm:
    case ir::Prim::RmsNorm: return 32 * elements;
    // It should wait, since a product reads the codes in its place and it then never runs.
    case ir::Prim::Dequantize: return 0;
    default: return 64 * elements;
  }
}

/// Roughly the nanoseconds that two CPU cores take for a primitive with `size` elements in its first result.
inline int64_t estimate_work(ir::Prim prim, DType dtype, int64_t size, std::span<const Source> sources) {
  using ir::Family;
  constexpr double kBytesPerNanosecond = 16;
  constexpr double kMultiplyAddsPerNanosecond = 64;
  const auto elements = [&](int operand) { return static_cast<double>(numel(*sources[operand].shape)); };
  const auto sizes = [&](int operand) -> const Shape& { return *sources[operand].shape; };
  const auto results = static_cast<double>(size);
  const double move = static_cast<double>(itemsize(dtype)) / kBytesPerNanosecond;
  const double multiply_add = static_cast<double>(itemsize(dtype)) / sizeof(float) / kMultiplyAddsPerNanosecond;

  const auto work = [&]() -> double {
    switch (ir::family_of(prim)) {
      case Family::Elementwise:
      case Family::Comparison: return results * move * (ir::info(prim).cost == ir::Cost::Function ? 4 : 3);
      case Family::Input:
      case Family::Result:
      case Family::Empty:
      case Family::Gather: return results * move;
      case Family::Reduction:
      case Family::Scan:
      case Family::Pooling: return (results + elements(0)) * move;
      case Family::Update: return elements(1) * move * 2;
      case Family::Scatter: return elements(2) * move * 4;
      case Family::Sort:
      case Family::Search: return results * 32;
      case Family::Matmul:
      case Family::Convolution: return multiply_adds(prim, size, sizes(0), sizes(1)) * multiply_add;
      case Family::Factorisation: {
        const double passes = ir::info(prim).cost == ir::Cost::Iteration ? 16 : 1;
        return elements(0) * static_cast<double>(std::min(sizes(0)[1], sizes(0)[2]) + 64) * passes * multiply_add;
      }
      case Family::Fourier: return results * move * 16;
      case Family::Composite: return composite_multiply_adds(prim, sources) * multiply_add;
    }
    ir::fail_unhandled(prim);
  };
  return static_cast<int64_t>(std::min(work(), 1e15));
}

}  // namespace treadle::engine
