#include <algorithm>

#include "core/fail.hpp"
#include "graph/node.hpp"
#include "treadle/graph/training.hpp"

namespace treadle::graph {
namespace {

Scope beside(const Symbol& variable) { return setting(variable.graph(), &Context::device, variable.device()); }

Symbol state_variable(const Symbol& owner, const std::string& name, const Initializer& initializer) {
  const Scope placed = beside(owner);
  return variable(owner.graph(), initializer, {.name = name, .trainable = false});
}

/// The rows to which a step of `algorithm` keeps, if its gradient is that of lookups. Adam moves every row even then,
/// and the other two leave alone a row whose gradient is 0.
Symbol rows_to_update(std::string_view algorithm, const Symbol& gradient) {
  const bool drifts = algorithm == "Momentum" || algorithm == "Adadelta" || algorithm == "RMSProp";
  const Node& node = node_of(gradient);
  return drifts && node.type == "UnsortedSegmentSum" ? symbol_of(gradient.graph(), node.inputs[1]) : Symbol();
}

}  // namespace

Optimizer::Optimizer(std::string algorithm, Arguments settings, std::vector<Slot> slots)
    : name(algorithm), algorithm_(std::move(algorithm)), settings_(std::move(settings)), slots_(std::move(slots)) {}

Optimizer Optimizer::gradient_descent(const Argument& rate) { return {"GradientDescent", {rate}, {}}; }

Optimizer Optimizer::momentum(const Argument& rate, const Argument& momentum, bool nesterov) {
  return {"Momentum", {rate, momentum, nesterov}, {{"momentum"}}};
}

Optimizer Optimizer::adam(const Argument& rate, const Argument& beta1, const Argument& beta2, const Argument& epsilon) {
  return {"Adam", {rate, beta1, beta2, epsilon}, {{"m"}, {"v"}}};
}

Optimizer Optimizer::adagrad(const Argument& rate, double initial_accumulator) {
  if (!(initial_accumulator > 0))
    fail(ErrorKind::Value, "Adagrad: the accumulator must start above 0, not at {}", initial_accumulator);
  return {"Adagrad", {rate}, {{"accumulator", initial_accumulator}}};
}

Optimizer Optimizer::adadelta(const Argument& rate, const Argument& rho, const Argument& epsilon) {
  return {"Adadelta", {rate, rho, epsilon}, {{"accum"}, {"accum_update"}}};
}

Optimizer Optimizer::rmsprop(const Argument& rate, const Argument& decay, const Argument& momentum,
                             const Argument& epsilon) {
  return {"RMSProp", {rate, decay, momentum, epsilon}, {{"rms", 1}, {"momentum"}}};
}

std::vector<Optimizer::Step> Optimizer::compute_gradients(const Symbol& loss, const std::optional<Symbols>& variables,
                                                          const Symbol& weight) {
  const Symbols trained = variables ? *variables : loss.graph().trainable_variables();
  if (trained.empty()) fail(ErrorKind::Value, "No variables to optimize for '{}'", loss.name());
  const Symbols found = gradients({loss}, trained, {weight});
  std::vector<Step> steps;
  steps.reserve(trained.size());
  for (std::size_t i = 0; i < trained.size(); ++i) steps.emplace_back(found[i], trained[i]);
  return steps;
}

const Symbols& Optimizer::slots_of(const Symbol& variable) {
  if (const auto found = state_.find(&node_of(variable)); found != state_.end()) return found->second;
  if (!slots_.empty() && !is_fully_known(variable.shape()))
    fail(ErrorKind::Value, "{} needs to know the shape of '{}'", name, variable.name());
  const Graph graph = variable.graph();
  const Scope inside = graph.name_scope(node_of(variable).name + '/');
  Symbols made;
  for (const Slot& slot : slots_) {
    const Arguments sizes(variable.shape()->begin(), variable.shape()->end());
    made.push_back(state_variable(variable, name, [&] {
      return apply(graph, "Fill", {sizes, slot.first_value, variable.dtype()}, {"Initializer"});
    }));
  }
  return state_[&node_of(variable)] = std::move(made);
}

const Symbols& Optimizer::powers_for(const Symbol& variable) {
  const Graph graph = variable.graph();
  Symbols& powers = state_[&state_of(graph)];
  for (std::size_t i = powers.size(); i < 2; ++i) {
    powers.push_back(state_variable(variable, fmt::format("beta{}_power", i + 1), [&] {
      return apply(graph, "Fill", {Arguments(), settings_[i + 1], DType::Float32}, {"initial_value"});
    }));
  }
  return powers;
}

Symbol Optimizer::apply_gradients(const std::vector<Step>& steps, const Symbol& step_count,
                                  std::string_view node_name) {
  std::vector<Step> connected;
  std::string names;
  for (const auto& [gradient, target] : steps) {
    if (!target.is_variable()) fail(ErrorKind::Type, "{} updates variables, and '{}' is none", name, target.name());
    if (gradient.defined()) connected.emplace_back(gradient, target);
    if (connected.empty()) names += (names.empty() ? ": " : ", ") + target.name();
  }
  if (connected.empty()) fail(ErrorKind::Value, "No gradients provided for any variable{}", names);
  const Graph graph = connected.front().second.graph();
  const Symbols powers = algorithm_ == "Adam" ? powers_for(connected.front().second) : Symbols();
  for (const Step& step : connected) slots_of(step.second);

  const Scope scope = graph.name_scope(node_name.empty() ? name : node_name);
  Symbols updates;
  for (const auto& [gradient, target] : connected) {
    const Symbols& slots = slots_of(target);
    Arguments arguments{target};
    arguments.insert(arguments.end(), slots.begin(), slots.end());
    arguments.emplace_back(gradient);
    const Symbol rows = rows_to_update(algorithm_, gradient);
    if (rows.defined()) arguments.emplace_back(rows);
    arguments.push_back(settings_.front());
    arguments.insert(arguments.end(), powers.begin(), powers.end());
    arguments.insert(arguments.end(), settings_.begin() + 1, settings_.end());
    const Scope own = graph.name_scope("update_" + node_of(target).name);
    updates.push_back(apply(graph, (rows.defined() ? "SparseApply" : "Apply") + algorithm_, arguments));
  }
  for (std::size_t i = 0; i < powers.size(); ++i) updates.push_back(apply("AssignMul", {powers[i], settings_[i + 1]}));
  if (step_count.defined()) {
    const Scope after = graph.control_dependencies(updates);
    updates = {assign_add(step_count, 1)};
  }
  Symbol all = group(graph, updates, graph.current_name_scope() + '/');
  if (!node_of(all).frame) graph.add_to_collection("train_op", all);
  return all;
}

Symbol Optimizer::minimize(const Symbol& loss, const Symbol& step_count) {
  return apply_gradients(compute_gradients(loss), step_count);
}

std::vector<std::string> Optimizer::slot_names() const {
  std::vector<std::string> names;
  names.reserve(slots_.size());
  for (const Slot& slot : slots_) names.push_back(slot.name);
  std::ranges::sort(names);
  return names;
}

Symbol Optimizer::slot(const Symbol& variable, std::string_view slot_name) const {
  const auto made = state_.find(&node_of(variable));
  const auto slot = std::ranges::find(slots_, slot_name, &Slot::name);
  return made == state_.end() || slot == slots_.end() ? Symbol() : made->second[slot - slots_.begin()];
}

Symbols Optimizer::variables(const Graph& graph) const {
  Symbols all;
  for (const auto& [owner, made] : state_) all.insert(all.end(), made.begin(), made.end());
  std::erase_if(all, [&](const Symbol& each) { return each.graph() != graph; });
  std::ranges::sort(all, {}, &Symbol::name);
  return all;
}

}  // namespace treadle::graph
