#include <algorithm>

#include "core/fail.hpp"
#include "graph/node.hpp"
#include "treadle/graph/training.hpp"

// A graph holds no derivatives. One node stands for a backward pass, which a run makes over the tape.

namespace treadle::graph {

EndpointSet upstream_of(Endpoints ys) {
  EndpointSet reached;
  std::unordered_set<const Node*> expanded;
  while (!ys.empty()) {
    const Endpoint next = ys.back();
    ys.pop_back();
    if (is_integral(result_of(next).dtype) || !reached.insert(next).second) continue;
    if (!expanded.insert(next.node).second) continue;
    for (const Input& input : next.node->inputs) {
      if (input.use == Use::Value) ys.push_back(input);
    }
    if (const Body* body = next.node->body) ys.insert(ys.end(), body->results.begin(), body->results.end());
  }
  return reached;
}

namespace {

bool is_lookup(const Node& node) {
  if (node.type != "GatherV2") return false;
  const auto* axis = std::get_if<table::Boxed>(&node.call.arguments[2]);
  return axis && std::get<Scalar>(*axis).equals(0);
}

/// The nodes that look rows up in the variable `x`, if the gradient of `roots` reaches it through those alone.
std::vector<Node*> lookups_in(const Symbol& x, const Endpoints& roots, const EndpointSet& reached) {
  if (!x.is_variable() || !is_fully_known(x.shape()) || numel(*x.shape()) == 0) return {};
  const auto passes_on = [](const Node& node) { return node.role == Role::Read || node.type == "Identity"; };
  const auto is_x = [&](Endpoint endpoint) {
    while (passes_on(*endpoint.node)) endpoint = endpoint.node->inputs[0];
    return endpoint.node == &node_of(x);
  };
  if (std::ranges::any_of(roots, is_x)) return {};
  std::vector<Node*> lookups;
  for (const Endpoint endpoint : reached) {
    Node& node = *endpoint.node;
    if (node.body && std::ranges::any_of(node.body->results, is_x)) return {};
    const auto reads_x = [&](const Input& input) { return input.use == Use::Value && is_x(input); };
    if (passes_on(node) || std::ranges::none_of(node.inputs, reads_x)) continue;
    if (!is_lookup(node) || node.frame != state_of(x.graph()).context.frame) return {};
    lookups.push_back(&node);
  }
  std::ranges::sort(lookups, {}, &Node::id);
  return lookups;
}

/// The gradient of `table`, given one for each of its lookups. Its inputs are what TensorFlow's `IndexedSlices` holds.
Symbol sum_of_lookups(const Symbol& table, const std::vector<Node*>& lookups, const Symbol* gradients) {
  Shape any_rows = *table.shape();
  const int64_t count = std::exchange(any_rows[0], -1);
  Arguments values, rows;
  for (const Node* lookup : lookups) {
    values.emplace_back(reshape(*gradients++, any_rows));
    rows.emplace_back(cast(reshape(symbol_of(table.graph(), lookup->inputs[1]), {-1}), DType::Int64));
  }
  const auto joined = [](const Arguments& parts) {
    return parts.size() == 1 ? std::get<Symbol>(parts[0]) : apply("ConcatV2", {parts, 0});
  };
  return apply("UnsortedSegmentSum", {joined(values), joined(rows), count});
}

/// One node for the gradients of those `xs` that are `reached`.
Symbols add_gradients(const Symbols& ys, const Symbols& xs, const Symbols& weights, const Endpoints& roots,
                      const EndpointSet& reached, std::string_view name) {
  const Graph graph = ys.front().graph();
  Node node{.role = Role::Gradients, .type = "Gradients"};
  std::vector<std::size_t> connected;
  for (std::size_t i = 0; i < xs.size(); ++i) {
    const Input x = input_from(graph, xs[i], Use::Target);
    if (!reached.contains(x)) continue;
    connected.push_back(i);
    node.inputs.push_back(x);
    node.results.push_back({xs[i].dtype(), xs[i].shape()});
  }
  Symbols found(xs.size());
  if (connected.empty()) return found;

  const auto add_input = [&](Input input) {
    node.inputs.push_back(input);
    return program::Reference{static_cast<std::int32_t>(node.inputs.size() - 1)};
  };
  program::List outputs, seeds;
  for (std::size_t i = 0; i < ys.size(); ++i) {
    outputs.emplace_back(add_input({roots[i]}));
    program::Argument& seed = seeds.emplace_back();
    if (weights.empty() || !weights[i].defined()) continue;
    if (weights[i].dtype() != ys[i].dtype())
      fail(ErrorKind::Type, "gradients: '{}' is {}, but its weight is {}", ys[i].name(), ys[i].dtype(),
           weights[i].dtype());
    seed = add_input(input_from(graph, weights[i]));
  }
  // Each run adds the xs that it needs, and says what has to be kept.
  node.call = program::make_call("program.graph_gradients", {outputs, seeds, program::List()});
  const Symbols results = add_node(graph, std::move(node), name.empty() ? "gradients" : name).outputs();
  for (std::size_t i = 0; i < connected.size(); ++i) found[connected[i]] = results[i];
  return found;
}

}  // namespace

Symbols gradients(const Symbols& ys, const Symbols& xs, const Symbols& weights, std::string_view name) {
  if (ys.empty()) fail(ErrorKind::Value, "gradients: there is nothing to differentiate");
  if (!weights.empty() && weights.size() != ys.size())
    fail(ErrorKind::Value, "gradients: got {} weights for {} tensors", weights.size(), ys.size());
  const Graph graph = ys.front().graph();
  Endpoints roots;
  for (const Symbol& y : ys) roots.push_back(input_from(graph, y));
  const EndpointSet reached = upstream_of(roots);

  Symbols targets;
  std::vector<std::vector<Node*>> lookups;
  for (const Symbol& x : xs) {
    usable(graph, x);
    if (lookups.emplace_back(lookups_in(x, roots, reached)).empty()) targets.push_back(x);
    for (Node* lookup : lookups.back()) targets.push_back(symbol_of(graph, {lookup}));
  }
  const Symbols parts = add_gradients(ys, targets, weights, roots, reached, name);
  Symbols found;
  const Symbol* part = parts.data();
  for (std::size_t i = 0; i < xs.size(); ++i) {
    found.push_back(lookups[i].empty() ? *part : sum_of_lookups(xs[i], lookups[i], part));
    part += std::max<std::size_t>(lookups[i].size(), 1);
  }
  return found;
}

}  // namespace treadle::graph
