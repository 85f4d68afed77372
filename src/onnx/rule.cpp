#include "onnx/rule.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "door/rows.hpp"

namespace treadle::onnx {
namespace {

using table::Boxed;

std::unordered_map<std::string_view, Rule>& rules_by_name() {
  static auto* const rules = new std::unordered_map<std::string_view, Rule>;
  return *rules;
}

/// They say where a result lies, or how it trains, or show in its dtype.
bool changes_no_value(const table::Parameter& parameter) {
  constexpr std::string_view kNames[] = {
      "memory_format", "copy",   "inplace", "requires_grad",      "momentum",  "padding_idx",
      "sparse",        "stable", "sorted",  "scale_grad_by_freq", "norm_type", "output_size"};
  using enum table::Type;
  const table::Type type = parameter.type;
  return type == Options || type == DType || type == Device || std::ranges::count(kNames, parameter.name) > 0;
}

bool is_default(const Argument& argument, const Boxed& fallback) {
  if (!argument) return true;
  if (std::ranges::any_of(argument.values, [](const Value& value) { return !value.constant(); })) return false;
  const auto* number = std::get_if<Scalar>(&argument.example);
  const auto* text = std::get_if<std::string>(&argument.example);
  if (number && std::holds_alternative<Scalar>(fallback)) return number->equals(std::get<Scalar>(fallback).real());
  return text && std::holds_alternative<std::string>(fallback) && *text == std::get<std::string>(fallback);
}

}  // namespace

Argument::operator bool() const {
  const auto* words = std::get_if<std::string>(&example);
  return words ? !words->empty() : std::ranges::any_of(values, [](const Value& each) { return bool(each); });
}

const Value& Argument::value() const {
  static const Value kAbsent;
  return values.empty() ? kAbsent : values.front();
}

Value Argument::vector() const { return onnx::vector({values.begin(), values.end()}); }

void Argument::pin() const {
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i].constant()) continue;
    const auto* integers = std::get_if<Dims>(&example);
    const auto* reals = std::get_if<std::vector<double>>(&example);
    const Scalar traced = integers ? (*integers)[i] : (reals ? (*reals)[i] : std::get<Scalar>(example));
    Graph& graph = *values[i].graph;
    graph.require(compare(values[i], "==", graph.constant(traced, values[i].dtype)),
                  fmt::format("an argument in {} was exported as {}", graph.scope, traced));
  }
}

Scalar Argument::number() const {
  if (!std::holds_alternative<Scalar>(example)) fail(ErrorKind::NotImplemented, "ONNX needs a plain number here");
  pin();
  return std::get<Scalar>(example);
}

Shape Argument::integers() const {
  if (std::holds_alternative<Scalar>(example)) return {integer()};
  pin();
  return values.empty() ? Dims() : std::get<Dims>(example);
}

Shape Argument::integers(int64_t count) const {
  const Shape given = integers();
  return given.size() == 1 ? Shape(count, given[0]) : given;
}

std::vector<double> Argument::reals() const {
  pin();
  return values.empty() ? std::vector<double>() : std::get<std::vector<double>>(example);
}

std::string Argument::text() const {
  return std::holds_alternative<std::string>(example) ? std::get<std::string>(example) : "";
}

const Argument& Call::operator[](std::string_view name) const {
  const auto parameters = table::passed_parameters(op);
  return (*this)[static_cast<int>(std::ranges::find(parameters, name, &table::Parameter::name) - parameters.begin())];
}

const Argument& Call::operator[](int position) const {
  thread_local const Argument kNone{};
  if (position >= std::ssize(arguments)) return kNone;
  arguments[position].is_read = true;
  return arguments[position];
}

int64_t Call::dim() const {
  if (input().rank() == 0) refuse("along a tensor of no dimensions");
  return (*this)["dim"] ? (*this)["dim"].integer() : -1;
}

void Call::ignore(std::initializer_list<std::string_view> names) const {
  for (const std::string_view name : names) (*this)[name].is_read = true;
}

void Call::refuse(std::string_view what) const {
  fail(ErrorKind::NotImplemented, "{} has no mapping to ONNX {}", op.name, what);
}

void Call::check_all_read() const {
  const auto parameters = table::passed_parameters(op);
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const table::Parameter& parameter = *parameters[i];
    if (!arguments[i].is_read && !changes_no_value(parameter) && !is_default(arguments[i], parameter.default_value))
      refuse(fmt::format("with its argument `{}`", parameter.name));
  }
}

Rules::Rules(std::initializer_list<std::pair<std::string_view, Rule>> rules) {
  for (auto [names, rule] : rules) {
    while (!names.empty()) {
      const std::string_view name = names.substr(0, names.find(' '));
      rules_by_name().emplace(name, rule);
      names.remove_prefix(std::min(name.size() + 1, names.size()));
    }
  }
}

Rule find_rule(const table::Op& op) {
  std::string name = op.name.ends_with('_') ? op.name.substr(0, op.name.size() - 1) : op.name;
  if (op.places == kInit) return nullptr;
  for (const auto& [place, prefix] : table::kNamespaces) {
    if (op.places == place) name.insert(0, prefix);
  }
  const auto found = rules_by_name().find(name);
  return found == rules_by_name().end() ? nullptr : found->second;
}

Value compare(const Value& a, std::string_view relation, const Value& b) {
  if (relation == "!=") return node("Not", {compare(a, "==", b)});
  const DType dtype = a.dtype == DType::Bool && relation != "==" ? DType::Int32 : a.dtype;
  const std::string order = relation.starts_with('<') ? "Less" : "Greater";
  const std::string type = relation == "==" ? "Equal" : (relation.ends_with('=') ? order + "OrEqual" : order);
  return node(type, {cast(a, dtype), cast(b, dtype)});
}

}  // namespace treadle::onnx
