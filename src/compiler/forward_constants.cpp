#include "compiler/passes.hpp"

namespace treadle::compiler {

void forward_constants(ir::Graph& graph) {
  const auto forward = [&](ir::Use& use) {
    if (use.is_scalar()) return;
    const ir::Node& source = graph[use.node];
    if (source.prim != ir::Prim::Copy || !source.operands[0].is_scalar()) return;
    use.node = ir::kNone;
    use.argument = source.operands[0].argument;
  };
  for (ir::Node& node : graph) {
    if (node.prim == ir::Prim::Update) forward(node.operands[1]);
    if (!ir::is_elementwise(node.prim)) continue;
    for (ir::Use& use : node.operands) forward(use);
  }
}

}  // namespace treadle::compiler
