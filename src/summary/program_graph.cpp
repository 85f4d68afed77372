// A program as boxes and arrows.

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "core/fail.hpp"
#include "program/program.hpp"
#include "summary/plugins.hpp"
#include "treadle/ops/creation.hpp"
#include "treadle/runtime.hpp"

namespace treadle::summary {
namespace {

using program::Argument;
using program::Call;
using program::Code;
using program::Reference;
using table::Boxed;

/// The values that an argument uses, those of a nested block's calls too.
void collect_uses(const Argument& argument, std::vector<Reference>& uses) {
  if (const auto* value = std::get_if<Reference>(&argument)) uses.push_back(*value);
  if (const auto* items = std::get_if<program::List>(&argument)) {
    for (const Argument& item : *items) collect_uses(item, uses);
  }
  if (const auto* block = std::get_if<std::shared_ptr<const program::Block>>(&argument)) {
    for (const Call& call : (*block)->calls) {
      for (const Argument& inner : call.arguments) collect_uses(inner, uses);
    }
  }
}

std::vector<Reference> uses_of(const Call& call) {
  std::vector<Reference> uses;
  for (const Argument& argument : call.arguments) collect_uses(argument, uses);
  return uses;
}

/// Runs the code on the device that holds no data. What depends on data stays unknown.
program::Values values_without_data(const Code& code) {
  const Device meta(DeviceType::Meta);
  program::Values values(code.value_count);
  for (std::size_t i = 0; i < code.inputs.size(); ++i) {
    const program::Port& port = code.inputs[i];
    if (port.is_known && std::ranges::count(port.shape, -1) == 0)
      values[code.body.parameters[i].id] = empty(port.shape, {port.dtype, meta});
  }
  for (const program::Weight& weight : code.weights)
    values[weight.reference.id] = empty(weight.tensor.shape(), {weight.tensor.dtype(), meta});

  const Device outer = default_device();
  const Generator::State draws = default_generator().state();
  set_default_device(meta);
  std::unordered_set<std::int32_t> unknown;
  for (const Reference input : code.body.parameters) {
    if (std::holds_alternative<std::monostate>(values[input.id])) unknown.insert(input.id);
  }
  const auto runs = [&](const Call& call) {
    if (std::ranges::any_of(uses_of(call), [&](Reference use) { return unknown.contains(use.id); })) return false;
    try {
      program::run(call, values);
      return true;
    } catch (const std::exception&) {
      return false;
    }
  };
  for (const Call& call : code.body.calls) {
    if (runs(call)) continue;
    for (const Reference result : call.results) unknown.insert(result.id);
  }
  default_generator().set_state(draws);
  set_default_device(outer);
  return values;
}

/// Empty for what is not worth showing.
std::string text_of(const Argument& argument) {
  const auto* constant = std::get_if<Boxed>(&argument);
  if (const auto* number = std::get_if<Scalar>(constant)) return to_string(*number);
  if (const auto* dims = std::get_if<Dims>(constant)) return dims->empty() ? "" : to_string(*dims);
  if (const auto* dtype = std::get_if<DType>(constant)) return std::string(to_string(*dtype));
  const auto* text = std::get_if<std::string>(constant);
  return text ? *text : "";
}

class Drawing {
 public:
  Drawing(const jit::Program& program, const ScopeLabels& labels)
      : code_(jit::code_of(program)),
        labels_(labels),
        device_(to_string(program.device())),
        values_(values_without_data(code_)) {
    for (const program::Weight& weight : code_.weights) weights_[weight.reference.id] = &weight;
    // The names of scopes are taken, so that no node hides behind a scope of its own name.
    for (const Call& call : code_.body.calls) {
      for (std::string scope = shown(call.scope); !scope.empty() && taken_.try_emplace(scope).second;)
        scope.resize(scope.find('/') == std::string::npos ? 0 : scope.rfind('/'));
    }
  }

