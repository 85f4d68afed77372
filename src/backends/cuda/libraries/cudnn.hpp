#pragma once

#include <memory>
#include <vector>

#include "backends/cuda/lowering.hpp"

// cuDNN's graph API. Its kernels are chosen from the problem alone, among those that give the same bits in every run.

namespace treadle::cuda {

enum class ConvolutionRole : std::uint8_t { Input, Weight, Output };
/// The operands of `AttentionGrad`, in their order, and then its results.
enum class AttentionRole : std::uint8_t {
  Query,
  Key,
  Value,
  Bias,
  OfOutput,
  Output,
  LogSumExp,
  OfQuery,
  OfKey,
  OfValue,
};

struct CudnnProblem {
  /// A convolution in any direction, or attention in either.
  ir::Prim prim;
  ir::Attributes attributes;
  DType dtype;
  /// By role, with four dimensions; or with none for an array that is absent.
  std::vector<Layout> layouts;
};

/// Null if cuDNN declines. The device's mutex is held and its context is current. The answer is cached, since attention
/// is compiled for each shape.
std::shared_ptr<const CudnnPlan> plan_cudnn(Gpu& gpu, const CudnnProblem& problem);

/// `addresses` are by role, and multiples of `kLibraryAlignment`.
void call_cudnn(Lowering& lowering, const std::shared_ptr<const CudnnPlan>& plan, std::vector<Binding> addresses);

}  // namespace treadle::cuda
