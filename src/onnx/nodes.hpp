#pragma once

#include <initializer_list>

#include "onnx/graph.hpp"

// What rules build nodes with. A negative dimension counts from the end.

namespace treadle::onnx {

/// An input of a node. A number becomes a constant with the dtype of the node's first value, and a shape one of int64.
struct Input : std::variant<Value, Scalar, Shape> {
  using variant::variant;
};

/// A node with one result, which has the dtype of the first value unless ONNX says otherwise.
Value node(std::string_view type, std::initializer_list<Input> inputs, const Attributes& attributes = {});

Value operator+(const Input& a, const Input& b);
Value operator-(const Input& a, const Input& b);
Value operator*(const Input& a, const Input& b);
/// Integers are truncated.
Value operator/(const Input& a, const Input& b);

Value cast(const Value& x, DType dtype);
Value where(const Value& condition, const Value& yes, const Value& no);
/// `x`, with `number` wherever `condition` holds.
Value fill_where(const Value& condition, const Scalar& number, const Value& x);
/// "Sum", "Mean", "Max" and so on, over `dims` or, without any, over all.
Value reduce(std::string_view how, const Value& x, const Shape& dims, bool keeps_dims);

/// Sizes, as constants wherever they cannot vary: one as a number, some as a vector, and all.
Value size(const Value& x, int64_t dim);
Value sizes(const Value& x, int64_t from, int64_t to);
Value sizes(const Value& x);
/// The size in the example. A run with another fails.
int64_t pinned_size(const Value& x, int64_t dim, std::string_view op);
/// Numbers and vectors of int64, as one vector. At least one is a value.
Value vector(const std::vector<Input>& parts);
/// 0, 1, ..., up to but without `count`.
Value iota(const Value& count);

Value reshape(const Value& x, const Input& shape);
Value unsqueeze(const Value& x, int64_t dim);
Value squeeze(const Value& x, int64_t dim);
Value permute(const Value& x, const Shape& order);
Value transpose(const Value& x, int64_t rank, int64_t dim0, int64_t dim1);
Value concatenate(const Values& parts, int64_t dim);
/// Python's `start:end:step` along `dim`. The bounds are numbers of int64.
Value slice(const Value& x, int64_t dim, const Input& start, const Input& end, int64_t step = 1);
/// A number drops the dimension.
Value take(const Value& x, int64_t dim, const Input& index);

/// With the shape of `x`: the row-major position of each element.
Value positions_in(const Value& x);
/// `x`, with `elements` at, or added to, those of its row-major `positions`.
Value put(const Value& x, const Value& positions, const Value& elements, bool adds = false);

/// Fails unless the opset is `oldest` or a later one.
void need_opset(const Graph& graph, int oldest, std::string_view what);

}  // namespace treadle::onnx
