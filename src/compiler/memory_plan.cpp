#include "compiler/memory_plan.hpp"

#include <algorithm>
#include <map>

#include "compiler/reads.hpp"
#include "compiler/resize_slots.hpp"
#include "core/base.hpp"

namespace treadle::compiler {
namespace {

using ir::kNone;
using ir::NodeId;
using Kind = Instruction::Kind;

/// Hands out ranges of an arena that grows as little as it can.
class Arena {
 public:
  std::size_t take(std::size_t bytes) {
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) best = gap;
    }
    if (best == gaps_.end()) {
      std::size_t offset = size_;
      if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_) {
        offset = gaps_.rbegin()->first;
        gaps_.erase(offset);
      }
      size_ = offset + bytes;
      return offset;
    }
    const auto [offset, length] = *best;
    gaps_.erase(best);
    if (length > bytes) gaps_.emplace(offset + bytes, length - bytes);
    return offset;
  }

  void give_back(std::size_t offset, std::size_t bytes) {
    auto next = gaps_.lower_bound(offset);
    if (next != gaps_.end() && next->first == offset + bytes) {
      bytes += next->second;
      next = gaps_.erase(next);
    }
    if (next != gaps_.begin() && std::prev(next)->first + std::prev(next)->second == offset) {
      std::prev(next)->second += bytes;
    } else {
      gaps_.emplace_hint(next, offset, bytes);
    }
  }

  std::size_t size() const { return size_; }

 private:
  /// Lengths by offset.
  std::map<std::size_t, std::size_t> gaps_;
  std::size_t size_ = 0;
};

class MemoryPlanner {
 public:
  MemoryPlanner(const Plan& plan, const ir::Graph& graph)
      : plan_(plan), graph_(graph), last_step_(graph.size(), kNone), reads_(graph.size(), 0) {
    memory_.slot_of.assign(graph.size(), kNone);
  }

  MemoryPlan run(std::size_t alignment) {
    for (step_ = 0; step_ < std::ssize(plan_.steps); ++step_) {
      for_each_read([&](const ir::Use& use) { last_step_[use.node] = step_; });
    }
    for (step_ = 0; step_ < std::ssize(plan_.steps); ++step_) {
      for_each_read([&](const ir::Use& use) {
        if (memory_.slot_of[use.node] == kNone) open_slot(use.node);
        ++reads_[use.node];
      });
      const Step& step = plan_.steps[step_];
      const bool is_call = step.schedule == Schedule::Call;
      // An epilogue reads the call's result, which has thus been given a slot.
      if (is_call && step.instructions.empty()) place_call(step.node);
      place_kernel(step.instructions, is_call ? step.node : kNone);
      for_each_read([&](const ir::Use& use) { reads_[use.node] = 0; });
    }
    lay_out_arena(alignment);
    return std::move(memory_);
  }

 private:
  struct Lifetime {
    int first_step;
    int last_step;
  };

  const ir::Use& view_of(const Instruction& load) const { return graph_[load.node].operands[load.operand]; }

  template <class Visitor>
  void for_each_read(const Visitor& visit) const {
    compiler::for_each_read(plan_.steps[step_], graph_, visit);
  }

  void occupy(NodeId id, int slot) {
    memory_.slot_of[id] = slot;
    lifetimes_[slot].last_step = std::max(step_, last_step_[id]);
    if (!graph_[id].held || graph_[id].prim == ir::Prim::Input) return;
    Slot& place = memory_.slots[slot];
    place.result = id;
    if (place.kind == Slot::Kind::Arena) place.kind = Slot::Kind::Output;
  }

  void open_slot(NodeId id) {
    const auto kind = graph_[id].prim == ir::Prim::Input ? Slot::Kind::Input : Slot::Kind::Arena;
    memory_.slots.push_back({kind, id, kNone, graph_[id].bytes()});
    lifetimes_.push_back({step_, step_});
    occupy(id, static_cast<int>(memory_.slots.size()) - 1);
  }

