#include "backends/cpu/growing_caches.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "backends/cpu/allocator.hpp"
#include "compiler/reads.hpp"
#include "core/diagnostics.hpp"
#include "core/geometry.hpp"

namespace treadle::cpu {
namespace {

using ir::NodeId;
using ir::Prim;

int64_t capacity_for(int64_t rows) {
  return round_up(rows, std::max<int64_t>(static_cast<int64_t>(std::bit_floor<std::uint64_t>(rows)) / 8, 64));
}

/// An array [..., rows, columns] as one stretch of bytes for each matrix.
struct Stretches {
  Stretches(const Shape& shape, DType dtype) : count(numel(shape, 0, std::ssize(shape) - 2)) {
    const int64_t row_bytes = shape.back() * static_cast<int64_t>(itemsize(dtype));
    used = shape.end()[-2] * row_bytes;
    pitch = capacity_for(shape.end()[-2]) * row_bytes;
  }

  void copy(std::byte* to, int64_t to_pitch, const std::byte* from, int64_t from_pitch) const {
    for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * to_pitch, from + i * from_pitch, used);
  }

  int64_t count;
  int64_t used = 0;
  int64_t pitch = 0;
};

class RoomyBuffer final : public Buffer {
 public:
  explicit RoomyBuffer(const Stretches& stretches)
      : Buffer(nullptr), stretches(stretches), memory_(allocate(stretches.count * stretches.pitch)) {}
  ~RoomyBuffer() override {
    if (const Buffer* plain = plain_) plain->release();
  }

  /// Null once there is a plain copy, since that may have been written to.
  std::byte* rows() const { return plain_.load(std::memory_order_acquire) ? nullptr : memory_->data(); }

  Stretches stretches;

 private:
  std::byte* lay_out() const override {
    Buffer* known = plain_.load(std::memory_order_acquire);
    if (known) return known->data();
    Ref<Buffer> plain = allocate(stretches.count * stretches.used);
    stretches.copy(plain->data(), stretches.used, memory_->data(), stretches.pitch);
    return (plain_.compare_exchange_strong(known, plain.get()) ? plain.leak() : known)->data();
  }

  Ref<Buffer> memory_;
  mutable std::atomic<Buffer*> plain_{nullptr};
};

bool appends_to_dying_input(const ir::Graph& graph, const ir::Node& node) {
  if (node.prim != Prim::Concat || !node.held || node.attributes[0] != std::ssize(node.shape) - 2) return false;
  const ir::Use& old = node.operands[0];
  return old.is_whole() && graph[old.node].prim == Prim::Input && !graph[old.node].held;
}

}  // namespace

Strides strides_with_room(const Shape& shape) {
  Shape roomy = shape;
  roomy.end()[-2] = capacity_for(shape.end()[-2]);
  return Layout::dense(roomy).strides;
}

GrowingCaches::GrowingCaches(const compiler::Plan& plan, const ir::Graph& graph) {
  for (const compiler::Step& step : plan.steps) {
    if (appends_to_dying_input(graph, graph[step.node])) caches_.push_back(step.node);
  }
  if (caches_.empty()) return;
  std::vector<int> reads(graph.size(), 0);
  std::vector<int> attention_reads(graph.size(), 0);
  for (const compiler::Step& step : plan.steps) {
    compiler::for_each_read(step, graph, [&](const ir::Use& use) { ++reads[use.node]; });
    if (graph[step.node].prim != Prim::Attention) continue;
    for (const int operand : {1, 2}) {
      const ir::Use& use = graph[step.node].operands[operand];
      if (!use.is_whole() || use.shape() != graph[use.node].shape) continue;
      ++attention_reads[use.node];
      readers_.push_back({step.node, operand});
    }
  }
  std::erase_if(caches_, [&](NodeId id) {
    return reads[graph[id].operands[0].node] > 1 || reads[id] == 0 || reads[id] != attention_reads[id];
  });
  std::ranges::sort(caches_);
  std::erase_if(readers_, [&](Reader reader) { return !includes(graph[reader.node].operands[reader.operand].node); });
}

bool GrowingCaches::includes(NodeId id) const { return std::ranges::binary_search(caches_, id); }

void GrowingCaches::adapt(ir::Graph& graph, compiler::MemoryPlan& memory) const {
  for (const auto& [node, operand] : readers_) {
    Layout& view = graph[node].operands[operand].layout;
    view.strides = strides_with_room(view.shape);
  }
  for (const NodeId id : caches_) {
    memory.slots[memory.slot_of[id]] = {};
    memory.slots[memory.slot_of[graph[id].operands[0].node]] = {};
  }
}

GrowingCaches::Homes GrowingCaches::prepare(const ir::Graph& graph, const compiler::MemoryPlan& memory,
                                            std::span<Ref<Buffer>* const> buffers,
                                            std::span<std::byte*> addresses) const {
  Homes homes;
  for (const NodeId id : caches_) {
    const ir::Use& old = graph[id].operands[0];
    const Ref<Buffer>& buffer = *buffers[old.node];
    const Stretches before(old.shape(), old.dtype);
    const Stretches after(graph[id].shape, old.dtype);
    const auto* roomy = dynamic_cast<const RoomyBuffer*>(buffer.get());
    const bool is_alike = roomy && roomy->stretches.count == before.count && roomy->stretches.used == before.used;
    std::byte* rows = is_alike ? roomy->rows() : nullptr;
    std::byte*& address = addresses[memory.slot_of[id]];
    if (rows && roomy->stretches.pitch == after.pitch) {
      homes.push_back(buffer);
      address = rows;
      ++counters().appends;
      continue;
    }
    Ref<RoomyBuffer> home = make_ref<RoomyBuffer>(after);
    address = home->rows();
    before.copy(address, after.pitch, rows ? rows : buffer->data(), rows ? roomy->stretches.pitch : before.used);
    homes.emplace_back(std::move(home));
  }
  return homes;
}

void GrowingCaches::commit(const ir::Graph& graph, Homes homes, std::span<Ref<Buffer>* const> buffers) const {
  for (std::size_t i = 0; i < caches_.size(); ++i) {
    const ir::Node& node = graph[caches_[i]];
    static_cast<RoomyBuffer&>(*homes[i]).stretches = {node.shape, node.dtype};
    *buffers[node.operands[0].node] = nullptr;
    *buffers[caches_[i]] = std::move(homes[i]);
  }
}

}  // namespace treadle::cpu
