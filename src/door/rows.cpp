#include "door/rows.hpp"

#include <unordered_map>

#include "core/fail.hpp"

namespace treadle::table {
namespace {

struct Overloads {
  std::vector<const Op*> rows;
  unsigned traits = 0;
};

struct NameHash : std::hash<std::string_view> {
  using is_transparent = void;
};

const Overloads* overloads_named(std::string_view name) {
  static const auto* const index = [] {
    auto* by_name = new std::unordered_map<std::string, Overloads, NameHash, std::equal_to<>>;
    const auto add = [&](std::string_view prefix, const Op& op) {
      Overloads& overloads = (*by_name)[std::string(prefix) + op.name];
      overloads.rows.push_back(&op);
      overloads.traits |= op.traits;
    };
    for (const Op& op : ops()) {
      // Python calls the special functions without their prefix, and `keeps_order` has to find them so.
      if (op.places == 0 || (op.places & ~(kLinalg | kFft | kInit)) != 0) add("", op);
      for (const auto& [place, prefix] : kNamespaces) {
        if ((op.places & place) != 0) add(prefix, op);
      }
    }
    return by_name;
  }();
  const auto found = index->find(name);
  return found == index->end() ? nullptr : &found->second;
}

const std::vector<const Op*>& rows_named(std::string_view name) {
  const Overloads* overloads = overloads_named(name);
  if (!overloads) fail(ErrorKind::NotImplemented, "{} has no row in the table of ops", name);
  return overloads->rows;
}

bool fits(const Boxed& argument, const Parameter& parameter) {
  if (std::holds_alternative<std::monostate>(argument)) return parameter.accepts_none;
  const auto* number = std::get_if<Scalar>(&argument);
  switch (parameter.type) {
    case Type::Tensor: return std::holds_alternative<Tensor>(argument);
    case Type::Operand: return number || std::holds_alternative<Tensor>(argument);
    case Type::Bool: return number && number->kind() == NumberKind::Bool;
    case Type::Int: return number && number->kind() == NumberKind::Integer;
    case Type::Scalar:
    case Type::Float: return number != nullptr;
    case Type::Ints: return std::holds_alternative<Dims>(argument);
    case Type::Floats: return std::holds_alternative<std::vector<double>>(argument);
    case Type::Tensors: return std::holds_alternative<Tensors>(argument);
    case Type::String: return std::holds_alternative<std::string>(argument);
    case Type::DType: return std::holds_alternative<DType>(argument);
    case Type::Device: return std::holds_alternative<Device>(argument);
    case Type::Generator: return std::holds_alternative<Generator>(argument);
    case Type::Options: return std::holds_alternative<TensorOptions>(argument);
    default: return std::holds_alternative<Function>(argument);
  }
}

/// Adds the defaults to `arguments`, if they fit.
bool complete(const Op& op, std::vector<Boxed>& arguments) {
  const std::vector<const Parameter*> parameters = passed_parameters(op);
  if (arguments.size() > parameters.size()) return false;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (i < arguments.size() ? !fits(arguments[i], *parameters[i]) : !parameters[i]->has_default) return false;
  }
  while (arguments.size() < parameters.size()) arguments.push_back(parameters[arguments.size()]->default_value);
  return true;
}

}  // namespace

const Op& find_row(std::string_view name) { return *rows_named(name).front(); }

const Op& find_row(std::string_view name, std::vector<Boxed>& arguments) {
  for (const Op* op : rows_named(name)) {
    if (complete(*op, arguments)) return *op;
  }
  fail(ErrorKind::Type, "{}: the arguments fit none of its forms; is one of them an undefined tensor?", name);
}

unsigned traits_of(std::string_view name) {
  const Overloads* overloads = overloads_named(name);
  return overloads ? overloads->traits : 0;
}

std::vector<const Parameter*> passed_parameters(const Op& op) {
  std::vector<const Parameter*> passed;
  for (const Parameter& parameter : op.parameters) {
    if (parameter.use == Parameter::Use::Passed) passed.push_back(&parameter);
  }
  return passed;
}

}  // namespace treadle::table
