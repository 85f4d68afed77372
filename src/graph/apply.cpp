#include <algorithm>

#include "core/fail.hpp"
#include "graph/inference.hpp"
#include "treadle/ops/creation.hpp"

// Turns a type of node and its arguments into a call, by TensorFlow's rules for dtypes.

namespace treadle::graph {
namespace {

using program::Reference;
using table::Boxed;

bool shares_dtype(char letter) { return std::string_view("TNFVS").find(letter) != std::string_view::npos; }

/// What the letter asks for, if `dtype` is not that.
const char* unmet_demand(char letter, DType dtype) {
  switch (letter) {
    case 'N': return dtype == DType::Bool ? "numbers" : nullptr;
    case 'F': return is_integral(dtype) ? "floating-point numbers" : nullptr;
    case 'B': return dtype == DType::Bool ? nullptr : "bool";
    case 'I': return kind_of(dtype) == NumberKind::Integer ? nullptr : "integers";
    case 'R': return dtype == DType::Bool || is_complex(dtype) ? "real numbers" : nullptr;
    default: return nullptr;
  }
}

DType default_dtype_for(const Scalar& number) {
  if (number.kind() == NumberKind::Integer && number.integer() == number.as<std::int32_t>()) return DType::Int32;
  constexpr DType kByKind[] = {DType::Bool, DType::Int64, DType::Float32, DType::Complex128};
  return kByKind[static_cast<int>(number.kind())];
}

const Symbol* first_symbol(const Argument& argument) {
  if (const auto* items = std::get_if<Arguments>(&argument)) {
    for (const Argument& item : *items) {
      if (const Symbol* symbol = first_symbol(item)) return symbol;
    }
  }
  return std::get_if<Symbol>(&argument);
}

std::uint64_t mix(std::uint64_t a, std::uint64_t b) {
  a = (a ^ (a >> 31) ^ (b * 0x9e3779b97f4a7c15U)) * 0xbf58476d1ce4e5b9U;
  return a ^ (a >> 29);
}

class NodeBuilder {
 public:
  NodeBuilder(const Graph& graph, const Kind& kind, const Arguments& arguments, const NodeOptions& options)
      : graph_(graph), kind_(kind), arguments_(arguments), options_(options) {
    node_.type = kind.type;
    node_.name = unique_name(graph, options.name.empty() ? kind.type : options.name);
    if (kind.inputs.starts_with('V')) node_.role = kind.row.empty() ? Role::Assign : Role::Update;
  }

  Symbol build() {
    if (arguments_.size() < std::max<std::size_t>(kind_.inputs.size(), 1)) refuse("has too few arguments");
    choose_dtype();
    add_call();
    add_results();
    if (node_.role != Role::Call) check_update();
    choose_seed();
    infer(node_, kind_);
    node_.is_on_host = kind_.rule == Kind::Rule::Shape || works_on_sizes();
    return add_node(graph_, std::move(node_));
  }

 private:
  bool has(Kind::Flag flag) const { return (kind_.flags & flag) != 0; }

  [[noreturn]] void refuse(const std::string& cause, ErrorKind kind = ErrorKind::Type) const {
    fail(kind, "the {} node '{}' {}", node_.type, node_.name, cause);
  }

  void choose_dtype() {
    for (std::size_t i = 0; i < kind_.inputs.size() && !dtype_; ++i) {
      const Symbol* symbol = first_symbol(arguments_[i]);
      if (symbol && (shares_dtype(kind_.inputs[i]) || kind_.inputs.size() == 1)) dtype_ = symbol->dtype();
    }
    has_typed_symbol_ = dtype_.has_value();
  }

  void check_dtype(char letter, DType dtype, const std::string& what) {
    if (const char* demand = unmet_demand(letter, dtype))
      refuse(fmt::format("needs {}, but {} is {}", demand, what, dtype));
    if (!shares_dtype(letter) && kind_.inputs.size() > 1) return;
    if (dtype_ && dtype != *dtype_) refuse(fmt::format("works on {}, but {} is {}; use cast()", *dtype_, what, dtype));
    dtype_ = dtype;
  }

