#include "onnx/nodes.hpp"

#include <algorithm>
#include <numeric>

#include "core/fail.hpp"
#include "core/geometry.hpp"
#include "treadle/ops/view.hpp"

namespace treadle::onnx {
namespace {

const Value& first_value(const auto& inputs) {
  const auto is_value = [](const Input& input) { return std::holds_alternative<Value>(input); };
  return std::get<Value>(*std::ranges::find_if(inputs, is_value));
}

Value value_of(const Input& input, Graph& graph, DType dtype) {
  if (const auto* number = std::get_if<Scalar>(&input)) return graph.constant(*number, dtype);
  const auto* integers = std::get_if<Shape>(&input);
  return integers ? graph.constant(*integers) : std::get<Value>(input);
}

DType result_dtype(std::string_view type, DType first) {
  constexpr std::string_view kTests[] = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"};
  constexpr std::string_view kCounts[] = {"Shape", "Size", "ArgMax", "ArgMin", "NonZero"};
  if (std::ranges::count(kTests, type) > 0) return DType::Bool;
  return std::ranges::count(kCounts, type) > 0 ? DType::Int64 : first;
}

bool varies(const Value& x, int64_t dim) { return (x.varying >> dim & 1) != 0; }

Value as_vector(Graph& graph, const Input& part) { return vector({graph.constant(Shape{}), part}); }

}  // namespace

Value node(std::string_view type, std::initializer_list<Input> inputs, const Attributes& attributes) {
  const Value& first = first_value(inputs);
  Values values;
  for (const Input& input : inputs) values.push_back(value_of(input, *first.graph, first.dtype));
  while (!values.back()) values.pop_back();
  return first.graph->add_node(type, values, attributes, {result_dtype(type, first.dtype)})[0];
}

Value operator+(const Input& a, const Input& b) { return node("Add", {a, b}); }
Value operator-(const Input& a, const Input& b) { return node("Sub", {a, b}); }
Value operator*(const Input& a, const Input& b) { return node("Mul", {a, b}); }
Value operator/(const Input& a, const Input& b) { return node("Div", {a, b}); }

Value cast(const Value& x, DType dtype) {
  if (!x || x.dtype == dtype) return x;
  if (x.constant() && x.constant()->numel() == 1) return x.graph->constant(x.constant()->to(dtype));
  Value result = x;
  result.id = x.graph->add_node("Cast", {x}, {{"to", code_of(dtype)}}, {dtype})[0].id;
  result.dtype = dtype;
  return result;
}

Value where(const Value& condition, const Value& yes, const Value& no) {
  // ONNX Runtime has no Where for bools.
  if (yes.dtype == DType::Bool)
    return node("Or", {node("And", {condition, yes}), node("And", {node("Not", {condition}), no})});
  return yes.graph->add_node("Where", {condition, yes, no}, {}, {yes.dtype})[0];
}

Value fill_where(const Value& condition, const Scalar& number, const Value& x) {
  return where(condition, x.graph->constant(number, x.dtype), x);
}

Value reduce(std::string_view how, const Value& x, const Shape& dims, bool keeps_dims) {
  const std::string type = fmt::format("Reduce{}", how);
  const Attribute keeps{"keepdims", int64_t{keeps_dims}};
  if (dims.empty()) return node(type, {x}, {keeps});
  return how == "Sum" || x.graph->opset >= 18 ? node(type, {x, dims}, {keeps})
                                              : node(type, {x}, {keeps, {"axes", dims}});
}

Value size(const Value& x, int64_t dim) {
  if (x.varying == Value::kAllVary || varies(x, wrap_dim(dim, x.rank()))) return take(sizes(x), 0, dim);
  return x.graph->constant(x.shape[wrap_dim(dim, x.rank())], DType::Int64);
}

Value sizes(const Value& x, int64_t from, int64_t to) {
  for (int64_t dim = from; dim < to; ++dim) {
    if (varies(x, dim)) return slice(sizes(x), 0, from, to);
  }
  return x.graph->constant(from < to ? Shape(x.shape.begin() + from, x.shape.begin() + to) : Shape());
}

Value sizes(const Value& x) { return x.varying == 0 ? x.graph->constant(x.shape) : node("Shape", {x}); }

int64_t pinned_size(const Value& x, int64_t dim, std::string_view op) {
  const int64_t traced = x.shape[wrap_dim(dim, x.rank())];
  if (const Value now = size(x, dim); !now.constant())
    x.graph->require(node("Equal", {now, traced}), fmt::format("{} was exported for a size of {}", op, traced));
  return traced;
}

Value vector(const std::vector<Input>& parts) {
  Graph& graph = *first_value(parts).graph;
  Values pieces;
  Shape known;
  for (const Input& part : parts) {
    const Value value = cast(value_of(part, graph, DType::Int64), DType::Int64);
    if (const Tensor* constant = value.constant()) {
      for (const int64_t integer : constant->to_vector<int64_t>()) known.push_back(integer);
      continue;
    }
    if (!known.empty()) pieces.push_back(graph.constant(std::exchange(known, {})));
    pieces.push_back(reshape(value, Shape{-1}));
  }
  if (!known.empty() || pieces.empty()) pieces.push_back(graph.constant(known));
  return concatenate(pieces, 0);
}

Value iota(const Value& count) { return node("Range", {0, count, 1}); }

Value reshape(const Value& x, const Input& shape) {
  const Value wanted = value_of(shape, *x.graph, DType::Int64);
  const bool may_be_empty = !wanted.constant() || std::ranges::count(wanted.constant()->to_vector<int64_t>(), 0) > 0;
  return node("Reshape", {x, wanted}, may_be_empty ? Attributes{{"allowzero", 1}} : Attributes());
}

Value unsqueeze(const Value& x, int64_t dim) { return node("Unsqueeze", {x, Shape{dim}}); }
Value squeeze(const Value& x, int64_t dim) { return node("Squeeze", {x, Shape{dim}}); }

Value permute(const Value& x, const Shape& order) {
  if (std::ranges::is_sorted(order)) return x;
  if (const Tensor* constant = x.constant()) {
    const std::string name = x.graph->wires[x.id].name;
    return x.graph->constant(treadle::permute(*constant, order), name);
  }
  return node("Transpose", {x}, {{"perm", order}});
}

Value transpose(const Value& x, int64_t rank, int64_t dim0, int64_t dim1) {
  if (rank < 2) return x;
  Shape order(rank, 0);
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[wrap_dim(dim0, rank)], order[wrap_dim(dim1, rank)]);
  return permute(x, order);
}

