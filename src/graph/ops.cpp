#include <algorithm>

#include "core/fail.hpp"
#include "graph/node.hpp"
#include "treadle/ops/creation.hpp"

// Nodes without a call, and names for the common types of `apply`.

namespace treadle::graph {
namespace {

Argument list(const Shape& sizes) { return Arguments(sizes.begin(), sizes.end()); }
Argument list_or_none(const std::optional<Dims>& axes) { return axes ? list(*axes) : Argument(); }

/// Checks a shape before its node is added, so that a refusal leaves nothing behind.
const StaticShape& checked(const StaticShape& shape) {
  if (shape && std::ranges::any_of(*shape, [](int64_t size) { return size < kAnySize; }))
    fail(ErrorKind::Value, "the shape {} has a negative size", *shape);
  return shape;
}

}  // namespace

Symbol constant(const Graph& graph, const Tensor& value, std::string_view name) {
  const Result result{value.dtype(), value.shape(), clone(value.detach().cpu())};
  return add_node(graph, {.role = Role::Constant, .type = "Const", .results = {result}}, name);
}

Symbol text_constant(const Graph& graph, std::string text, std::string_view name) {
  return add_node(graph, {.role = Role::Text, .type = "Const", .results = {Result{}}, .text = std::move(text)}, name);
}

Symbol placeholder(const Graph& graph, DType dtype, const StaticShape& shape, std::string_view name) {
  const Scope unordered = graph.control_dependencies(std::nullopt);
  return add_node(graph, {.role = Role::Placeholder, .type = "Placeholder", .results = {{dtype, checked(shape)}}},
                  name);
}

Symbol placeholder_with_default(const Symbol& input, const StaticShape& shape, std::string_view name) {
  if (!are_compatible(input.shape(), checked(shape))) {
    fail(ErrorKind::Value, "the default '{}' has the shape {}, which does not fit {}", input.name(),
         describe(input.shape()), describe(shape));
  }
  Symbol result = apply("Identity", {input}, {std::string(name.empty() ? "PlaceholderWithDefault" : name)});
  node_of(result).type = "PlaceholderWithDefault";
  node_of(result).results[0] = {input.dtype(), shape};
  return result;
}

Symbol group(const Graph& graph, const Symbols& members, std::string_view name) {
  const Scope after = graph.control_dependencies(members);
  return add_node(graph, {.role = Role::Group, .type = "NoOp"}, name.empty() ? "group_deps" : name);
}

Symbol zeros(const Graph& graph, const Shape& shape, DType dtype) {
  return apply(graph, "Fill", {list(shape), 0, dtype}, {"zeros"});
}

Symbol ones(const Graph& graph, const Shape& shape, DType dtype) {
  return apply(graph, "Fill", {list(shape), 1, dtype}, {"ones"});
}

Symbol random_uniform(const Graph& graph, const Shape& shape, double low, double high) {
  return apply(graph, "RandomUniform", {list(shape), low, high, DType::Float32}, {"random_uniform"});
}

Symbol random_normal(const Graph& graph, const Shape& shape, double mean, double stddev) {
  return apply(graph, "RandomStandardNormal", {list(shape), mean, stddev, DType::Float32}, {"random_normal"});
}

Symbol truncated_normal(const Graph& graph, const Shape& shape, double mean, double stddev) {
  return apply(graph, "TruncatedNormal", {list(shape), mean, stddev, DType::Float32}, {"truncated_normal"});
}

Symbol square(const Symbol& x) { return apply("Square", {x}); }
Symbol equal(const Symbol& x, const Argument& y) { return apply("Equal", {x, y}); }
Symbol cast(const Symbol& x, DType dtype) { return x.dtype() == dtype ? x : apply("Cast", {x, dtype}); }
Symbol reshape(const Symbol& x, const Shape& shape) { return apply("Reshape", {x, list(shape)}); }
Symbol matmul(const Symbol& a, const Symbol& b) { return apply("MatMul", {a, b}); }

Symbol tensordot(const Symbol& a, const Symbol& b, const Dims& axes_a, const Dims& axes_b) {
  return apply("Tensordot", {a, b, list(axes_a), list(axes_b)});
}

Symbol reduce_sum(const Symbol& x, const std::optional<Dims>& axes, bool keepdims) {
  return apply("Sum", {x, list_or_none(axes), keepdims});
}

Symbol reduce_mean(const Symbol& x, const std::optional<Dims>& axes, bool keepdims) {
  return apply("Mean", {x, list_or_none(axes), keepdims});
}

Symbol argmax(const Symbol& x, int64_t axis) { return apply("ArgMax", {x, axis, DType::Int64}); }
Symbol relu(const Symbol& x) { return apply("Relu", {x}); }
Symbol softmax(const Symbol& logits, int64_t axis) { return apply("Softmax", {logits, axis}); }

Symbol conv2d(const Symbol& images, const Symbol& filter, const Dims& strides, const std::string& padding) {
  return apply("Conv2D", {images, filter, list(strides), padding});
}

Symbol max_pool(const Symbol& images, const Dims& window, const Dims& strides, const std::string& padding) {
  return apply("MaxPool", {images, list(window), list(strides), padding});
}

Symbol dropout(const Symbol& x, const Argument& rate) { return apply("Dropout", {x, rate}, {"dropout"}); }

Symbol softmax_cross_entropy_with_logits(const Symbol& labels, const Symbol& logits) {
  return apply("SoftmaxCrossEntropyWithLogits", {logits, labels});
}

}  // namespace treadle::graph
