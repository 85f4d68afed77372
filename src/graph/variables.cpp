#include "core/fail.hpp"
#include "graph/node.hpp"
#include "treadle/graph/training.hpp"

namespace treadle::graph {

Symbol variable(const Graph& graph, const Initializer& initializer, const VariableOptions& options) {
  const Scope unordered = graph.control_dependencies(std::nullopt);
  const Scope outside = setting(graph, &Context::frame, nullptr);
  const Scope named = graph.name_scope(options.name.empty() ? "Variable" : options.name);
  const std::string name = graph.current_name_scope();

  const Symbol first_value = initializer();
  usable(graph, first_value);
  if (options.validate_shape && !is_fully_known(first_value.shape())) {
    fail(ErrorKind::Value, "the first value of the variable '{}' needs a known shape, but '{}' has {}", name,
         first_value.name(), describe(first_value.shape()));
  }
  const Result result{first_value.dtype(), options.validate_shape ? first_value.shape() : std::nullopt};
  Symbol added = add_node(graph, {.role = Role::Variable,
                                  .type = "VariableV2",
                                  .results = {result},
                                  .name = name,
                                  .is_trainable = options.trainable});
  node_of(added).initializer = &node_of(assign(added, first_value));
  for (const std::string& collection : options.collections) {
    if (!options.trainable || collection != "trainable_variables") graph.add_to_collection(collection, added);
  }
  if (options.trainable) graph.add_to_collection("trainable_variables", added);
  return added;
}

Symbol variable(const Symbol& initial_value, const VariableOptions& options) {
  return variable(initial_value.graph(), [&] { return initial_value; }, options);
}

Symbol get_variable(const Graph& graph, const Initializer& initializer, const VariableOptions& options) {
  const std::string& scope = graph.current_variable_scope();
  VariableOptions absolute = options;
  absolute.name = scope.empty() ? options.name : fmt::format("{}/{}", scope, options.name);
  std::map<std::string, Node*>& shared = state_of(graph).shared_variables;
  if (const auto found = shared.find(absolute.name); found != shared.end()) {
    if (graph.reuse() == Reuse::No)
      fail(ErrorKind::Value, "Variable {} already exists; to share it, set `reuse` in its variable scope",
           absolute.name);
    return symbol_of(graph, {found->second});
  }
  if (graph.reuse() == Reuse::Yes)
    fail(ErrorKind::Value, "Variable {} does not exist, or was not made by get_variable, so it cannot be reused",
         absolute.name);
  const Scope root = graph.name_scope("");
  Symbol added = variable(graph, initializer, absolute);
  shared.emplace(absolute.name, &node_of(added));
  return added;
}

Symbol global_step(const Graph& graph) {
  if (const Symbols found = graph.collection("global_step"); !found.empty()) return found.front();
  if (Symbol named = graph.find("global_step:0"); named.defined()) return named;
  const Scope root = graph.name_scope("");
  return variable(graph, [&] { return zeros(graph, {}, DType::Int64); },
                  {.name = "global_step", .trainable = false, .collections = {"variables", "global_step"}});
}

Symbol initializer_of(const Symbol& variable) {
  if (!variable.is_variable()) fail(ErrorKind::Type, "'{}' is not a variable", variable.name());
  return symbol_of(variable.graph(), {node_of(variable).initializer, -1});
}

Symbol initialize(const Symbols& variables) {
  if (variables.empty()) fail(ErrorKind::Value, "there are no variables to initialize");
  Symbols initializers;
  for (const Symbol& each : variables) initializers.push_back(initializer_of(each));
  return group(variables.front().graph(), initializers, "init");
}

Symbol assign(const Symbol& variable, const Argument& value) { return apply("Assign", {variable, value}); }
Symbol assign_add(const Symbol& variable, const Argument& value) { return apply("AssignAdd", {variable, value}); }

}  // namespace treadle::graph
