#include "engine/recovery.hpp"

#include <algorithm>
#include <map>

#include "engine/planner.hpp"

namespace treadle::engine {
namespace {

using ir::NodeId;

bool lacks_memory(const Error& error) { return error.kind() == ErrorKind::OutOfMemory; }

class OneByOne {
 public:
  OneByOne(Backend& backend, const ir::Graph& graph, std::span<const ir::Word> arguments,
           std::span<const Ref<Value>> values)
      : backend_(backend), graph_(graph), arguments_(arguments), values_(values), users_(graph.size(), 0) {}

  std::optional<Error> run() {
    std::vector<NodeId> needed;
    for (auto id = static_cast<NodeId>(graph_.size()); id-- > 0;) {
      users_[id] += graph_[id].held || graph_[id].prim == ir::Prim::Check;
      if (graph_[id].prim == ir::Prim::Input || graph_[id].prim == ir::Prim::Result) continue;
      const auto results = std::span(users_).subspan(id, ir::result_count(graph_, id));
      if (std::ranges::none_of(results, [](int users) { return users > 0; })) continue;
      needed.push_back(id);
      for (const NodeId operand : operands_of(id)) ++users_[operand];
    }

    std::vector<NodeId> left;
    for (auto id = needed.rbegin(); id != needed.rend(); ++id) {
      if (!try_node(*id)) left.push_back(*id);
    }
    if (left.empty()) return std::nullopt;
    for (const NodeId id : left) set_aside(id);
    const auto lack = std::ranges::find_if(errors_, [](const auto& entry) { return lacks_memory(entry.second); });
    return (lack != errors_.end() ? lack : errors_.begin())->second;
  }

 private:
  bool is_computed(NodeId id) const { return static_cast<bool>(values_[id]->buffer); }

  std::vector<NodeId> operands_of(NodeId id) const {
    std::vector<NodeId> operands;
    for (const ir::Use& use : graph_[id].operands) {
      if (!use.is_scalar() && std::ranges::count(operands, use.node) == 0) operands.push_back(use.node);
    }
    return operands;
  }

  /// Returns whether it has run.
  bool try_node(NodeId id) {
    if (!std::ranges::all_of(operands_of(id), [&](NodeId operand) { return is_computed(operand); })) return false;
    try {
      run_node(id);
      return true;
    } catch (const std::exception& exception) {
      errors_.emplace(id, as_error(exception));
      return false;
    }
  }

  void run_node(NodeId id) {
    const std::vector<NodeId> operands = operands_of(id);
    ir::Graph single;
    std::vector<Ref<Buffer>*> buffers;
    for (const NodeId operand : operands) {
      const bool held = users_[operand] > 1;
      single.push_back({ir::Prim::Input, graph_[operand].dtype, held, {values_[operand]->size}, {}, {}});
      buffers.push_back(&values_[operand]->buffer);
    }
    for (NodeId result = id; result < id + ir::result_count(graph_, id); ++result) {
      single.push_back(graph_[result]);
      single.back().held = true;
      buffers.push_back(&values_[result]->buffer);
    }
    for (ir::Use& use : single[operands.size()].operands) {
      if (!use.is_scalar()) use.node = static_cast<NodeId>(std::ranges::find(operands, use.node) - operands.begin());
    }
    compile(backend_, std::move(single)).executable->run(buffers, arguments_);

    for (const NodeId operand : operands) {
      if (--users_[operand] == 0) values_[operand]->buffer = nullptr;
    }
  }

  /// Gives the results of a node that was not computed a recipe or a failure.
  void set_aside(NodeId id) {
    bool reads_exposed = false;
    for (const NodeId operand : operands_of(id)) {
      const Value& value = *values_[operand];
      if (value.failure) {
        errors_.insert_or_assign(id, errors_.at(operand));
      } else if (value.recipe) {
        errors_.emplace(id, errors_.at(operand));
      } else {
        reads_exposed |= value.buffer->is_exposed();
      }
    }
    const Error& error = errors_.at(id);
    const auto nodes = std::span(graph_).subspan(id, ir::result_count(graph_, id));
    for (NodeId result = 0; result < std::ssize(nodes); ++result) {
      Value& value = *values_[id + result];
      errors_.emplace(id + result, error);
      // Memory that others can write to may hold something else by the next attempt.
      if (lacks_memory(error) && !reads_exposed) {
        value.recipe = recipe_for(nodes, result);
      } else {
        value.failure = std::make_unique<Failure>(Failure{error.kind(), error.what(), {}});
      }
    }
  }

  std::unique_ptr<Recipe> recipe_for(std::span<const ir::Node> nodes, std::size_t result) const {
    auto recipe = std::make_unique<Recipe>(nodes, result);
    for (const ir::Use& use : nodes[0].operands) {
      recipe->operands.push_back(use.is_scalar() ? nullptr : values_[use.node]);
      recipe->arguments.push_back(use.is_whole() ? 0 : arguments_[use.argument]);
    }
    return recipe;
  }

  Backend& backend_;
  const ir::Graph& graph_;
  std::span<const ir::Word> arguments_;
  std::span<const Ref<Value>> values_;
  std::vector<int> users_;
  /// Why each node was not computed.
  std::map<NodeId, Error> errors_;
};

}  // namespace

// A chain of stalled values is as long as a batch, which recursion might not have the stack to delete.
Recipe::~Recipe() {
  std::vector<Ref<Value>> doomed = std::move(operands);
  while (!doomed.empty()) {
    const Ref<Value> value = std::move(doomed.back());
    doomed.pop_back();
    if (value && value->unique() && value->recipe)
      std::ranges::move(value->recipe->operands, std::back_inserter(doomed));
  }
}

std::optional<Error> run_one_by_one(Backend& backend, const ir::Graph& graph, std::span<const ir::Word> arguments,
                                    std::span<const Ref<Value>> values) {
  return OneByOne(backend, graph, arguments, values).run();
}

Error as_error(const std::exception& exception) {
  const auto* ours = dynamic_cast<const Error*>(&exception);
  return ours ? *ours : Error(ErrorKind::Runtime, exception.what());
}

}  // namespace treadle::engine
