#pragma once

#include <set>

#include "backends/cuda/command.hpp"
#include "backends/cuda/runtime/gpu.hpp"
#include "compiler/memory_plan.hpp"

namespace treadle::cuda {

/// The libraries' best kernels load this many bytes at once.
inline constexpr std::size_t kLibraryAlignment = 16;

/// Elements in device memory.
struct Array {
  Binding address;
  DType dtype = DType::Float32;
  /// Where its elements are, from `address` on.
  Layout layout;

  int64_t count() const { return numel(layout.shape); }
  Array with(Layout other) const { return {address, dtype, std::move(other)}; }
  /// The same memory as one dtype for each item size, so that kernels that only move elements are shared.
  Array as_bits() const;
};

/// Collects the commands of a plan.
class Lowering {
 public:
  Lowering(Gpu& device, const ir::Graph& batch, const compiler::MemoryPlan& memory)
      : gpu(device), graph(batch), memory_(memory) {}

  /// Adds the commands of `count` steps from `first` on, which are a wave.
  void lower(const compiler::Plan& plan, std::size_t first, std::size_t count);

  /// The view `use`, which is no scalar.
  Array operand(const ir::Use& use) const;
  Array operand(ir::NodeId id, int index) const { return operand(graph[id].operands[index]); }
  Array result(ir::NodeId id) const;
  /// Scratch memory for the current step.
  Binding workspace(std::size_t bytes);
  Array temporary(DType dtype, const Shape& shape);
  /// `kTicketCount` counters for the current step.
  Binding tickets() const;
  /// The address of the contiguous `array`, or of a copy, which is a multiple of `kLibraryAlignment` in every run.
  Binding aligned(const Array& array);
  /// The same for the start of the buffer that `array` is a view of.
  void align_buffer_of(const Array& array);
  void add(Command command);

  Gpu& gpu;
  const ir::Graph& graph;
  std::vector<Command> commands;
  /// The size of the one slot after those of the memory plan.
  std::size_t workspace_bytes = 0;
  /// How many products and convolutions their library declined.
  int64_t library_fallbacks = 0;
  /// The inputs that some command needs on a multiple of `kLibraryAlignment`, as only foreign memory may not be.
  std::set<std::int32_t> aligned_inputs;

 private:
  void lower_call(ir::NodeId id);

  const compiler::MemoryPlan& memory_;
  std::size_t step_ = 0;
  /// The first step of the current wave, whose steps share no workspace and no tickets.
  std::size_t wave_ = 0;
  std::size_t workspace_used_ = 0;
};

void lower_fused(Lowering& lowering, const compiler::Step& step);
void lower_update(Lowering& lowering, ir::NodeId id);
void lower_gather(Lowering& lowering, ir::NodeId id);
void lower_scatter(Lowering& lowering, ir::NodeId id);
void lower_scan(Lowering& lowering, ir::NodeId id);
void lower_argsort(Lowering& lowering, ir::NodeId id);
void lower_search(Lowering& lowering, ir::NodeId id);
void lower_pooling(Lowering& lowering, ir::NodeId id);
void lower_matmul(Lowering& lowering, ir::NodeId id);
void lower_convolution(Lowering& lowering, ir::NodeId id);
void lower_factorisation(Lowering& lowering, ir::NodeId id);

/// Copies between two arrays with as many elements, each in its row-major order.
void copy(Lowering& lowering, const Array& to, const Array& from);
/// Sets every element, of at most eight bytes, to the low end of `bits`.
void fill(Lowering& lowering, const Array& to, Binding bits);

/// Writes the stable order of each row of the contiguous `x` to the int64 `order`, and returns the sorted keys, which
/// for ascending integers are the integers. Only the first `wanted` of each row are right.
Array sort_rows(Lowering& lowering, const Array& x, const Array& order, bool descending, int64_t wanted);

/// False if cuBLASLt has no algorithm for it.
bool call_cublaslt(Lowering& lowering, const Array& product, const Array& a, const Array& b, bool allow_tf32);

/// Each loads its library, and throws if that fails.
std::string cublaslt_version();
std::string cudnn_version();
std::string cusolver_version();

}  // namespace treadle::cuda
