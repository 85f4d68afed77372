#include <algorithm>
#include <limits>
#include <optional>

#include "compiler/passes.hpp"

// Nodes are visited last to first. Each joins the earliest kernel that reads it, if it can, or else starts a kernel of
// its own, which runs where the node was recorded. Work thus only ever moves later, to its first use, so the kernels
// need no sorting and can form no cycle.

namespace treadle::compiler {
namespace {

using Access = Outline::Access;
using ir::kNone;
using ir::NodeId;
using ir::Prim;

/// Bounds a kernel's registers, arguments and compile time.
constexpr std::size_t kMostNodesInKernel = 96;
/// The results of library calls stay in memory until the kernel that reads them runs. Without a bound, a running total
/// of matrix products would keep them all.
constexpr int kMostCallResults = 4;

struct Group {
  Step step;
  /// The last member; the group runs in its place.
  NodeId root = kNone;
  std::int32_t fold = kNone;
  /// Last to first.
  std::vector<NodeId> members;
  int call_results = 0;
};

struct Reader {
  NodeId node;
  int operand;
  /// The next reader of the same value.
  int next;
};

struct Placement {
  int group = kNone;
  bool per_fold = false;
  bool stored = false;
  int first_reader = kNone;
  /// The first node after the one being visited that overwrites this value in place.
  NodeId overwritten_at = std::numeric_limits<NodeId>::max();
  /// Where the step being emitted has this value, per element and per fold.
  std::array<int, 2> instruction{kNone, kNone};
  int emitting_group = kNone;
};

class Fuser {
 public:
  explicit Fuser(const Outline& outline) : outline_(outline), places_(outline.nodes.size()) {}

  Plan run() {
    bool later_result_needed = false;
    for (auto id = static_cast<NodeId>(places_.size()); id-- > 0;) {
      const Outline::Node& node = outline_.nodes[id];
      // A check raises its fault whether or not anything reads its result.
      const bool needed =
          node.held || node.prim == Prim::Check || places_[id].first_reader != kNone || later_result_needed;
      later_result_needed = needed && node.prim == Prim::Result;
      if (needed && node.prim != Prim::Input && node.prim != Prim::Result) place(id);
    }
    Plan plan;
    plan.steps.reserve(groups_.size());
    for (auto group = static_cast<int>(groups_.size()); group-- > 0;) plan.steps.push_back(emit(group));
    return plan;
  }

 private:
  void place(NodeId id) {
    const Outline::Node& node = outline_.nodes[id];
    Placement& place = places_[id];
    // Groups are made last to first, so the earliest has the highest index.
    int earliest = kNone;
    bool several = false;
    for (int r = place.first_reader; r != kNone; r = readers_[r].next) {
      const int group = places_[readers_[r].node].group;
      several |= earliest != kNone && group != earliest;
      earliest = std::max(earliest, group);
    }
    if (earliest != kNone && try_join(id, earliest)) {
      place.group = earliest;
      place.stored = node.held || several;
    } else {
      place.group = static_cast<int>(groups_.size());
      place.per_fold = ir::is_reduction(node.prim);
      place.stored = true;
      groups_.push_back({{node.schedule, id, kNone, {}}, id, node.fold, {}});
    }
    groups_[place.group].members.push_back(id);
    groups_[place.group].call_results += new_call_results(id, place.group);

    const auto operands = outline_.operands_of(id);
    for (int operand = 0; operand < std::ssize(operands); ++operand) {
      if (operands[operand].node == kNone) continue;
      int& first = places_[operands[operand].node].first_reader;
      readers_.push_back({id, operand, first});
      first = static_cast<int>(readers_.size()) - 1;
    }
    if (ir::modifies_base(node.prim)) places_[operands[0].node].overwritten_at = id;
  }

  /// How many tables, and whole results of calls, `id` reads that nothing else keeps, and that `group` does not read
  /// already.
  int new_call_results(NodeId id, int group) const {
    return static_cast<int>(std::ranges::count_if(outline_.operands_of(id), [&](const Outline::Operand& use) {
      if (use.access != Access::Whole && use.access != Access::Table) return false;
      const Outline::Node& source = outline_.nodes[use.node];
      const int reader = places_[use.node].first_reader;
      const bool is_in_memory = source.schedule == Schedule::Call || use.access == Access::Table;
      return is_in_memory && source.prim != Prim::Input && !source.held &&
             (reader == kNone || places_[readers_[reader].node].group != group);
    }));
  }

  bool reads_per_fold(NodeId id) const { return places_[id].per_fold && !ir::is_reduction(outline_.nodes[id].prim); }