  Reference add_input(const Symbol& symbol, Use use, Reference::Kind kind = Reference::Kind::Tensor) {
    node_.inputs.push_back(input_from(graph_, symbol, use));
    return {static_cast<std::int32_t>(node_.inputs.size() - 1), kind};
  }

  /// `may_stay` lets a number be passed as it is, so that the op can tell `x ** 2` from other powers.
  program::Argument tensor_argument(const Argument& argument, char letter, bool may_stay) {
    if (const auto* items = std::get_if<Arguments>(&argument)) {
      program::List list;
      for (const Argument& item : *items) list.push_back(tensor_argument(item, letter, false));
      return list;
    }
    if (const auto* number = std::get_if<Scalar>(&argument)) {
      const DType dtype = shares_dtype(letter) && dtype_ ? *dtype_ : default_dtype_for(*number);
      if (number->kind() > kind_of(dtype)) refuse(fmt::format("works on {}, which cannot hold {}", dtype, *number));
      check_dtype(letter, dtype, to_string(*number));
      // The op's own rules would let a narrow integer wrap round, and an integer turn bool into int64.
      const bool is_safe = !is_integral(dtype) || (dtype == DType::Int64) || dtype == default_dtype_for(*number);
      if (may_stay && is_safe && letter != 'B' && letter != 'V') return Boxed(*number);
      const Symbol fixed = constant(graph_, full({}, *number, {dtype, kCpu}), input_name());
      return tensor_argument(fixed, letter, false);
    }
    const auto* symbol = std::get_if<Symbol>(&argument);
    if (!symbol) refuse("needs a tensor where it got none");
    if (letter == 'V' && !symbol->is_variable())
      refuse(fmt::format("needs a variable, and '{}' is none", symbol->name()));
    check_dtype(letter, symbol->dtype(), fmt::format("'{}'", symbol->name()));
    if (letter == 'V' || letter == 'S') return add_input(*symbol, letter == 'V' ? Use::Target : Use::Shape);
    return add_input(*symbol, has(Kind::kNoGradient) ? Use::Fixed : Use::Value);
  }

  std::string input_name() const { return fmt::format("{}/Const_{}/", node_.name, node_.inputs.size()); }

  program::Argument other_argument(const Argument& argument, bool is_item = false) {
    if (const auto* number = std::get_if<Scalar>(&argument)) return Boxed(*number);
    if (const auto* text = std::get_if<std::string>(&argument)) return Boxed(*text);
    if (const auto* dtype = std::get_if<DType>(&argument)) return Boxed(*dtype);
    if (const auto* items = std::get_if<Arguments>(&argument)) {
      program::List list;
      for (const Argument& item : *items) list.push_back(other_argument(item, true));
      return list;
    }
    const auto* symbol = std::get_if<Symbol>(&argument);
    if (!symbol) return Boxed();
    const StaticShape& shape = symbol->shape();
    if (!shape || shape->empty())
      return add_input(*symbol, Use::Number,
                       is_integral(symbol->dtype()) ? Reference::Kind::Int : Reference::Kind::Float);
    if (is_item || shape->size() > 1 || !is_fully_known(shape)) {
      refuse(fmt::format("needs a number or a known count of them, but '{}' has the shape {}", symbol->name(),
                         describe(shape)),
             ErrorKind::Value);
    }
    if ((*shape)[0] == 0) return program::List();
    const Symbols items = apply(graph_, "Unpack", {*symbol, 0, (*shape)[0]}, {input_name()}).outputs();
    return other_argument(Arguments(items.begin(), items.end()));
  }

