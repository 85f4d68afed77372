#include "engine/one_by_one.hpp"

#include <algorithm>

namespace treadle::engine {
namespace {

using ir::NodeId;

class OneByOne {
 public:
  OneByOne(const ir::Graph& graph, std::span<Ref<Buffer>* const> buffers, const RunPrimitive& run)
      : graph_(graph), buffers_(buffers), run_(run), users_(graph.size(), 0) {}

  Leftovers run() {
    std::vector<NodeId> needed;
    for (auto id = static_cast<NodeId>(graph_.size()); id-- > 0;) {
      users_[id] += graph_[id].held || graph_[id].prim == ir::Prim::Check;
      if (graph_[id].prim == ir::Prim::Input || graph_[id].prim == ir::Prim::Result) continue;
      const auto results = std::span(users_).subspan(id, ir::result_count(graph_, id));
      if (std::ranges::none_of(results, [](int users) { return users > 0; })) continue;
      needed.push_back(id);
      for (const NodeId operand : operands_of(id)) ++users_[operand];
    }

    Leftovers left;
    for (auto id = needed.rbegin(); id != needed.rend(); ++id) {
      if (std::ranges::any_of(operands_of(*id), [&](NodeId operand) { return !*buffers_[operand]; })) {
        left.emplace(*id, std::nullopt);
        continue;
      }
      try {
        run_node(*id);
      } catch (const std::exception& exception) {
        left.emplace(*id, as_error(exception));
      }
    }
    return left;
  }

 private:
  std::vector<NodeId> operands_of(NodeId id) const {
    std::vector<NodeId> operands;
    for (const ir::Use& use : graph_[id].operands) {
      if (!use.is_scalar() && std::ranges::count(operands, use.node) == 0) operands.push_back(use.node);
    }
    return operands;
  }

  void run_node(NodeId id) {
    const std::vector<NodeId> operands = operands_of(id);
    ir::Graph single;
    std::vector<Ref<Buffer>*> buffers;
    for (const NodeId operand : operands) {
      const bool held = users_[operand] > 1;
      single.push_back({ir::Prim::Input, graph_[operand].dtype, held, {numel(graph_[operand].shape)}, {}, {}});
      buffers.push_back(buffers_[operand]);
    }
    for (NodeId result = id; result < id + ir::result_count(graph_, id); ++result) {
      single.push_back(graph_[result]);
      single.back().held = true;
      buffers.push_back(buffers_[result]);
    }
    for (ir::Use& use : single[operands.size()].operands) {
      if (!use.is_scalar()) use.node = static_cast<NodeId>(std::ranges::find(operands, use.node) - operands.begin());
    }
    run_(std::move(single), buffers);

    for (const NodeId operand : operands) {
      if (--users_[operand] == 0) *buffers_[operand] = nullptr;
    }
  }

  const ir::Graph& graph_;
  std::span<Ref<Buffer>* const> buffers_;
  const RunPrimitive& run_;
  std::vector<int> users_;
};

}  // namespace

Leftovers run_one_by_one(const ir::Graph& graph, std::span<Ref<Buffer>* const> buffers, const RunPrimitive& run) {
  return OneByOne(graph, buffers, run).run();
}

Error as_error(const std::exception& exception) {
  const auto* ours = dynamic_cast<const Error*>(&exception);
  return ours ? *ours : Error(ErrorKind::Runtime, exception.what());
}

}  // namespace treadle::engine
