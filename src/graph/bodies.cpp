#include "core/fail.hpp"
#include "graph/node.hpp"
#include "graph/placement.hpp"

// Loops and shards: nodes that hold other nodes.

namespace treadle::graph {
namespace {

/// Calls `build` with a parameter for each of `inputs`, which has the shape at the same place of `shapes`.
const Body& add_body(const Graph& graph, const Builder& build, const Symbols& inputs,
                     const std::vector<StaticShape>& shapes) {
  Body& body = state_of(graph).bodies.emplace_back(state_of(graph).context.frame);
  const Scope inside = setting(graph, &Context::frame, &body);
  const Scope unordered = graph.control_dependencies(std::nullopt);
  Symbols parameters;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    parameters.push_back(
        add_node(graph, {.role = Role::Parameter, .type = "Parameter", .results = {{inputs[i].dtype(), shapes[i]}}}));
    body.parameters.push_back(endpoint_of(parameters.back()));
  }
  for (const Symbol& result : build(parameters)) {
    if (result.is_operation()) {
      body.effects.push_back(usable(graph, result).node);
    } else {
      body.results.push_back(input_from(graph, result));
    }
  }
  return body;
}

/// Adds the node under the name of the current scope. Gives its results, or itself if it has none.
Symbols finish(const Graph& graph, Node node) {
  const Symbol added = add_node(graph, std::move(node), graph.current_name_scope() + '/');
  return added.is_operation() ? Symbols{added} : added.outputs();
}

}  // namespace

Symbols rewrite(const Graph& graph, const Builder& computation, const Symbols& inputs) {
  const Scope placed = graph.device(kFirstCore);
  const Symbols returned = computation(inputs);
  Symbols effects, results;
  for (const Symbol& symbol : returned) (symbol.is_operation() ? effects : results).push_back(symbol);
  if (results.empty()) return {group(graph, effects, "rewrite")};
  const Scope after = graph.control_dependencies(effects);
  for (Symbol& result : results) result = apply("Identity", {result}, {"output"});
  return results;
}

Symbols repeat(const Graph& graph, const Argument& count, const Builder& body, const Symbols& inputs) {
  const Scope scope = graph.name_scope("repeat");
  const std::string name = graph.current_name_scope();
  Node loop{.role = Role::Loop, .type = "Repeat"};
  std::vector<StaticShape> shapes;
  for (const Symbol& input : inputs) {
    loop.inputs.push_back(input_from(graph, input));
    loop.results.push_back({input.dtype(), shapes.emplace_back(input.shape())});
  }
  if (const auto* rounds = std::get_if<Symbol>(&count); rounds && kind_of(rounds->dtype()) == NumberKind::Integer) {
    loop.inputs.push_back(input_from(graph, *rounds, Use::Number));
  } else {
    const auto* number = std::get_if<Scalar>(&count);
    if (!number || !number->is_integral() || number->integer() < 0)
      fail(ErrorKind::Value, "the count of the loop '{}' must be an integer of at least 0", name);
    loop.count = number->integer();
  }

  loop.body = &add_body(graph, body, inputs, shapes);
  if (loop.body->results.size() != inputs.size()) {
    fail(ErrorKind::Type, "the body of the loop '{}' takes {} tensors, but returns {}", name, inputs.size(),
         loop.body->results.size());
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Result &before = loop.results[i], &after = result_of(loop.body->results[i]);
    if (before.dtype == after.dtype && are_compatible(before.shape, after.shape)) continue;
    fail(before.dtype == after.dtype ? ErrorKind::Value : ErrorKind::Type,
         "the body of the loop '{}' turns its input {} from {} {} into {} {}", name, i, before.dtype,
         describe(before.shape), after.dtype, describe(after.shape));
  }
  return finish(graph, std::move(loop));
}

Symbols batch_parallel(const Graph& graph, const Builder& computation, const Symbols& inputs, int64_t num_shards) {
  const Scope scope = graph.name_scope("batch_parallel");
  const Scope placed = graph.device(kFirstCore);
  const std::string name = graph.current_name_scope();
  if (num_shards < 1) fail(ErrorKind::Value, "'{}' needs at least one shard, not {}", name, num_shards);
  Node shards{.role = Role::Shards, .type = "BatchParallel", .count = num_shards};
  std::vector<StaticShape> shapes;
  for (const Symbol& input : inputs) {
    shards.inputs.push_back(input_from(graph, input));
    StaticShape& shape = shapes.emplace_back(input.shape());
    if (!shape || (!shape->empty() && (*shape)[0] == kAnySize)) continue;
    if (shape->empty() || (*shape)[0] % num_shards != 0) {
      fail(ErrorKind::Value, "'{}' cannot split '{}', whose shape is {}, into {} equal shards", name, input.name(),
           describe(shape), num_shards);
    }
    (*shape)[0] /= num_shards;
  }

  shards.body = &add_body(graph, computation, inputs, shapes);
  for (const Endpoint result : shards.body->results) {
    StaticShape shape = result_of(result).shape;
    if (shape && shape->empty()) shape->push_back(1);
    if (shape && (*shape)[0] != kAnySize) (*shape)[0] *= num_shards;
    shards.results.push_back({result_of(result).dtype, std::move(shape)});
  }
  return finish(graph, std::move(shards));
}

}  // namespace treadle::graph