  void add_call() {
    program::List positional;
    program::Keywords keywords;
    for (std::size_t i = 0; i < arguments_.size(); ++i) {
      if (i < kind_.inputs.size()) {
        const bool may_stay = has(Kind::kNumbers) && has_typed_symbol_ && (i > 0 || kind_.rule != Kind::Rule::First);
        positional.push_back(tensor_argument(arguments_[i], kind_.inputs[i], may_stay));
      } else if (i + 1 == arguments_.size() && has(Kind::kCreates)) {
        keywords.emplace_back("dtype", other_argument(arguments_[i]));
      } else {
        positional.push_back(other_argument(arguments_[i]));
      }
    }
    if (node_.role == Role::Assign) return;
    try {
      node_.call = program::make_call(kind_.row, std::move(positional), std::move(keywords));
    } catch (const Error& error) {
      refuse(fmt::format("has a wrong argument: {}", error.what()));
    }
  }

  void add_results() {
    const Argument& last = arguments_.back();
    if (!kind_.inputs.empty() && node_.inputs.empty()) refuse("needs at least one tensor", ErrorKind::Value);
    if (kind_.results == "*") {
      constexpr int64_t kMostResults = 1 << 20;
      const auto* items = std::get_if<Arguments>(&last);
      const auto* number = std::get_if<Scalar>(&last);
      const int64_t count = items ? std::ssize(*items) : number ? number->integer() : 0;
      if (count < 1 || count > kMostResults)
        refuse(fmt::format("needs a fixed number of results, from 1 to {}", kMostResults), ErrorKind::Value);
      node_.results.assign(count, {*dtype_});
      return;
    }
    for (const char letter : kind_.results) {
      if (letter == 'D' && !std::holds_alternative<DType>(last)) refuse("needs a dtype as its last argument");
      const DType fixed = letter == 'B' ? DType::Bool : DType::Int32;
      node_.results.push_back({letter == 'T' ? *dtype_ : letter == 'D' ? std::get<DType>(last) : fixed});
    }
  }

  /// What is assigned or added, or the gradient, has the variable's shape.
  void check_update() const {
    const auto* value = std::get_if<Symbol>(&arguments_[node_.results.size()]);
    const Input& variable = node_.inputs[0];
    const StaticShape shape = value ? value->shape() : Shape{};
    if (are_compatible(result_of(variable).shape, shape)) return;
    refuse(fmt::format("has a value of the shape {} for '{}', whose shape is {}", describe(shape), name_of(variable),
                       describe(result_of(variable).shape)),
           ErrorKind::Value);
  }

  void choose_seed() {
    node_.is_random = has(Kind::kRandom);
    const std::optional<int64_t> graph_seed = graph_.seed();
    if (!node_.is_random || (!graph_seed && !options_.seed)) return;
    const std::uint64_t own = options_.seed ? mix(1, *options_.seed) : mix(2, state_of(graph_).nodes.size());
    node_.seed = mix(own, graph_seed.value_or(0));
  }

  bool works_on_sizes() const {
    const auto is_on_host = [](const Input& input) { return input.node->is_on_host; };
    const auto is_at_hand = [&](const Input& input) { return is_on_host(input) || input.node->role == Role::Constant; };
    return node_.role == Role::Call && !has(Kind::kCreates) && kind_of(node_.results[0].dtype) == NumberKind::Integer &&
           std::ranges::any_of(node_.inputs, is_on_host) && std::ranges::all_of(node_.inputs, is_at_hand);
  }

  const Graph& graph_;
  const Kind& kind_;
  const Arguments& arguments_;
  const NodeOptions& options_;
  Node node_;
  std::optional<DType> dtype_;
  bool has_typed_symbol_ = false;
};

}  // namespace

Symbol apply(const Graph& graph, std::string_view type, const Arguments& arguments, const NodeOptions& options) {
  return NodeBuilder(graph, find_kind(type), arguments, options).build();
}

Symbol apply(std::string_view type, const Arguments& arguments, const NodeOptions& options) {
  for (const Argument& argument : arguments) {
    if (const Symbol* symbol = first_symbol(argument)) return apply(symbol->graph(), type, arguments, options);
  }
  fail(ErrorKind::Type, "a {} node without inputs needs to be told its graph", type);
}

}  // namespace treadle::graph