Value concatenate(const Values& parts, int64_t dim) {
  if (parts.size() == 1) return parts[0];
  return parts[0].graph->add_node("Concat", parts, {{"axis", dim}}, {parts[0].dtype})[0];
}

Value slice(const Value& x, int64_t dim, const Input& start, const Input& end, int64_t step) {
  return node("Slice", {x, as_vector(*x.graph, start), as_vector(*x.graph, end), Shape{dim}, Shape{step}});
}

Value take(const Value& x, int64_t dim, const Input& index) {
  return node("Gather", {x, cast(value_of(index, *x.graph, DType::Int64), DType::Int64)}, {{"axis", dim}});
}

Value positions_in(const Value& x) {
  Value positions = x;
  positions.id = reshape(iota(node("Size", {x})), sizes(x)).id;
  positions.dtype = DType::Int64;
  return positions;
}

Value put(const Value& x, const Value& positions, const Value& elements, bool adds) {
  if (adds) need_opset(*x.graph, 16, "adding at an index");
  const auto flat = [](const Value& value) { return reshape(value, Shape{-1}); };
  const Value spread = node("Expand", {cast(elements, x.dtype), sizes(positions)});
  const Attributes attributes = adds ? Attributes{{"reduction", "add"}} : Attributes();
  return reshape(node("ScatterElements", {flat(x), flat(positions), flat(spread)}, attributes), sizes(x));
}

void need_opset(const Graph& graph, int oldest, std::string_view what) {
  if (graph.opset < oldest) fail(ErrorKind::NotImplemented, "{} needs opset {} or later", what, oldest);
}

}  // namespace treadle::onnx
