#include "ir/graph.hpp"

#include <iterator>

#include "core/fail.hpp"

namespace treadle::ir {

std::string_view to_string(Prim prim) {
  static constexpr std::string_view kNames[] = {"input",
                                                "result",
                                                "copy",
                                                "cast",
                                                "iota",
                                                "random",
                                                "select",
                                                "check",
                                                "real",
                                                "imag",
                                                "complex",
                                                "neg",
                                                "abs",
                                                "add",
                                                "sub",
                                                "mul",
                                                "div",
                                                "rem",
                                                "pow",
                                                "max",
                                                "min",
                                                "eq",
                                                "ne",
                                                "lt",
                                                "le",
                                                "not",
                                                "and",
                                                "or",
                                                "xor",
                                                "floor",
                                                "ceil",
                                                "round",
                                                "trunc",
                                                "sqrt",
                                                "exp",
                                                "exp2",
                                                "expm1",
                                                "log",
                                                "log2",
                                                "log10",
                                                "log1p",
                                                "sin",
                                                "cos",
                                                "tan",
                                                "asin",
                                                "acos",
                                                "atan",
                                                "sinh",
                                                "cosh",
                                                "tanh",
                                                "erf",
                                                "atan2",
                                                "hypot",
                                                "reduce_sum",
                                                "reduce_prod",
                                                "reduce_max",
                                                "reduce_min",
                                                "empty",
                                                "update",
                                                "take",
                                                "put",
                                                "scan_sum",
                                                "scan_prod",
                                                "arg_sort",
                                                "search_sorted",
                                                "matmul",
                                                "conv",
                                                "conv_input_grad",
                                                "conv_weight_grad",
                                                "max_pool",
                                                "max_pool_grad",
                                                "sum_pool",
                                                "sum_pool_grad",
                                                "lu",
                                                "cholesky",
                                                "triangular_solve",
                                                "qr",
                                                "eigh",
                                                "eig",
                                                "svd",
                                                "lstm",
                                                "lstm_grad"};
  static_assert(std::size(kNames) == static_cast<std::size_t>(Prim::LstmGrad) + 1);
  return kNames[static_cast<int>(prim)];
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
