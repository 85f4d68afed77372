#pragma once

#include "compiler/plan.hpp"

namespace treadle::compiler {

/// Calls `visit(use)` for each view that `step` reads from memory.
template <class Visitor>
void for_each_read(const Step& step, const ir::Graph& graph, const Visitor& visit) {
  for (const Instruction& instruction : step.instructions) {
    if (instruction.reads_memory()) visit(graph[instruction.node].operands[instruction.operand]);
  }
  if (step.schedule != Schedule::Call) return;
  for (const ir::Use& use : graph[step.node].operands) {
    if (!use.is_scalar()) visit(use);
  }
}

}  // namespace treadle::compiler
