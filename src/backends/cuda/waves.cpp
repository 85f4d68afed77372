#include "backends/cuda/waves.hpp"

#include <algorithm>

#include "backends/cuda/runtime/gpu.hpp"
#include "compiler/reads.hpp"
#include "core/fail.hpp"

namespace treadle::cuda {
namespace {

using compiler::Instruction;
using compiler::Slot;

/// The parameters of a launch stay within the 4 KiB that every driver takes.
constexpr std::size_t kMostParameterWords = 4096 / sizeof(Word);
constexpr std::size_t kMostMembers = 32;
/// Keeps the sum of the members' blocks within a grid.
constexpr std::int64_t kMostBlocksOfMember = INT32_MAX / kMostMembers;

struct Access {
  const Slot* slot;
  bool writes;
};

/// Slots outside the arena are buffers of their own, or else inputs that nothing writes.
bool overlap(const Slot& a, const Slot& b) {
  if (a.kind != Slot::Kind::Arena || b.kind != Slot::Kind::Arena) return &a == &b;
  return a.offset < b.offset + b.bytes && b.offset < a.offset + a.bytes;
}

bool conflict(const Access& a, const Access& b) { return (a.writes || b.writes) && overlap(*a.slot, *b.slot); }

std::vector<Access> accesses_of(const compiler::Step& step, const ir::Graph& graph,
                                const compiler::MemoryPlan& memory) {
  std::vector<Access> accesses;
  const auto add = [&](ir::NodeId id, bool writes) { accesses.push_back({&memory.slots[memory.slot_of[id]], writes}); };
  compiler::for_each_read(step, graph, [&](const ir::Use& use) { add(use.node, false); });
  for (const Instruction& instruction : step.instructions) {
    if (instruction.stored) add(instruction.node, true);
  }
  return accesses;
}

/// A check keeps its place in the order, so that the fault that is raised is that of the earliest op.
bool runs_alone(const compiler::Step& step, const ir::Graph& graph) {
  const auto checks = [&](const Instruction& instruction) { return graph[instruction.node].prim == ir::Prim::Check; };
  return step.schedule == compiler::Schedule::Call || std::ranges::any_of(step.instructions, checks);
}

/// How many kernels with this one's code fit in a launch. Each takes its own words, and one for its first block.
std::size_t capacity_for(const Command& kernel) {
  return std::min(kMostParameterWords / (kernel.words.size() + 1), kMostMembers);
}

/// Takes the parameters of every member as one table, whose size is fixed so that their number compiles nothing.
KernelCode code_of_merged(const Command& member) {
  KernelCode code = member.code;
  std::string fields;
  code.prologue = R"(  u32 member = 0;
#pragma unroll
  for (int next = 1; next < kCapacity; ++next) member += blockIdx.x >= u32(table.first_blocks[next]);
  const u32 block = blockIdx.x - u32(table.first_blocks[member]);
)";
  for (const auto& [type, name] : code.parameters) {
    fields += fmt::format("  alignas(8) {} {};\n", type, name);
    code.prologue += fmt::format("  const auto {0} = table.members[member].{0};\n", name);
  }
  code.definitions += fmt::format(R"(constexpr int kCapacity = {};
struct Member {{
{}}};
static_assert(sizeof(Member) == {});
struct Table {{
  u64 first_blocks[kCapacity];
  Member members[kCapacity];
}};
)",
                                  capacity_for(member), fields, member.words.size() * sizeof(Word));
  code.parameters = {{"__grid_constant__ Table", "table"}};
  code.name += "_merged";
  return code;
}

Command merged(const std::vector<Command>& members) {
  const Command& first = members.front();
  const std::size_t capacity = capacity_for(first);
  Command all;
  all.step = first.step;
  all.code = code_of_merged(first);
  all.parameter_starts = {0};
  all.threads = first.threads;
  all.blocks = 0;
  all.bindings.assign(capacity, Binding{INT32_MAX});  // no block is that of a member that is not there
  for (const Command& member : members) {
    all.bindings[all.shares.size()] = {all.blocks};
    all.bindings.insert(all.bindings.end(), member.bindings.begin(), member.bindings.end());
    all.shares.push_back({member.step, member.blocks});
    all.blocks += member.blocks;
  }
  all.words.resize(capacity * (first.words.size() + 1));
  return all;
}

}  // namespace

std::size_t wave_length(std::span<const compiler::Step> steps, const ir::Graph& graph,
                        const compiler::MemoryPlan& memory) {
  std::vector<Access> earlier;
  std::size_t length = 0;
  for (const compiler::Step& step : steps.first(std::min<std::size_t>(steps.size(), kLongestWave))) {
    if (runs_alone(step, graph)) break;
    const std::vector<Access> own = accesses_of(step, graph, memory);
    if (std::ranges::find_first_of(own, earlier, conflict) != own.end()) break;
    earlier.insert(earlier.end(), own.begin(), own.end());
    ++length;
  }
  return std::max<std::size_t>(length, 1);
}

void merge_alike(std::vector<Command>& commands, std::size_t first) {
  std::vector<std::vector<Command>> groups;
  for (Command& kernel : std::span(commands).subspan(first)) {
    const auto has_room = [&](const std::vector<Command>& group) {
      const Command& other = group.front();
      return group.size() < capacity_for(other) && std::max(kernel.blocks, other.blocks) <= kMostBlocksOfMember &&
             kernel.threads == other.threads && kernel.code == other.code;
    };
    const auto group = std::ranges::find_if(groups, has_room);
    (group == groups.end() ? groups.emplace_back() : *group).push_back(std::move(kernel));
  }
  commands.resize(first);
  for (std::vector<Command>& group : groups) commands.push_back(group.size() > 1 ? merged(group) : std::move(group[0]));
}

}  // namespace treadle::cuda
