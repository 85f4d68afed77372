#include <algorithm>
#include <charconv>

#include "core/fail.hpp"
#include "graph/node.hpp"
#include "graph/placement.hpp"

namespace treadle::graph {
namespace {

std::string in_scope(const std::string& scope, std::string_view name) {
  if (name.ends_with('/')) return std::string(name.substr(0, name.size() - 1));
  return scope.empty() || name.empty() ? scope + std::string(name) : fmt::format("{}/{}", scope, name);
}

bool is_inside(const Body* inner, const Body* outer) {
  while (inner && inner != outer) inner = inner->outer;
  return inner == outer;
}

std::string edge_name(Endpoint endpoint) { return endpoint.index == 0 ? endpoint.node->name : name_of(endpoint); }

summary::Node outline_of(const Node& node) {
  summary::Node box{.name = node.name, .op = std::string(node.type), .device = node.device};
  for (const Input& input : node.inputs) box.inputs.push_back(edge_name(input));
  std::vector<Node*> predecessors = node.control_inputs;
  if (node.body) {
    for (const Endpoint result : node.body->results) box.inputs.push_back(edge_name(result));
    predecessors.insert(predecessors.end(), node.body->effects.begin(), node.body->effects.end());
  }
  for (const Node* predecessor : predecessors) box.inputs.push_back('^' + predecessor->name);
  if (node.role == Role::Text || node.role == Role::Summary || node.results.empty()) return box;
  box.attributes.emplace_back("dtype", to_string(node.results[0].dtype));
  if (std::ranges::all_of(node.results, [](const Result& result) { return result.shape.has_value(); })) {
    for (const Result& result : node.results) box.shapes.push_back(*result.shape);
  }
  return box;
}

}  // namespace

bool is_name_character(char c) {
  const bool is_beyond_ascii = static_cast<unsigned char>(c) >= 0x80;
  return is_beyond_ascii || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '-' && c <= '9') || c == '_';
}

std::string unique_name(const Graph& graph, std::string_view name) {
  GraphState& state = state_of(graph);
  std::string full = in_scope(state.context.name_scope, name);
  if (full.empty() || !std::ranges::all_of(full, is_name_character))
    fail(ErrorKind::Value, "'{}' is not a valid name: use letters, digits and the marks _ . - /", name);
  std::string key = full;
  for (char& c : key) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  int64_t& count = state.name_counts[key];
  if (count == 0 || name.ends_with('/')) {
    count = std::max<int64_t>(count, 1);
    return full;
  }
  while (!state.name_counts.emplace(fmt::format("{}_{}", key, count), 1).second) ++count;
  return fmt::format("{}_{}", full, count++);
}

Endpoint usable(const Graph& graph, const Symbol& symbol) {
  if (symbol.graph() != graph) fail(ErrorKind::Value, "'{}' belongs to another graph", symbol.name());
  if (!is_inside(state_of(graph).context.frame, node_of(symbol).frame)) {
    fail(ErrorKind::Value,
         "'{}' is inside a loop or a shard, and cannot be used outside it; return it, or for the first value of a "
         "variable pass a function",
         symbol.name());
  }
  return endpoint_of(symbol);
}

Input input_from(const Graph& graph, const Symbol& symbol, Use use) {
  const Endpoint source = usable(graph, symbol);
  const Result result{symbol.dtype(), symbol.shape()};
  if (!symbol.is_variable() || use == Use::Target || state_of(graph).context.control_inputs.empty())
    return {source, use};
  Node read{.role = Role::Read, .type = "ReadVariableOp", .inputs = {{source}}, .results = {result}};
  return {endpoint_of(add_node(graph, std::move(read))), use};
}

