#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "treadle/summary.hpp"
#include "treadle/tensor.hpp"

namespace treadle::graph {

namespace detail {
struct Access;
struct GraphState;
struct Node;
}  // namespace detail

/// What is known of a shape before a run: nothing, or the rank and those sizes that are not `kAnySize`.
using StaticShape = std::optional<Shape>;
inline constexpr int64_t kAnySize = -1;

/// "(?, 784)", or "<unknown>".
std::string describe(const StaticShape& shape);

class Graph;
class Symbol;
using Symbols = std::vector<Symbol>;

/// A node of a graph, or one of its results: TensorFlow's `Operation` and `Tensor`. It keeps its graph alive.
class Symbol {
 public:
  /// No symbol: Python's `None`. Only `defined()` may be called on it.
  Symbol() = default;

  bool defined() const { return node_ != nullptr; }
  bool is_same(const Symbol& other) const { return node_ == other.node_ && index_ == other.index_; }
  bool is_operation() const { return index_ < 0; }
  bool is_variable() const;
  /// Whether its value is a string of bytes, such as a summary.
  bool is_text() const;

  Graph graph() const;
  /// "layer/Variable_1:0" for a result, and "layer/Variable_1" for its node.
  std::string name() const;
  /// TensorFlow's name for what the node does, such as "MatMul".
  std::string_view type() const;
  /// The device that was asked for, such as "/device:GPU:0"; empty if none was.
  const std::string& device() const;

  /// These four are for a result that is a tensor.
  DType dtype() const;
  const StaticShape& shape() const;
  /// Adds to what is known. Fails if the two disagree.
  void set_shape(const StaticShape& shape) const;
  /// The value of a constant, or of a few integers that follow from constants and shapes; otherwise undefined.
  Tensor constant_value() const;

  Symbol operation() const { return {graph_, node_, -1}; }
  Symbols inputs() const;
  Symbols control_inputs() const;
  Symbols outputs() const;

  /// Which result it is; -1 for the node itself.
  int index() const { return index_; }

 private:
  friend detail::Access;

  Symbol(std::shared_ptr<detail::GraphState> graph, detail::Node* node, int index)
      : graph_(std::move(graph)), node_(node), index_(index) {}
  detail::Node& node() const;

  std::shared_ptr<detail::GraphState> graph_;
  detail::Node* node_ = nullptr;
  int index_ = -1;
};

/// A setting for new nodes, which lasts as long as this object.
class [[nodiscard]] Scope {
 public:
  Scope(Scope&& other) noexcept : leave_(std::exchange(other.leave_, nullptr)) {}
  ~Scope() {
    if (leave_) leave_();
  }

 private:
  friend detail::Access;

  explicit Scope(std::function<void()> leave) : leave_(std::move(leave)) {}

  std::function<void()> leave_;
};

/// What `get_variable` does: makes a new variable, finds an existing one, or whichever is possible.
enum class Reuse : std::uint8_t { No, Yes, Auto };

/// Nodes, which are only ever added. Copies are the same graph. One thread builds at a time; others may run meanwhile.
class Graph {
 public:
  Graph();
  bool operator==(const Graph&) const = default;

  /// Prefixes names with `name`, made unique. A name that ends in a slash is taken as it is, and "" is the root.
  Scope name_scope(std::string_view name) const;
  /// Prefixes the names of `get_variable`, likewise but never made unique, and opens a name scope. `No` inherits.
  Scope variable_scope(std::string_view name, Reuse reuse = Reuse::No) const;
  /// `device` is such as "/cpu:0" or "/device:TPU:1". What it leaves out is inherited; without one, nothing is.
  Scope device(std::optional<std::string_view> device) const;
  /// New nodes run after these, and read variables after them. Without a list, they wait for nothing.
  Scope control_dependencies(const std::optional<Symbols>& predecessors) const;

  /// These two have no slash at the end.
  std::string current_name_scope() const;
  const std::string& current_variable_scope() const;
  Reuse reuse() const;
  /// For the rest of the current variable scope.
  void set_reuse(Reuse reuse) const;

  /// Makes the random nodes that follow draw the same numbers in every session.
  void set_seed(std::optional<int64_t> seed) const;
  std::optional<int64_t> seed() const;
  /// Refuses any further node.
  void finalize() const;
  bool is_finalized() const;

  void add_to_collection(const std::string& collection, const Symbol& symbol) const;
  void clear_collection(const std::string& collection) const;
  Symbols collection(const std::string& collection) const;
  Symbols variables() const { return collection("variables"); }
  Symbols trainable_variables() const { return collection("trainable_variables"); }

  Symbols operations() const;
  /// The node "name" or the result "name:0"; undefined if there is none.
  Symbol find(std::string_view name) const;
  /// For `summary::Writer::add_graph`.
  summary::Graph outline() const;

 private:
  friend detail::Access;
  friend Symbol;

  explicit Graph(std::shared_ptr<detail::GraphState> state) : state_(std::move(state)) {}

  std::shared_ptr<detail::GraphState> state_;
};

}  // namespace treadle::graph