  /// Whether this step, reading the value in `reads` ways, is the last that anything sees of it.
  bool dies_here(NodeId id, int reads) const {
    return !graph_[id].held && last_step_[id] == step_ && reads_[id] == reads;
  }

  void place_call(NodeId id) {
    const ir::Node& node = graph_[id];
    // An update names its base twice: as the base, and in its target.
    if (ir::modifies_base(node.prim) && node.operands[0].is_whole() &&
        dies_here(node.operands[0].node, node.prim == ir::Prim::Update ? 2 : 1)) {
      occupy(id, memory_.slot_of[node.operands[0].node]);
      return;
    }
    for (int result = 0, count = ir::result_count(graph_, id); result < count; ++result) open_slot(id + result);
  }

  /// The epilogue of a `call` overwrites nothing but its result, so that the call may start again.
  void place_kernel(const std::vector<Instruction>& code, NodeId call) {
    const int count = static_cast<int>(code.size());
    // For each load that may be overwritten, the last instruction that uses it.
    std::vector<int> free_after(count, count);
    for (int i = 0; i < count; ++i) {
      for (const int source : code[i].sources) {
        if (source == kNone || code[source].kind != Kind::Load) continue;
        const ir::Use& view = view_of(code[source]);
        if (view.is_whole() && dies_here(view.node, 1) && (call == kNone || view.node == call)) free_after[source] = i;
      }
    }
    const auto overwrite = [&](int result, int load) {
      if (free_after[load] > result || code[load].per_fold != code[result].per_fold) return false;
      if (itemsize(code[load].dtype) != itemsize(code[result].dtype)) return false;
      free_after[load] = count;
      occupy(code[result].node, memory_.slot_of[view_of(code[load]).node]);
      return true;
    };
    // `p = f(p, ...)` gets the memory of `p` first, so that a parameter keeps its address from step to step.
    for (int i = 0; i < count; ++i) {
      if (!code[i].stored) continue;
      int first = i;
      while (code[first].sources[0] != kNone) first = code[first].sources[0];
      overwrite(i, first);
    }
    for (int i = 0; i < count; ++i) {
      if (!code[i].stored || memory_.slot_of[code[i].node] != kNone) continue;
      int load = 0;
      while (load < i && !overwrite(i, load)) ++load;
      if (load == i) open_slot(code[i].node);
    }
  }

  void lay_out_arena(std::size_t alignment) {
    Arena arena;
    std::multimap<int, const Slot*> by_last_step;
    // Slots were opened in the order of their first steps.
    for (std::size_t index = 0; index < memory_.slots.size(); ++index) {
      Slot& slot = memory_.slots[index];
      if (slot.kind != Slot::Kind::Arena) continue;
      while (!by_last_step.empty() && by_last_step.begin()->first < lifetimes_[index].first_step) {
        const Slot* dead = by_last_step.begin()->second;
        arena.give_back(dead->offset, round_up(dead->bytes, alignment));
        by_last_step.erase(by_last_step.begin());
      }
      slot.offset = arena.take(round_up(slot.bytes, alignment));
      by_last_step.emplace(lifetimes_[index].last_step, &slot);
    }
    memory_.arena_bytes = arena.size();
  }

  const Plan& plan_;
  const ir::Graph& graph_;
  int step_ = 0;
  /// For each node: the last step that reads it, and in how many ways the current step does.
  std::vector<int> last_step_;
  std::vector<int> reads_;
  std::vector<Lifetime> lifetimes_;
  MemoryPlan memory_;
};

}  // namespace

MemoryPlan plan_memory(const Plan& plan, const ir::Graph& graph, std::size_t alignment) {
  return MemoryPlanner(plan, graph).run(alignment);
}

bool resize_slots(MemoryPlan& memory, const ir::Graph& graph) {
  for (Slot& slot : memory.slots) {
    if (slot.first == kNone) continue;
    const std::size_t bytes = graph[slot.first].bytes();
    if (slot.kind != Slot::Kind::Arena) slot.bytes = bytes;
    if (bytes > slot.bytes) return false;
  }
  return true;
}

}  // namespace treadle::compiler
