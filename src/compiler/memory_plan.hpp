#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "compiler/plan.hpp"

namespace treadle::compiler {

/// Memory that holds one value, or several in turn, each overwriting the last.
struct Slot {
  enum class Kind : std::uint8_t {
    Input,   ///< the buffer of the `Input` node `first`
    Output,  ///< a new buffer
    Arena,   ///< at `offset` in the run's scratch memory
  };

  Kind kind = Kind::Arena;
  ir::NodeId first = ir::kNone;
  /// The held result that the slot ends with, if any.
  ir::NodeId result = ir::kNone;
  std::size_t bytes = 0;
  std::size_t offset = 0;
};

struct MemoryPlan {
  std::vector<Slot> slots;
  /// For each node; `kNone` if its value is never in memory.
  std::vector<std::int32_t> slot_of;
  std::size_t arena_bytes = 0;
};

/// Gives every stored value a place. Offsets in the arena are multiples of `alignment`.
MemoryPlan plan_memory(const Plan& plan, const ir::Graph& graph, std::size_t alignment);

}  // namespace treadle::compiler
