#include "program/code.hpp"

#include <algorithm>
#include <span>
#include <unordered_map>

#include "core/fail.hpp"
#include "ops/memory_format.hpp"

// Finds rows by name, and matches arguments to their parameters by the rules of Python's dispatcher.

namespace treadle::program {
namespace {

using table::Boxed;
using table::Op;
using table::Parameter;
using table::Type;

/// A row is known by the first of its places.
constexpr std::pair<table::Place, std::string_view> kPrefixes[] = {
    {kFunction, ""},        {kMethod, "Tensor."}, {kFunctional, "nn.functional."}, {kLinalg, "linalg."}, {kFft, "fft."},
    {kSpecial, "special."}, {kInit, "nn.init."},  {kPrivate, "private."}};

struct Overloads {
  std::vector<const Op*> rows;
  bool in_place = false;
};

using Index = std::unordered_map<std::string, Overloads>;

void add_row(Index& index, const std::string& name, const Op& op) {
  index[name].rows.push_back(&op);
  if ((op.places & kInPlace) == 0) return;
  Overloads& in_place = index[name + '_'];
  in_place.rows.push_back(&op);
  in_place.in_place = true;
}

const Index& rows_by_name() {
  static const Index* const index = [] {
    auto* names = new Index;
    Index short_names;
    for (const Op& op : table::ops()) {
      if (op.places == 0) add_row(*names, qualified_name(op), op);
      for (const auto& [place, prefix] : kPrefixes) {
        if ((op.places & place) != 0) add_row(*names, std::string(prefix) + op.name, op);
      }
      if ((op.places & (table::kInNamespace | kFunction | kInit)) == 0) add_row(short_names, op.name, op);
    }
    names->merge(short_names);
    return names;
  }();
  return *index;
}

/// Null unless the argument is a constant of this type.
template <class T>
const T* constant(const Argument& argument) {
  return std::get_if<T>(std::get_if<Boxed>(&argument));
}

bool is_none(const Argument& argument) { return constant<std::monostate>(argument) != nullptr; }

bool is_tensor(const Argument& argument) {
  const auto* reference = std::get_if<Reference>(&argument);
  return reference ? reference->kind == Reference::Kind::Tensor : constant<Tensor>(argument) != nullptr;
}

bool is_number(const Argument& argument, NumberKind lowest, NumberKind highest) {
  std::optional<NumberKind> kind;
  if (const Scalar* number = constant<Scalar>(argument)) kind = number->kind();
  if (const auto* reference = std::get_if<Reference>(&argument)) {
    if (reference->kind == Reference::Kind::Bool) kind = NumberKind::Bool;
    if (reference->kind == Reference::Kind::Int) kind = NumberKind::Integer;
    if (reference->kind == Reference::Kind::Float) kind = NumberKind::Floating;
  }
  return kind && *kind >= lowest && *kind <= highest;
}

bool is_sequence(const Argument& argument) {
  return std::holds_alternative<List>(argument) || constant<Dims>(argument) || constant<Tensors>(argument) ||
         constant<std::vector<double>>(argument);
}

std::string describe(const Argument& argument) {
  if (const auto* items = std::get_if<List>(&argument)) {
    constexpr std::size_t kMostShown = 8;
    std::string text;
    for (const Argument& item : std::span(*items).first(std::min(items->size(), kMostShown)))
      text += (text.empty() ? "" : ", ") + describe(item);
    return fmt::format("[{}{}]", text, items->size() > kMostShown ? ", ..." : "");
  }
  if (is_none(argument)) return "None";
  if (is_tensor(argument)) return "a tensor";
  if (is_sequence(argument)) return "a list";
  if (is_number(argument, NumberKind::Bool, NumberKind::Bool)) return "a bool";
  if (is_number(argument, NumberKind::Integer, NumberKind::Integer)) return "an int";
  if (is_number(argument, NumberKind::Floating, NumberKind::Floating)) return "a float";
  if (constant<Scalar>(argument)) return "a complex number";
  if (constant<std::string>(argument)) return "a string";
  if (constant<DType>(argument)) return "a dtype";
  if (constant<Device>(argument)) return "a device";
  return std::holds_alternative<Boxed>(argument) ? "a value of another type" : "a function";
}

std::string_view describe(Type type) {
  switch (type) {
    case Type::Tensor: return "a tensor";
    case Type::Operand: return "a tensor or a number";
    case Type::Scalar: return "a number";
    case Type::Bool: return "a bool";
    case Type::Int: return "an int";
    case Type::Float: return "a float";
    case Type::Ints: return "an int or a list of ints";
    case Type::Floats: return "a float or a list of floats";
    case Type::Tensors: return "a list of tensors";
    case Type::String: return "a string";
    case Type::DType: return "a dtype";
    case Type::Device: return "a device";
    case Type::Generator: return "a generator";
    case Type::Function: return "a function";
    default: return "keywords";
  }
}

/// `Numbers` is `Dims` or a vector of doubles. The result is a constant if all of the items are.
template <class Numbers>
std::optional<Argument> as_numbers(const Argument& argument, NumberKind highest) {
  if (constant<Numbers>(argument)) return argument;
  const auto* list = std::get_if<List>(&argument);
  List items = list ? *list : List{argument};
  if (const Dims* integers = constant<Dims>(argument)) {
    items.clear();
    for (const int64_t integer : *integers) items.emplace_back(Boxed(Scalar(integer)));
  }
  Numbers numbers;
  for (const Argument& item : items) {
    if (!is_number(item, NumberKind::Integer, highest)) return std::nullopt;
    if (const Scalar* number = constant<Scalar>(item))
      numbers.push_back(number->as<std::decay_t<decltype(numbers[0])>>());
  }
  return numbers.size() == items.size() ? Argument(Boxed(std::move(numbers))) : Argument(std::move(items));
}

bool is_tensor_list(const Argument& argument) {
  const auto* items = std::get_if<List>(&argument);
  if (!items) return constant<Tensors>(argument) != nullptr;
  return std::ranges::all_of(*items, [](const Argument& item) { return is_tensor(item) || is_none(item); });
}

std::optional<Device> as_device(const Argument& argument) {
  if (const auto* name = constant<std::string>(argument)) return Device(*name);
  return constant<Device>(argument) ? std::optional(*constant<Device>(argument)) : std::nullopt;
}

/// The argument in the form that the parameter takes, if it has one. `lenient` takes an integer for a bool.
std::optional<Argument> convert(const Argument& argument, const Parameter& parameter, bool lenient) {
  using enum NumberKind;
  const auto unchanged_if = [&](bool fits) { return fits ? std::optional(argument) : std::nullopt; };
  if (is_none(argument)) return unchanged_if(parameter.accepts_none);
  switch (parameter.type) {
    case Type::Tensor: return unchanged_if(is_tensor(argument));
    case Type::Operand: return unchanged_if(is_tensor(argument) || is_number(argument, Bool, Complex));
    case Type::Scalar: return unchanged_if(is_number(argument, Bool, Complex));
    case Type::Bool: return unchanged_if(is_number(argument, Bool, lenient ? Integer : Bool));
    case Type::Int: return unchanged_if(is_number(argument, Integer, Integer));
    case Type::Float: return unchanged_if(is_number(argument, Bool, Floating));
    case Type::Ints: return as_numbers<Dims>(argument, Integer);
    case Type::Floats: return as_numbers<std::vector<double>>(argument, Floating);
    case Type::Tensors: return unchanged_if(is_tensor_list(argument));
    case Type::String: return unchanged_if(constant<std::string>(argument) != nullptr);
    case Type::DType: return unchanged_if(constant<DType>(argument) != nullptr);
    case Type::Generator: return unchanged_if(constant<Generator>(argument) != nullptr);
    case Type::Options: return unchanged_if(constant<TensorOptions>(argument) != nullptr);
    case Type::Function:
      return unchanged_if(std::holds_alternative<std::shared_ptr<const Block>>(argument) ||
                          constant<Function>(argument) != nullptr);
    case Type::Device:
      if (const std::optional<Device> device = as_device(argument)) return Boxed(*device);
      [[fallthrough]];
    default: return std::nullopt;
  }
}

/// Takes one of the keywords that `**options` stands for; false for any other, or for a value of the wrong type.
bool take_option(std::string_view keyword, const Argument& value, TensorOptions& options) {
  if (keyword == "dtype") {
    if (const DType* dtype = constant<DType>(value)) options.dtype = *dtype;
    return options.dtype || is_none(value);
  }
  if (keyword == "device") {
    options.device = as_device(value);
    return options.device || is_none(value);
  }
  if (keyword == "memory_format") {
    if (const auto* name = constant<std::string>(value)) options.memory_format = memory_format_named(*name);
    return options.memory_format || is_none(value);
  }
  const Scalar* flag = constant<Scalar>(value);
  if (keyword != "requires_grad" || !flag) return false;
  options.requires_grad = flag->as<bool>();
  return true;
}

bool is_default(const Argument& argument, const Parameter& parameter) {
  const auto* fallback = std::get_if<Scalar>(&parameter.default_value);
  const Scalar* number = constant<Scalar>(argument);
  return fallback ? number && number->equals(fallback->real()) : is_none(argument);
}

/// Fills in the arguments of `call` for its op. Gives the cause if they do not fit, and else an empty string.
std::string match(Call& call, std::span<const Argument> positional, const Keywords& keywords, bool lenient) {
  const std::vector<Parameter>& parameters = call.op->parameters;
  std::vector<const Argument*> given(parameters.size());
  Argument spread = List();
  std::span<const Argument> rest = positional;
  for (std::size_t i = 0; i < parameters.size() && !rest.empty() && !parameters[i].keyword_only; ++i) {
    const bool is_spread = parameters[i].variadic && !(rest.size() == 1 && is_sequence(rest[0]));
    if (is_spread) spread = List(rest.begin(), rest.end());
    given[i] = is_spread ? &spread : rest.data();
    rest = rest.subspan(is_spread ? rest.size() : 1);
  }
  if (!rest.empty()) return fmt::format("got {} positional arguments, which is too many", positional.size());

  TensorOptions options;
  const bool has_options = !parameters.empty() && parameters.back().type == Type::Options;
  for (const auto& [keyword, value] : keywords) {
    const auto parameter = std::ranges::find(parameters, keyword, &Parameter::name);
    if (parameter != parameters.end()) {
      if (std::exchange(given[parameter - parameters.begin()], &value))
        return fmt::format("got two values for `{}`", keyword);
    } else if (!has_options || !take_option(keyword, value, options)) {
      return fmt::format("got the unexpected argument `{}`, which is {}", keyword, describe(value));
    }
  }

  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Parameter& parameter = parameters[i];
    if (parameter.use == Parameter::Use::Unsupported && given[i] && !is_default(*given[i], parameter))
      return fmt::format("the argument `{}` is not supported; leave it at {}", parameter.name, parameter.default_text);
    if (parameter.use != Parameter::Use::Passed) continue;
    if (given[i] || parameter.variadic) {
      const Argument& argument = given[i] ? *given[i] : spread;
      std::optional<Argument> converted = convert(argument, parameter, lenient);
      if (!converted)
        return fmt::format("`{}` must be {}, not {}", parameter.name, describe(parameter.type), describe(argument));
      call.arguments.push_back(std::move(*converted));
    } else if (parameter.type == Type::Options) {
      call.arguments.emplace_back(Boxed(options));
    } else if (parameter.has_default) {
      call.arguments.emplace_back(parameter.default_value);
    } else {
      return fmt::format("the argument `{}` is missing", parameter.name);
    }
  }
  return {};
}

std::string parameter_names(const Op& op) {
  std::string names;
  for (const Parameter& parameter : op.parameters) names += (names.empty() ? "" : ", ") + parameter.name;
  return names;
}

}  // namespace

