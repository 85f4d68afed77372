#include "ir/graph.hpp"

#include "core/fail.hpp"

namespace treadle::ir {

void fail_unhandled(Prim prim) {
  fail(ErrorKind::NotImplemented, "the primitive {} is not handled here", to_string(prim));
}

int result_count(const Graph& graph, NodeId id) {
  int count = 1;
  while (id + count < std::ssize(graph) && graph[id + count].prim == Prim::Result) ++count;
  return count;
}

std::string describe(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  std::string operands;
  for (const Use& use : node.operands) {
    if (!operands.empty()) operands += ", ";
    if (use.is_scalar()) {
      operands += fmt::format("${}", use.argument);
    } else {
      operands += fmt::format("%{}", use.node);
      if (!use.is_whole()) operands += fmt::format(" as {} by {}", use.shape(), use.layout.strides);
    }
  }
  return fmt::format("%{} = {}({}) {}{}{}", id, to_string(node.prim), operands, node.dtype, node.shape,
                     node.held ? " held" : "");
}

}  // namespace treadle::ir
