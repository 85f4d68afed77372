#pragma once

#include <map>

#include "treadle/graph/ops.hpp"
#include "treadle/graph/session.hpp"

// Variables, gradients, optimizers and checkpoints of static graphs.

namespace treadle::graph {

struct VariableOptions {
  std::string name{};
  /// Whether it joins "trainable_variables".
  bool trainable = true;
  std::vector<std::string> collections{"variables"};
  /// If not, any shape may be assigned to it.
  bool validate_shape = true;
};

/// Adds the nodes of a first value. They wait for no control dependency, and are outside any loop.
using Initializer = std::function<Symbol()>;

/// A tensor whose value each session keeps from run to run.
Symbol variable(const Symbol& initial_value, const VariableOptions& options = {});
Symbol variable(const Graph& graph, const Initializer& initializer, const VariableOptions& options = {});
/// The variable of this name in the current variable scope: a new one or an existing one, as `Graph::reuse` says.
Symbol get_variable(const Graph& graph, const Initializer& initializer, const VariableOptions& options);
/// The int64 variable that counts the steps of training, made on first use.
Symbol global_step(const Graph& graph);

/// The node that gives one variable its first value, and one that does so for at least one.
Symbol initializer_of(const Symbol& variable);
Symbol initialize(const Symbols& variables);

/// Each gives the new value.
Symbol assign(const Symbol& variable, const Argument& value);
Symbol assign_add(const Symbol& variable, const Argument& value);

/// The gradient of the sum of `ys`, weighed by those `weights` that are defined, with respect to each of `xs`. It is
/// undefined where they do not depend on it.
Symbols gradients(const Symbols& ys, const Symbols& xs, const Symbols& weights = {}, std::string_view name = {});

/// TensorFlow's optimizers, with its arithmetic and the names of its slots. Any setting may be a scalar symbol.
class Optimizer {
 public:
  /// A gradient, which may be undefined, and its variable.
  using Step = std::pair<Symbol, Symbol>;

  static Optimizer gradient_descent(const Argument& rate);
  static Optimizer momentum(const Argument& rate, const Argument& momentum, bool nesterov = false);
  static Optimizer adam(const Argument& rate = 0.001, const Argument& beta1 = 0.9, const Argument& beta2 = 0.999,
                        const Argument& epsilon = 1e-8);
  static Optimizer adagrad(const Argument& rate, double initial_accumulator = 0.1);
  static Optimizer adadelta(const Argument& rate = 0.001, const Argument& rho = 0.95, const Argument& epsilon = 1e-8);
  static Optimizer rmsprop(const Argument& rate, const Argument& decay = 0.9, const Argument& momentum = 0.0,
                           const Argument& epsilon = 1e-10);

  /// Without `variables`, for the trainable ones.
  static std::vector<Step> compute_gradients(const Symbol& loss, const std::optional<Symbols>& variables = {},
                                             const Symbol& weight = {});
  /// A node that updates the variables, and then adds 1 to `step_count` if that is defined.
  Symbol apply_gradients(const std::vector<Step>& steps, const Symbol& step_count = {}, std::string_view name = {});
  Symbol minimize(const Symbol& loss, const Symbol& step_count = {});

  std::vector<std::string> slot_names() const;
  /// What the optimizer keeps for a variable, such as Adam's "m"; undefined until gradients are applied.
  Symbol slot(const Symbol& variable, std::string_view name) const;
  /// All that it has made in a graph.
  Symbols variables(const Graph& graph) const;

  /// Names its nodes and its slots.
  std::string name;

 private:
  struct Slot {
    std::string name;
    double first_value = 0;
  };

  Optimizer(std::string algorithm, Arguments settings, std::vector<Slot> slots);
  const Symbols& slots_of(const Symbol& variable);
  const Symbols& powers_for(const Symbol& variable);

  std::string algorithm_;
  Arguments settings_;
  std::vector<Slot> slots_;
  /// By the node of a variable, or for Adam's powers by graph.
  std::map<const void*, Symbols> state_;
};

/// Keeps variables in checkpoints: safetensors files of tensors by name, which `treadle::load` reads too.
class Saver {
 public:
  /// Without a limit, `max_to_keep` is 0.
  explicit Saver(const Symbols& variables, int max_to_keep = 5);
  explicit Saver(std::map<std::string, Symbol> variables, int max_to_keep = 5);

  /// Writes `path`, or "path-step", and gives that name. Notes it in the file "checkpoint" beside it, and deletes this
  /// saver's oldest checkpoint if there are too many.
  std::string save(const Session& session, const std::string& path, std::optional<int64_t> step = {});
  void restore(const Session& session, const std::string& path) const;

  /// The oldest first.
  const std::vector<std::string>& last_checkpoints() const { return kept_; }

 private:
  std::map<std::string, Symbol> variables_;
  int max_to_keep_;
  std::vector<std::string> kept_;
};

/// The checkpoints that the folder's file "checkpoint" lists and that exist, the latest last. A line that
/// cannot be read is an error.
std::vector<std::string> list_checkpoints(const std::string& folder);

}  // namespace treadle::graph
