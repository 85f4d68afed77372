#include "backends/cuda/lowering.hpp"

#include <algorithm>

#include "backends/cuda/attention/attention.hpp"
#include "backends/cuda/waves.hpp"

namespace treadle::cuda {

Array Array::as_bits() const {
  switch (itemsize(dtype)) {
    case 1: return {address, DType::UInt8, layout};
    case 2: return {address, DType::Int16, layout};
    case 4: return {address, DType::Int32, layout};
    case 8: return {address, DType::Int64, layout};
    default: return *this;
  }
}

Array Lowering::operand(const ir::Use& use) const {
  return {{0, memory_.slot_of[use.node], use.argument, static_cast<Word>(itemsize(use.dtype))}, use.dtype, use.layout};
}

Array Lowering::result(ir::NodeId id) const {
  return {{0, memory_.slot_of[id]}, graph[id].dtype, Layout::dense(graph[id].shape)};
}

Binding Lowering::workspace(std::size_t bytes) {
  const Binding start{static_cast<Word>(workspace_used_), static_cast<std::int32_t>(memory_.slots.size())};
  workspace_used_ += round_up(bytes, kAlignment);
  workspace_bytes = std::max(workspace_bytes, workspace_used_);
  return start;
}

Array Lowering::temporary(DType dtype, const Shape& shape) {
  return {workspace(static_cast<std::size_t>(numel(shape)) * itemsize(dtype)), dtype, Layout::dense(shape)};
}

Binding Lowering::tickets() const {
  return Binding::to(gpu.tickets() + (step_ - wave_) * kTicketCount * sizeof(std::uint32_t));
}

void Lowering::align_buffer_of(const Array& array) {
  if (memory_.slots[array.address.slot].kind == compiler::Slot::Kind::Input) aligned_inputs.insert(array.address.slot);
}

Binding Lowering::aligned(const Array& array) {
  if (array.address.argument == ir::kNone) {
    align_buffer_of(array);
    return array.address;
  }
  // A view may start anywhere. The copy's fixed address also lets a CUDA graph read a different slice at each step.
  const Array moved = temporary(array.dtype, array.layout.shape);
  copy(*this, moved, array);
  return moved.address;
}

void Lowering::add(Command command) {
  command.step = step_;
  commands.push_back(std::move(command));
}

void Lowering::lower(const compiler::Plan& plan, std::size_t first, std::size_t count) {
  const std::size_t first_command = commands.size();
  workspace_used_ = 0;
  for (step_ = wave_ = first; step_ < first + count; ++step_) {
    const compiler::Step& step = plan.steps[step_];
    step.schedule == compiler::Schedule::Call ? lower_call(step.node) : lower_fused(*this, step);
  }
  if (count > 1) merge_alike(commands, first_command);
}

void Lowering::lower_call(ir::NodeId id) {
  using ir::Family;
  const ir::Node& node = graph[id];
  if (ir::modifies_base(node.prim) && memory_.slot_of[node.operands[0].node] != memory_.slot_of[id]) {
    copy(*this, result(id), operand(id, 0));
  }
  switch (ir::family_of(node.prim)) {
    case Family::Empty: return;
    case Family::Update: return lower_update(*this, id);
    case Family::Gather: return lower_gather(*this, id);
    case Family::Scatter: return lower_scatter(*this, id);
    case Family::Scan: return lower_scan(*this, id);
    case Family::Sort: return lower_argsort(*this, id);
    case Family::Search: return lower_search(*this, id);
    case Family::Matmul: return lower_matmul(*this, id);
    case Family::Convolution: return lower_convolution(*this, id);
    case Family::Pooling: return lower_pooling(*this, id);
    case Family::Factorisation: return lower_factorisation(*this, id);
    case Family::Composite: return lower_attention(*this, id);
    case Family::Input:
    case Family::Result:
    case Family::Elementwise:
    case Family::Comparison:
    case Family::Reduction:
    case Family::Fourier: ir::fail_unhandled(node.prim);
  }
}

}  // namespace treadle::cuda
