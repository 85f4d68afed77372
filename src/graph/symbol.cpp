#include <algorithm>

#include "core/fail.hpp"
#include "graph/node.hpp"
#include "treadle/ops/creation.hpp"

namespace treadle::graph {
namespace {

Result& tensor_result(const Symbol& symbol) {
  if (symbol.is_operation() || symbol.is_text())
    fail(ErrorKind::Type, "'{}' is {}, not a tensor of numbers", symbol.name(), symbol.is_text() ? "text" : "a node");
  return result_of(endpoint_of(symbol));
}

}  // namespace

std::string describe(const StaticShape& shape) {
  if (!shape) return "<unknown>";
  std::string sizes;
  for (const int64_t size : *shape) sizes += (sizes.empty() ? "" : ", ") + (size < 0 ? "?" : std::to_string(size));
  return fmt::format("({}{})", sizes, shape->size() == 1 ? "," : "");
}

bool is_fully_known(const StaticShape& shape) { return shape && std::ranges::count(*shape, kAnySize) == 0; }

bool are_compatible(const StaticShape& a, const StaticShape& b) {
  const auto fit = [](int64_t x, int64_t y) { return x == y || x == kAnySize || y == kAnySize; };
  return !a || !b || std::ranges::equal(*a, *b, fit);
}

std::string name_of(Endpoint endpoint) {
  return endpoint.index < 0 ? endpoint.node->name : fmt::format("{}:{}", endpoint.node->name, endpoint.index);
}

Node& Symbol::node() const {
  if (!node_) fail(ErrorKind::Type, "expected a tensor or a node of a graph, but got None");
  return *node_;
}

bool Symbol::is_variable() const { return node().role == Role::Variable && !is_operation(); }
bool Symbol::is_text() const { return (node().role == Role::Text || node().role == Role::Summary) && !is_operation(); }

Graph Symbol::graph() const {
  node();  // refuses an undefined symbol
  return Graph(graph_);
}

std::string Symbol::name() const { return name_of(endpoint_of(*this)); }
std::string_view Symbol::type() const { return node().type; }
const std::string& Symbol::device() const { return node().device; }
DType Symbol::dtype() const { return tensor_result(*this).dtype; }
const StaticShape& Symbol::shape() const { return tensor_result(*this).shape; }

void Symbol::set_shape(const StaticShape& shape) const {
  StaticShape& known = tensor_result(*this).shape;
  if (shape && std::ranges::any_of(*shape, [](int64_t size) { return size < kAnySize; }))
    fail(ErrorKind::Value, "the shape {} of '{}' has a negative size", *shape, name());
  if (!are_compatible(known, shape))
    fail(ErrorKind::Value, "'{}' has the shape {}, and cannot have {}", name(), describe(known), describe(shape));
  if (!known) known = shape;
  for (std::size_t d = 0; shape && d < shape->size(); ++d) (*known)[d] = std::max((*known)[d], (*shape)[d]);
}

Tensor Symbol::constant_value() const {
  const Result& result = tensor_result(*this);
  return result.value.defined() && !result.is_partly_unknown ? clone(result.value) : Tensor();
}

Symbols Symbol::inputs() const {
  Symbols symbols;
  for (const Input& input : node().inputs) symbols.push_back({graph_, input.node, input.index});
  return symbols;
}

Symbols Symbol::control_inputs() const {
  Symbols symbols;
  for (Node* predecessor : node().control_inputs) symbols.push_back({graph_, predecessor, -1});
  return symbols;
}

Symbols Symbol::outputs() const {
  Symbols symbols(node().results.size());
  for (int index = 0; index < std::ssize(symbols); ++index) symbols[index] = {graph_, node_, index};
  return symbols;
}

}  // namespace treadle::graph