  bool try_join(NodeId id, int index) {
    const Outline::Node& node = outline_.nodes[id];
    Group& group = groups_[index];
    if (node.schedule == Schedule::Call || group.step.schedule == Schedule::Call) return false;
    if (group.members.size() >= kMostNodesInKernel) return false;
    if (group.call_results + new_call_results(id, index) > kMostCallResults) return false;
    // To read a value after its slice has been updated would force a copy of all of it.
    for (const Outline::Operand& use : outline_.operands_of(id)) {
      if (use.node != kNone && places_[use.node].overwritten_at < group.root) return false;
    }

    std::optional<bool> per_fold;
    std::int32_t fold = group.fold;
    const Reader* spreader = nullptr;
    for (int r = places_[id].first_reader; r != kNone; r = readers_[r].next) {
      const Reader& reader = readers_[r];
      if (places_[reader.node].group != index) continue;
      const Outline::Operand& use = outline_.operands_of(reader.node)[reader.operand];
      bool wanted_per_fold = reads_per_fold(reader.node);
      if (use.access == Access::Strided || use.access == Access::Table) return false;
      if (use.access == Access::Spread) {
        if (wanted_per_fold || (fold != kNone && fold != use.fold)) return false;
        wanted_per_fold = true;
        fold = use.fold;
        spreader = &reader;
      }
      if (per_fold.value_or(wanted_per_fold) != wanted_per_fold) return false;
      per_fold = wanted_per_fold;
    }

    if (ir::is_reduction(node.prim)) {
      if (fold == kNone) {
        // What was a map over the reduction's results becomes its epilogue.
        for (const NodeId member : group.members) places_[member].per_fold = true;
        group.step = {node.schedule, id, kNone, {}};
        fold = node.fold;
      } else if (!*per_fold || fold != node.fold) {
        return false;
      }
      per_fold = true;
    }
    if (spreader && group.fold == kNone) group.step = {Schedule::ShortRows, spreader->node, spreader->operand, {}};
    group.fold = fold;
    places_[id].per_fold = *per_fold;
    return true;
  }

  int& instruction_of(NodeId id, bool per_fold, int group) {
    Placement& place = places_[id];
    if (std::exchange(place.emitting_group, group) != group) place.instruction = {kNone, kNone};
    return place.instruction[per_fold];
  }

  /// The instruction that yields an operand of `id`, added to `code` unless it is there already.
  int emit_operand(NodeId id, int operand, std::vector<Instruction>& code) {
    const Outline::Operand& use = outline_.operands_of(id)[operand];
    const int group = places_[id].group;
    const bool per_fold = reads_per_fold(id);
    const auto add = [&](Instruction::Kind kind, int source = kNone) {
      const DType dtype = use.node == kNone ? use.scalar_dtype : outline_.nodes[use.node].dtype;
      code.push_back({kind, per_fold, false, dtype, id, operand, {source, kNone, kNone}});
      return static_cast<int>(code.size()) - 1;
    };
    if (use.access == Access::Scalar) return add(Instruction::Kind::Scalar);
    if (use.access == Access::Table) return add(Instruction::Kind::Table);
    const bool inside = places_[use.node].group == group;
    if (!inside && use.access != Access::Whole) return add(Instruction::Kind::Load);
    int& known = instruction_of(use.node, per_fold, group);
    if (known == kNone) {
      known =
          inside ? add(Instruction::Kind::Spread, instruction_of(use.node, true, group)) : add(Instruction::Kind::Load);
    }
    return known;
  }

  Step emit(int index) {
    Group& group = groups_[index];
    if (group.step.schedule == Schedule::Call) return std::move(group.step);
    std::vector<Instruction>& code = group.step.instructions;
    for (auto member = group.members.rbegin(); member != group.members.rend(); ++member) {
      const Outline::Node& node = outline_.nodes[*member];
      const Placement& place = places_[*member];
      const auto kind = ir::is_reduction(node.prim) ? Instruction::Kind::Reduce : Instruction::Kind::Compute;
      Instruction instruction{kind, place.per_fold, place.stored, node.dtype, *member};
      for (int operand = 0; operand < node.operand_count; ++operand) {
        instruction.sources[operand] = emit_operand(*member, operand, code);
      }
      instruction_of(*member, place.per_fold, index) = static_cast<int>(code.size());
      code.push_back(instruction);
    }
    return std::move(group.step);
  }

  const Outline& outline_;
  std::vector<Placement> places_;
  std::vector<Reader> readers_;
  std::vector<Group> groups_;
};

}  // namespace

Plan fuse(const Outline& outline) { return Fuser(outline).run(); }

}  // namespace treadle::compiler