  Graph draw() && {
    for (std::size_t i = 0; i < code_.inputs.size(); ++i)
      add("", code_.inputs[i].name, {.name = {}, .op = "Input"}, {code_.body.parameters[i]});
    for (const Call& call : code_.body.calls) {
      // Arithmetic on sizes, and the guards on them, would bury the model.
      if (std::ranges::count(call.results, Reference::Kind::Tensor, &Reference::kind) > 0) add_call(call);
    }
    for (std::size_t i = 0; i < code_.outputs.size(); ++i) {
      const Reference result = code_.body.results[i];
      add("", code_.outputs[i].name, {.name = {}, .op = "Output", .inputs = inputs_for({result}, "")}, {});
    }
    return std::move(graph_);
  }

 private:
  std::string shown(const std::string& scope) const {
    const auto label = labels_.find(scope);
    std::string text = label == labels_.end() ? scope : label->second;
    std::ranges::replace_if(text, is_reserved, '_');
    return text;
  }

  /// These have a meaning in the name of an input.
  static bool is_reserved(char letter) { return letter == ':' || letter == '^'; }

  void add(const std::string& scope, std::string name, Node node, const std::vector<Reference>& results) {
    std::ranges::replace_if(name, [](char letter) { return letter == '/' || is_reserved(letter); }, '_');
    node.name = name = scope.empty() ? name : shown(scope) + '/' + name;
    while (!taken_.try_emplace(node.name).second) node.name = fmt::format("{}_{}", name, ++taken_[name]);
    node.device = device_;
    for (std::size_t i = 0; i < results.size(); ++i) {
      sources_[results[i].id] = i == 0 ? node.name : fmt::format("{}:{}", node.name, i);
      const auto* tensor = std::get_if<Tensor>(&values_[results[i].id]);
      if (tensor && tensor->defined() && node.shapes.size() == i) node.shapes.push_back(tensor->shape());
    }
    graph_.push_back(std::move(node));
  }

  /// A weight is drawn in the scope that uses it first.
  std::vector<std::string> inputs_for(const std::vector<Reference>& uses, const std::string& scope) {
    std::vector<std::string> inputs;
    for (const Reference use : uses) {
      if (const auto entry = weights_.extract(use.id)) {
        const program::Weight& weight = *entry.mapped();
        constexpr std::array kOps{"Parameter", "Buffer", "Const"};
        add(scope, weight.name.substr(weight.name.rfind('.') + 1),
            {.name = {}, .op = kOps[static_cast<int>(weight.role)], .attributes = {{"name", weight.name}}}, {use});
      }
      if (const auto source = sources_.find(use.id); source != sources_.end()) inputs.push_back(source->second);
    }
    return inputs;
  }

  void add_call(const Call& call) {
    const std::string op = call.op->name + (call.in_place ? "_" : "");
    Node node{.name = {}, .op = op, .inputs = inputs_for(uses_of(call), call.scope)};
    const auto parameters = program::passed_parameters(*call.op);
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      if (std::string text = text_of(call.arguments[i]); !text.empty())
        node.attributes.emplace_back(parameters[i]->name, std::move(text));
    }
    add(call.scope, op, std::move(node), call.results);
    // Later readers of the tensor see what this call wrote.
    if (const auto* written = call.in_place ? std::get_if<Reference>(call.arguments.data()) : nullptr)
      sources_[written->id] = graph_.back().name;
  }

  const Code& code_;
  const ScopeLabels& labels_;
  const std::string device_;
  const program::Values values_;
  /// Those that are not drawn yet.
  std::unordered_map<std::int32_t, const program::Weight*> weights_;
  /// What to call each value as an input.
  std::unordered_map<std::int32_t, std::string> sources_;
  /// Each name, with the last number that was put after it.
  std::unordered_map<std::string, int> taken_;
  Graph graph_;
};

}  // namespace

Graph graph_of(const jit::Program& program, const ScopeLabels& labels) { return Drawing(program, labels).draw(); }

Graph graph_of(const jit::Program& program) { return graph_of(program, {}); }

}  // namespace treadle::summary