Symbol add_node(const Graph& graph, Node node, std::string_view name) {
  GraphState& state = state_of(graph);
  if (node.name.empty()) node.name = unique_name(graph, name.empty() ? node.type : name);
  if (state.is_finalized) fail("Graph is finalized and cannot be modified: '{}' was not added", node.name);
  if (state.nodes_by_name.contains(node.name)) fail(ErrorKind::Value, "there is a node named '{}' already", node.name);
  node.id = std::ssize(state.nodes);
  node.device = state.context.device;
  node.control_inputs = state.context.control_inputs;
  // What depends on nothing is the same in every round, and may serve as a variable's first value.
  const bool is_fixed = (node.role == Role::Constant || node.role == Role::Call) && !node.is_random &&
                        node.inputs.empty() && node.control_inputs.empty();
  node.frame = is_fixed || node.role == Role::Placeholder ? nullptr : state.context.frame;
  Node& added = state.nodes.emplace_back(std::move(node));
  state.nodes_by_name.emplace(added.name, &added);
  return symbol_of(graph, {&added, added.results.empty() ? -1 : 0});
}

Graph::Graph() : state_(std::make_shared<GraphState>()) {}

Scope Graph::name_scope(std::string_view name) const {
  return setting(*this, &Context::name_scope, name.empty() || name == "/" ? "" : unique_name(*this, name));
}

Scope Graph::variable_scope(std::string_view name, Reuse reuse) const {
  std::string_view last = name;
  if (name.ends_with('/')) {
    last.remove_suffix(1);
    last.remove_prefix(last.rfind('/') + 1);
  }
  Scope names = last.empty() ? on_leaving(nullptr) : name_scope(last);
  const Reuse inherited = reuse == Reuse::No ? this->reuse() : reuse;
  Scope variables = setting(*this, &Context::variable_scope, {in_scope(current_variable_scope(), name), inherited});
  return on_leaving([both = std::make_shared<std::pair<Scope, Scope>>(std::move(names), std::move(variables))] {});
}

Scope Graph::device(std::optional<std::string_view> device) const {
  return setting(*this, &Context::device, device ? merge_devices(state_->context.device, *device) : "");
}

Scope Graph::control_dependencies(const std::optional<Symbols>& predecessors) const {
  std::vector<Node*> nodes;
  if (predecessors) {
    nodes = state_->context.control_inputs;
    for (const Symbol& predecessor : *predecessors) nodes.push_back(usable(*this, predecessor).node);
  }
  return setting(*this, &Context::control_inputs, std::move(nodes));
}

std::string Graph::current_name_scope() const { return state_->context.name_scope; }
const std::string& Graph::current_variable_scope() const { return state_->context.variable_scope.first; }
Reuse Graph::reuse() const { return state_->context.variable_scope.second; }
void Graph::set_reuse(Reuse reuse) const { state_->context.variable_scope.second = reuse; }

void Graph::set_seed(std::optional<int64_t> seed) const { state_->seed = seed; }
std::optional<int64_t> Graph::seed() const { return state_->seed; }
void Graph::finalize() const { state_->is_finalized = true; }
bool Graph::is_finalized() const { return state_->is_finalized; }

void Graph::add_to_collection(const std::string& collection, const Symbol& symbol) const {
  state_->collections[collection].push_back(usable(*this, symbol));
}

void Graph::clear_collection(const std::string& collection) const { state_->collections.erase(collection); }

Symbols Graph::collection(const std::string& collection) const {
  Symbols symbols;
  if (const auto found = state_->collections.find(collection); found != state_->collections.end()) {
    for (const Endpoint member : found->second) symbols.push_back(symbol_of(*this, member));
  }
  return symbols;
}

Symbols Graph::operations() const {
  Symbols symbols;
  for (Node& node : state_->nodes) symbols.push_back(symbol_of(*this, {&node, -1}));
  return symbols;
}

Symbol Graph::find(std::string_view name) const {
  const std::size_t colon = name.find(':');
  const auto found = state_->nodes_by_name.find(name.substr(0, colon));
  if (found == state_->nodes_by_name.end()) return {};
  if (colon == std::string_view::npos) return symbol_of(*this, {found->second, -1});
  int index = -1;
  const char* const end = name.data() + name.size();
  const bool is_number = std::from_chars(name.data() + colon + 1, end, index).ptr == end;
  if (!is_number || index < 0 || index >= std::ssize(found->second->results)) return {};
  return symbol_of(*this, {found->second, index});
}

summary::Graph Graph::outline() const {
  summary::Graph boxes;
  for (const Node& node : state_->nodes) boxes.push_back(outline_of(node));
  return boxes;
}

}  // namespace treadle::graph