std::string qualified_name(const Op& op) {
  for (const auto& [place, prefix] : kPrefixes) {
    if ((op.places & place) != 0) return std::string(prefix) + op.name;
  }
  return "program." + op.name;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): callers hand over temporaries
Call make_call(std::string_view name, List positional, Keywords keywords) {
  const auto found = rows_by_name().find(std::string(name));
  if (found == rows_by_name().end()) fail(ErrorKind::NotImplemented, "Treadle has no op called '{}'", name);
  const auto& [rows, in_place] = found->second;
  std::string causes;
  for (const Op* op : rows) {
    Call call{.op = op, .arguments = {}, .results = {}, .in_place = in_place};
    const std::string cause = match(call, positional, keywords, rows.size() == 1);
    if (cause.empty()) return call;
    if (rows.size() == 1) fail(ErrorKind::Type, "{}: {}", name, cause);
    causes += fmt::format("\n  {}({}): {}", name, parameter_names(*op), cause);
  }
  fail(ErrorKind::Type, "{}: the arguments fit none of its forms:{}", name, causes);
}

std::size_t count_leaves(const Nesting& nesting) {
  std::size_t count = nesting.kind == Nesting::Kind::Leaf ? 1 : 0;
  for (const Nesting& item : nesting.items) count += count_leaves(item);
  return count;
}

void for_each_call(const Block& block, const std::function<void(const Call&)>& visit) {
  for (const Call& call : block.calls) {
    visit(call);
    for (const Argument& argument : call.arguments) {
      if (const auto* nested = std::get_if<std::shared_ptr<const Block>>(&argument)) for_each_call(**nested, visit);
    }
  }
}

}  // namespace treadle::program
