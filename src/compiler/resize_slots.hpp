#pragma once

#include "compiler/memory_plan.hpp"

namespace treadle::compiler {

/// Gives the slots the new sizes of their nodes. It fails, leaving `memory` of no use, if one outgrows its place in the
/// arena.
bool resize_slots(MemoryPlan& memory, const ir::Graph& graph);

}  // namespace treadle::compiler
