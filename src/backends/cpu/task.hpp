#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "compiler/plan.hpp"
#include "engine/value.hpp"

namespace treadle::cpu {

class Finisher;
class PrivateLayouts;

/// Where the values of one run are.
struct Frame {
  const std::int32_t* slot_of;
  std::byte* const* addresses;
  const ir::Word* arguments;
  /// `Task::workspace_bytes()` of scratch memory, aligned to 64 bytes.
  std::byte* workspace;
  /// By node, as `Executable::run` has them.
  Ref<Buffer>* const* buffers;
  /// For a task that `uses_finisher()`; may be null.
  const Finisher* finisher = nullptr;

  /// The first element of an operand, which may be a scalar. It is aligned only to its item size.
  template <class T = std::byte>
  const T* operand(const ir::Use& use) const {
    if (use.is_scalar()) return reinterpret_cast<const T*>(arguments + use.argument);
    return reinterpret_cast<const T*>(addresses[slot_of[use.node]] + offset_bytes(use));
  }
  template <class T = std::byte>
  T* result(ir::NodeId node) const {
    return reinterpret_cast<T*>(addresses[slot_of[node]]);
  }
  std::size_t offset_bytes(const ir::Use& use) const {
    return use.is_whole() ? 0 : static_cast<std::size_t>(arguments[use.argument]) * itemsize(use.dtype);
  }
};

/// One step of a plan, ready to run. The graph outlives it, and `num_threads()` is the same whenever it runs.
class Task {
 public:
  virtual ~Task() = default;
  virtual std::size_t workspace_bytes() const { return 0; }
  virtual bool uses_finisher() const { return false; }
  /// Allocates nothing large: a plan has all its memory before its first write.
  virtual void run(const Frame& frame) const = 0;
};

using TaskPtr = std::unique_ptr<Task>;

TaskPtr make_fused_task(const ir::Graph& graph, const compiler::Step& step);
TaskPtr make_update_task(const ir::Graph& graph, ir::NodeId id);
/// Gather, Scatter, and the two along one dimension. The base of a Scatter is already in its result.
TaskPtr make_indexing_task(const ir::Graph& graph, ir::NodeId id);
/// Also ArgScan.
TaskPtr make_scan_task(const ir::Graph& graph, ir::NodeId id);
/// ArgSort and SearchSorted.
TaskPtr make_sorting_task(const ir::Graph& graph, ir::NodeId id);
TaskPtr make_matmul_task(const ir::Graph& graph, ir::NodeId id);
TaskPtr make_convolution_task(const ir::Graph& graph, ir::NodeId id, const PrivateLayouts& layouts);
TaskPtr make_pooling_task(const ir::Graph& graph, ir::NodeId id, const PrivateLayouts& layouts);
TaskPtr make_factorisation_task(const ir::Graph& graph, ir::NodeId id);

inline bool is_contiguous(const engine::Source& x) {
  return !x.strides || Layout{*x.shape, *x.strides}.is_contiguous();
}
inline bool are_plain_floats(const engine::Source& x) { return x.dtype == DType::Float32 && is_contiguous(x); }

// The composites that run whole, each with its gradient.
bool supports_attention(std::span<const engine::Source> operands, const ir::Attributes& attributes);
TaskPtr make_attention_task(const ir::Graph& graph, ir::NodeId id);
bool supports_lstm(std::span<const engine::Source> operands);
TaskPtr make_lstm_task(const ir::Graph& graph, ir::NodeId id);
/// LayerNorm and RmsNorm.
bool supports_norm(std::span<const engine::Source> operands, const ir::Attributes& attributes);
TaskPtr make_norm_task(const ir::Graph& graph, ir::NodeId id);
/// Softmax and LogSoftmax.
bool supports_softmax(std::span<const engine::Source> operands, const ir::Attributes& attributes);
TaskPtr make_softmax_task(const ir::Graph& graph, ir::NodeId id);
bool supports_blend(std::span<const engine::Source> operands);
TaskPtr make_blend_task(const ir::Graph& graph, ir::NodeId id);
TaskPtr make_nonzero_task(const ir::Graph& graph, ir::NodeId id);
TaskPtr make_concat_task(const ir::Graph& graph, ir::NodeId id);
bool supports_sampling(std::span<const engine::Source> operands);
TaskPtr make_sampling_task(const ir::Graph& graph, ir::NodeId id);
/// Dequantize and QuantizedLinear.
bool supports_quantized(std::span<const engine::Source> operands, const ir::Attributes& attributes);
TaskPtr make_quantized_task(const ir::Graph& graph, ir::NodeId id);

}  // namespace treadle::cpu
