#pragma once

#include <deque>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "program/code.hpp"
#include "treadle/graph/ops.hpp"

// What a graph is made of. Nodes point at earlier nodes, never own them, and do not move.

namespace treadle::graph {

using detail::GraphState;
using detail::Node;

/// One result of a node, or with the index -1 the node itself.
struct Endpoint {
  Node* node = nullptr;
  int index = 0;

  bool operator==(const Endpoint&) const = default;
};

struct EndpointHash {
  std::size_t operator()(Endpoint endpoint) const { return std::hash<const Node*>()(endpoint.node) + endpoint.index; }
};
using Endpoints = std::vector<Endpoint>;
using EndpointSet = std::unordered_set<Endpoint, EndpointHash>;

/// What is known of a result before a run.
struct Result {
  /// Stands in `value` for an integer that only a run can tell.
  static constexpr int64_t kUnknown = INT32_MIN;

  DType dtype = DType::Float32;
  StaticShape shape{};
  /// On the CPU; usually undefined.
  Tensor value{};
  bool is_partly_unknown = false;
};

enum class Role : std::uint8_t {
  Call,         ///< gives what its call gives
  Constant,     ///< gives its result's value
  Placeholder,  ///< has to be fed
  Variable,     ///< gives its value from the start of the run
  Read,         ///< gives the value that its input, a variable, has by now
  Assign,       ///< sets its first input, a variable, to its second
  Update,       ///< sets its first inputs, which are variables, to the results of its call
  Gradients,    ///< its inputs are one x for each result, and then the ys and their weights
  Loop,         ///< its inputs are those of its body, and then perhaps the count
  Shards,       ///< its inputs are those of its body
  Parameter,    ///< an input of a body
  Text,         ///< gives its text, or else those of its inputs, joined
  Summary,      ///< gives text that describes its input
  Group,        ///< only has control inputs
};

/// How a node depends on an input.
enum class Use : std::uint8_t {
  Value,   ///< gradients flow back to it
  Fixed,   ///< they do not
  Shape,   ///< only the sizes matter
  Number,  ///< the call gets its one element as a number
  Target,  ///< it is a variable to write to, or what a gradient is taken with respect to
};

struct Input : Endpoint {
  Use use = Use::Value;
};

/// The nodes of a loop or a shard.
struct Body {
  const Body* outer = nullptr;
  Endpoints parameters{};
  Endpoints results{};
  /// Nodes that have to run too.
  std::vector<Node*> effects{};
};

struct detail::Node {
  Role role = Role::Call;
  std::string_view type;
  std::vector<Input> inputs{};
  std::vector<Result> results{};
  /// A reference's id is a position in `inputs`. It has no results, device or generator.
  program::Call call{};

  /// Its place in the graph, and so in every run.
  int64_t id = 0;
  std::string name{};
  std::string device{};
  std::vector<Node*> control_inputs{};
  /// The innermost body that it is in.
  const Body* frame = nullptr;

  bool is_random = false;
  /// It works on sizes, which the host has to read.
  bool is_on_host = false;
  bool is_trainable = false;
  std::optional<std::uint64_t> seed{};
  /// Of a variable.
  Node* initializer = nullptr;
  /// Of a loop or of shards.
  const Body* body = nullptr;
  /// A loop's rounds, the number of shards, or the most images to summarise.
  int64_t count = 0;
  std::string text{};
};

/// What new nodes take on.
struct Context {
  std::string name_scope;
  std::string device;
  std::vector<Node*> control_inputs;
  const Body* frame = nullptr;
  std::pair<std::string, Reuse> variable_scope;
};

struct detail::GraphState {
  std::deque<Node> nodes;
  std::deque<Body> bodies;
  std::unordered_map<std::string_view, Node*> nodes_by_name;
  /// In lower case, since some file systems tell no difference.
  std::unordered_map<std::string, int64_t> name_counts;
  std::map<std::string, Endpoints> collections;
  /// Those of `get_variable`.
  std::map<std::string, Node*> shared_variables;
  Context context;
  std::optional<int64_t> seed;
  bool is_finalized = false;
};

/// What the public classes keep from their users.
struct detail::Access {
  static Node& node(const Symbol& symbol) { return symbol.node(); }
  static GraphState& state(const Graph& graph) { return *graph.state_; }
  static Symbol symbol(const Graph& graph, Endpoint endpoint) { return {graph.state_, endpoint.node, endpoint.index}; }
  static Scope scope(std::function<void()> leave) { return Scope(std::move(leave)); }
};

/// Fails if the symbol is undefined.
inline Node& node_of(const Symbol& symbol) { return detail::Access::node(symbol); }
inline GraphState& state_of(const Graph& graph) { return detail::Access::state(graph); }
inline Scope on_leaving(std::function<void()> leave) { return detail::Access::scope(std::move(leave)); }
inline Result& result_of(Endpoint endpoint) { return endpoint.node->results[endpoint.index]; }
inline Endpoint endpoint_of(const Symbol& symbol) { return {&node_of(symbol), symbol.index()}; }
inline Symbol symbol_of(const Graph& graph, Endpoint endpoint) { return detail::Access::symbol(graph, endpoint); }
std::string name_of(Endpoint endpoint);

/// Sets a part of the context for a scope.
template <class T>
Scope setting(const Graph& graph, T Context::* part, std::type_identity_t<T> value) {
  std::swap(state_of(graph).context.*part, value);
  return on_leaving([graph, part, outer = std::move(value)] { state_of(graph).context.*part = outer; });
}

/// `name` in the current scope, with a number after it if it has been used. One that ends in a slash only loses that.
std::string unique_name(const Graph& graph, std::string_view name);
bool is_name_character(char character);

/// Where `symbol` is, once it is known to be of this graph and usable by a new node.
Endpoint usable(const Graph& graph, const Symbol& symbol);
/// The same for a tensor, as an input. A variable is read afresh if there are control dependencies.
Input input_from(const Graph& graph, const Symbol& symbol, Use use = Use::Value);

/// Adds `node` in the current context, named by `unique_name` unless it has a name. Gives its first result, or itself.
Symbol add_node(const Graph& graph, Node node, std::string_view name = {});

/// Every tensor that a gradient of `ys` reaches, and those themselves.
EndpointSet upstream_of(Endpoints ys);

bool is_fully_known(const StaticShape& shape);
bool are_compatible(const StaticShape& a, const StaticShape& b);

}  // namespace treadle::graph
