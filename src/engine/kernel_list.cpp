// Names the kernels of a plan after the user's ops, and counts their bytes and arithmetic.

#include <algorithm>

#include "core/fail.hpp"
#include "core/geometry.hpp"
#include "engine/profiling.hpp"
#include "engine/work.hpp"

namespace treadle::engine {
namespace {

using compiler::Instruction;
using ir::NodeId;
using ir::Prim;

/// An element that is broadcast is counted once.
int64_t bytes_read(const ir::Use& use) {
  if (use.is_scalar()) return 0;
  auto bytes = static_cast<int64_t>(itemsize(use.dtype));
  for (std::size_t d = 0; d < use.shape().size(); ++d) bytes *= use.layout.strides[d] == 0 ? 1 : use.shape()[d];
  return bytes;
}

/// Those of its matrix products. Causal attention is counted as half of the whole.
double multiply_adds_of_composite(const ir::Node& node) {
  const auto shape = [&](int operand) -> const Shape& { return node.operands[operand].shape(); };
  const Shape& first = shape(0);
  switch (node.prim) {
    case Prim::QuantizedLinear: return static_cast<double>(numel(first)) * static_cast<double>(shape(1)[0]);
    case Prim::Lstm: return static_cast<double>(first[0] * first[1]) * static_cast<double>(numel(shape(1)));
    case Prim::LstmGrad: return static_cast<double>((first[0] - 1) * first[1]) * static_cast<double>(numel(shape(1)));
    case Prim::Attention:
    case Prim::AttentionGrad: {
      const auto queries = static_cast<double>(numel(first, 0, std::ssize(first) - 1));
      const double scores = queries * static_cast<double>(shape(1).end()[-2]) / (node.attributes[2] ? 2 : 1);
      const int64_t forward = first.back() + shape(2).back();
      return scores * static_cast<double>(node.prim == Prim::Attention ? forward : 2 * forward);
    }
    default: return 0;
  }
}

/// A function such as `exp` counts as one. Sorts, pools and factorisations are not counted.
double flops_of(const ir::Node& node) {
  const ir::Family family = ir::family_of(node.prim);
  if (family == ir::Family::Composite) return 2 * multiply_adds_of_composite(node);
  if (family == ir::Family::Matmul || family == ir::Family::Convolution)
    return 2 * multiply_adds(node.prim, numel(node.shape), node.operands[0].shape(), node.operands[1].shape());
  const bool counts =
      (ir::is_fusible(node.prim) || family == ir::Family::Scan) && ir::info(node.prim).cost != ir::Cost::Move;
  return counts ? static_cast<double>(numel(node.operands[0].shape())) : 0;
}

int64_t bytes_of_call(const ir::Graph& graph, NodeId id) {
  const ir::Node& node = graph[id];
  // These three touch only a part of their first operand.
  if (node.prim == Prim::Update) return bytes_read(node.operands[1]) + bytes_read(node.operands[2]);
  if (node.prim == Prim::Scatter) return bytes_read(node.operands[1]) + 2 * bytes_read(node.operands[2]);
  if (node.prim == Prim::Gather) return bytes_read(node.operands[1]) + 2 * static_cast<int64_t>(node.bytes());
  int64_t bytes = 0;
  for (const ir::Use& use : node.operands) bytes += bytes_read(use);
  for (int result = 0; result < ir::result_count(graph, id); ++result)
    bytes += static_cast<int64_t>(graph[id + result].bytes());
  return bytes;
}

/// The ops that recorded `nodes`, each once, in the order of their calls.
std::string name_of(std::vector<NodeId> nodes, const ir::Graph& graph, const std::vector<std::string>& ops) {
  std::ranges::sort(nodes);
  std::vector<std::string_view> seen;
  std::string name;
  for (const NodeId id : nodes) {
    const bool is_known = id < std::ssize(ops) && !ops[id].empty();
    const std::string_view op = is_known ? std::string_view(ops[id]) : to_string(graph[id].prim);
    if (std::ranges::count(seen, op) > 0) continue;
    name.append(seen.empty() ? "" : ", ").append(op);
    seen.push_back(op);
  }
  return name;
}

}  // namespace

KernelList::KernelList(const compiler::Plan& plan, const ir::Graph& graph, std::vector<std::string> names)
    : ops(std::move(names)) {
  std::vector<NodeId> all_nodes;
  int kernels = 0;
  for (const compiler::Step& step : plan.steps) {
    profiler::Event& event = steps.emplace_back();
    if (graph[step.node].prim == Prim::Empty) continue;
    std::vector<NodeId> nodes;
    if (step.schedule == compiler::Schedule::Call) {
      nodes.push_back(step.node);
      event.bytes = bytes_of_call(graph, step.node);
    }
    for (const Instruction& instruction : step.instructions) {
      const ir::Node& node = graph[instruction.node];
      if (instruction.kind == Instruction::Kind::Load) event.bytes += bytes_read(node.operands[instruction.operand]);
      if (instruction.kind == Instruction::Kind::Compute || instruction.kind == Instruction::Kind::Reduce)
        nodes.push_back(instruction.node);
      if (instruction.stored || instruction.kind == Instruction::Kind::Table)
        event.bytes += static_cast<int64_t>(node.bytes());
    }
    for (const NodeId id : nodes) event.flops += flops_of(graph[id]);
    const ir::Node& last = graph[*std::ranges::max_element(nodes)];
    event.name = name_of(nodes, graph, ops);
    event.detail = fmt::format("{}{}", last.dtype, last.shape);

    all_nodes.insert(all_nodes.end(), nodes.begin(), nodes.end());
    whole.bytes += event.bytes;
    whole.flops += event.flops;
    whole.detail = ++kernels == 1 ? event.detail : fmt::format("{} kernels", kernels);
  }
  whole.name = name_of(std::move(all_nodes), graph, ops);
}

}  // namespace treadle::engine
