#include "compiler/plan.hpp"

#include "core/fail.hpp"
#include "core/geometry.hpp"

namespace treadle::compiler {

ir::Fold domain(const Step& step, const ir::Graph& graph) {
  const ir::Node& node = graph[step.node];
  if (step.schedule == Schedule::Map) return {numel(node.shape), 1, 1};
  if (step.operand == ir::kNone) return ir::Fold::from(node.attributes);
  const Shape rows = coalesce(node.operands[step.operand].layout).shape;
  return {numel(rows) / rows.back(), rows.back(), 1};
}

std::string summarise(const Step& step, const ir::Graph& graph) {
  if (step.schedule == Schedule::Call)
    return ir::describe(graph, step.node) + (step.instructions.empty() ? "" : " with an epilogue");
  constexpr std::string_view kSchedules[] = {"call", "map", "short rows", "long rows", "columns"};
  const ir::Fold fold = domain(step, graph);
  std::string text = fmt::format("{} {}:", kSchedules[static_cast<int>(step.schedule)],
                                 step.schedule == Schedule::Map ? Shape{fold.outer} : fold.attributes());
  for (const Instruction& instruction : step.instructions) {
    if (instruction.kind == Instruction::Kind::Compute || instruction.kind == Instruction::Kind::Reduce) {
      text += fmt::format(" {}{}", to_string(graph[instruction.node].prim), instruction.stored ? "*" : "");
    }
  }
  return text;
}

std::string disassemble(const Step& step, const ir::Graph& graph) {
  std::string text;
  for (std::size_t i = 0; i < step.instructions.size(); ++i) {
    const Instruction& instruction = step.instructions[i];
    const ir::Node& node = graph[instruction.node];
    text += fmt::format("      r{} = ", i);
    switch (instruction.kind) {
      case Instruction::Kind::Load: text += fmt::format("load %{}", node.operands[instruction.operand].node); break;
      case Instruction::Kind::Table: text += fmt::format("table %{}", node.operands[instruction.operand].node); break;
      case Instruction::Kind::Scalar: text += fmt::format("${}", node.operands[instruction.operand].argument); break;
      case Instruction::Kind::Spread: text += "spread"; break;
      default: text += to_string(node.prim);
    }
    for (const int source : instruction.sources) {
      if (source != ir::kNone) text += fmt::format(" r{}", source);
    }
    text += fmt::format(" : {}{}", instruction.dtype, instruction.per_fold ? " per fold" : "");
    text += instruction.stored ? fmt::format(" -> %{}\n", instruction.node) : "\n";
  }
  return text;
}

}  // namespace treadle::compiler
