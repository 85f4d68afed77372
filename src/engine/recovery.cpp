#include "engine/recovery.hpp"

#include <algorithm>
#include <map>

#include "engine/one_by_one.hpp"
#include "engine/planner.hpp"

namespace treadle::engine {
namespace {

using ir::NodeId;

bool lacks_memory(const Error& error) { return error.kind() == ErrorKind::OutOfMemory; }

std::unique_ptr<Recipe> recipe_for(std::span<const ir::Node> nodes, std::size_t result,
                                   std::span<const ir::Word> arguments, std::span<const Ref<Value>> values) {
  auto recipe = std::make_unique<Recipe>(nodes, result);
  for (const ir::Use& use : nodes[0].operands) {
    recipe->operands.push_back(use.is_scalar() ? nullptr : values[use.node]);
    recipe->arguments.push_back(use.is_whole() ? 0 : arguments[use.argument]);
  }
  return recipe;
}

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

std::optional<Error> salvage(Backend& backend, const ir::Graph& graph, std::span<const ir::Word> arguments,
                             std::span<const Ref<Value>> values) {
  std::vector<Ref<Buffer>*> places;
  places.reserve(values.size());
  for (const Ref<Value>& value : values) places.push_back(&value->buffer);
  const Leftovers left = run_one_by_one(graph, places, [&](ir::Graph single, std::span<Ref<Buffer>* const> buffers) {
    compile(backend, std::move(single)).executable->run(buffers, arguments);
  });

  // For each result that is missing, why. An error that is for good outweighs a lack of memory.
  std::map<NodeId, const Error*> causes;
  const Error* first = nullptr;
  for (const auto& [id, own_error] : left) {
    const Error* cause = own_error ? &*own_error : nullptr;
    if (cause && (!first || (lacks_memory(*cause) && !lacks_memory(*first)))) first = cause;
    bool may_wait = !cause || lacks_memory(*cause);
    for (const ir::Use& use : graph[id].operands) {
      if (use.is_scalar()) continue;
      const Value& operand = *values[use.node];
      if (!operand.buffer && (!cause || operand.failure)) cause = causes.at(use.node);
      // Memory that others can write to may hold something else by the next attempt.
      may_wait &= !operand.failure && !operand.is_exposed();
    }
    const auto nodes = std::span(graph).subspan(id, ir::result_count(graph, id));
    for (NodeId result = 0; result < std::ssize(nodes); ++result) {
      Value& value = *values[id + result];
      causes[id + result] = cause;
      if (may_wait) {
        value.recipe = recipe_for(nodes, result, arguments, values);
      } else {
        value.failure = std::make_unique<Failure>(Failure{cause->kind(), cause->what()});
      }
    }
  }
  return first ? std::optional(*first) : std::nullopt;
}

}  // namespace treadle::engine
