#include "backends/xla/stablehlo/builder.hpp"

#include <bit>
#include <limits>

#include "core/base.hpp"
#include "core/fail.hpp"

namespace treadle::xla::hlo {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

std::string spell(const Type& type) {
  constexpr std::string_view kElements[kNativeDTypeCount] = {
      "i1", "ui8", "i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64", "complex<f32>", "complex<f64>"};
  std::string text = "tensor<";
  for (const int64_t size : type.shape) text += fmt::format("{}x", size);
  return fmt::format("{}{}>", text, kElements[static_cast<int>(type.dtype)]);
}

void append_item(std::string& items, std::string_view item) { items.append(items.empty() ? "" : ", ").append(item); }

std::string names_of(const Arrays& arrays) {
  std::string text;
  for (const Array& array : arrays) append_item(text, array.name);
  return text;
}

std::string types_of(const Arrays& arrays) {
  std::string text;
  for (const Array& array : arrays) append_item(text, spell(array.type()));
  return text;
}

Array literal(Builder& builder, std::string_view number, const Type& type) {
  return builder.op("constant", {}, {type}, fmt::format("value = dense<{}> : {}", number, spell(type)))[0];
}

std::string spell(double value, DType dtype) {
  if (dtype == DType::Bool) return value != 0 ? "true" : "false";
  if (is_integral(dtype)) return fmt::format("{}", static_cast<int64_t>(value));
  if (dtype == DType::Float32) return fmt::format("0x{:08X}", std::bit_cast<std::uint32_t>(static_cast<float>(value)));
  if (dtype == DType::Float64) return fmt::format("0x{:016X}", std::bit_cast<std::uint64_t>(value));
  return is_complex(dtype) ? fmt::format("({:.17e}, 0.0)", value) : fmt::format("{:.17e}", value);
}

/// `x`, and then a start for each of its dimensions, which is 0 but for `dim`.
Arrays with_starts(Arrays operands, int64_t dim, const Array& start) {
  const int64_t rank = operands[0].rank();
  for (int64_t d = 0; d < rank; ++d) operands.push_back(d == dim ? start : like(start, 0));
  return operands;
}

}  // namespace

Array Builder::parameter(const Type& type) { return {this, fmt::format("%{}", names_++), type.dtype, type.shape}; }

std::string Builder::text_of(const Region& region) {
  Arrays parameters;
  std::string declarations;
  for (const Type& type : region.parameters) {
    parameters.push_back(parameter(type));
    append_item(declarations, fmt::format("{}: {}", parameters.back().name, spell(type)));
  }
  std::string outer = std::exchange(text_, {});
  op("return", region.body(parameters), {});
  return fmt::format("{{\n^entry({}):\n{}}}", declarations, std::exchange(text_, std::move(outer)));
}

Arrays Builder::op(std::string_view name, const Arrays& operands, const std::vector<Type>& results,
                   std::string_view attributes, const std::vector<Region>& regions) {
  std::string inner;
  for (const Region& region : regions) append_item(inner, text_of(region));
  Arrays arrays;
  for (const Type& type : results) arrays.push_back(parameter(type));
  text_ += arrays.empty() ? "  " : fmt::format("  {} = ", names_of(arrays));
  text_ += fmt::format("\"stablehlo.{}\"({})", name, names_of(operands));
  if (!inner.empty()) text_ += fmt::format(" ({})", inner);
  if (!attributes.empty()) text_ += fmt::format(" {{{}}}", attributes);
  text_ += fmt::format(" : ({}) -> ({})\n", types_of(operands), types_of(arrays));
  return arrays;
}

std::string Builder::finish(const Arrays& parameters, const std::vector<int>& donated_to, const Arrays& results) const {
  std::string declarations;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    append_item(declarations, fmt::format("{}: {}", parameters[i].name, spell(parameters[i].type())));
    if (i < donated_to.size() && donated_to[i] >= 0)
      declarations += fmt::format(" {{tf.aliasing_output = {} : i32}}", donated_to[i]);
  }
  return fmt::format("module @treadle {{\nfunc.func @main({0}) -> ({1}) {{\n{2}  return {3} : {1}\n}}\n}} // treadle\n",
                     declarations, types_of(results), text_, names_of(results));
}

Array op(std::string_view name, const Arrays& operands, const Type& result, std::string_view attributes,
         const std::vector<Region>& regions) {
  return operands[0].builder->op(name, operands, {result}, attributes, regions)[0];
}

Array map(std::string_view name, const Arrays& operands) { return op(name, operands, operands.back().type()); }

std::string list(const Shape& numbers) {
  std::string items;
  for (const int64_t number : numbers) append_item(items, fmt::format("{}", number));
  return fmt::format("array<i64{}{}>", items.empty() ? "" : ": ", items);
}

Shape first_dims(int64_t count) {
  Shape dims;
  for (int64_t dim = 0; dim < count; ++dim) dims.push_back(dim);
  return dims;
}

Array constant(Builder& builder, double value, DType dtype, const Shape& shape) {
  return broadcast(literal(builder, spell(value, dtype), {dtype, {}}), shape);
}

Array lowest(Builder& builder, DType dtype) {
  if (is_floating(dtype)) return constant(builder, -kInfinity, dtype);
  return literal(builder, fmt::format("{}", dtype == DType::Int32 ? INT32_MIN : INT64_MIN), {dtype, {}});
}

Array highest(Builder& builder, DType dtype) {
  if (is_floating(dtype)) return constant(builder, kInfinity, dtype);
  return literal(builder, fmt::format("{}", dtype == DType::Int32 ? INT32_MAX : INT64_MAX), {dtype, {}});
}

Array iota(Builder& builder, DType dtype, const Shape& shape, int64_t dim) {
  return builder.op("iota", {}, {{dtype, shape}}, fmt::format("iota_dimension = {} : i64", dim))[0];
}

DType index_dtype(int64_t count) { return count <= INT32_MAX ? DType::Int32 : DType::Int64; }

Array convert(const Array& x, DType dtype) { return x.dtype == dtype ? x : op("convert", {x}, {dtype, x.shape}); }

Array bitcast(const Array& x, DType dtype) { return op("bitcast_convert", {x}, {dtype, x.shape}); }

Array reshape(const Array& x, const Shape& shape) {
  return x.shape == shape ? x : op("reshape", {x}, {x.dtype, shape});
}

Array broadcast(const Array& x, const Shape& shape, const Shape& dims) {
  if (x.shape == shape) return x;
  return op("broadcast_in_dim", {x}, {x.dtype, shape}, "broadcast_dimensions = " + list(dims));
}

Array transpose(const Array& x, const Shape& order) {
  if (order == first_dims(x.rank())) return x;
  Shape shape;
  for (const int64_t dim : order) shape.push_back(x.shape[dim]);
  return op("transpose", {x}, {x.dtype, shape}, "permutation = " + list(order));
}

Array reverse(const Array& x, const Shape& dims) {
  return dims.empty() ? x : op("reverse", {x}, x.type(), "dimensions = " + list(dims));
}

Array pad(const Array& x, const Array& filler, const Shape& before, const Shape& after, const Shape& gaps) {
  Shape shape = x.shape;
  for (int64_t d = 0; d < x.rank(); ++d) shape[d] += before[d] + after[d] + (x.shape[d] - 1) * gaps[d];
  return op("pad", {x, filler}, {x.dtype, shape},
            fmt::format("edge_padding_low = {}, edge_padding_high = {}, interior_padding = {}", list(before),
                        list(after), list(gaps)));
}

Array slice(const Array& x, const Shape& starts, const Shape& shape, const Shape& steps) {
  if (shape == x.shape) return x;
  Shape ends = starts;
  for (int64_t d = 0; d < x.rank(); ++d) ends[d] += (shape[d] - 1) * steps[d] + 1;
  return op("slice", {x}, {x.dtype, shape},
            fmt::format("start_indices = {}, limit_indices = {}, strides = {}", list(starts), list(ends), list(steps)));
}

Array narrow(const Array& x, int64_t dim, int64_t start, int64_t length) {
  Shape starts(x.rank(), 0);
  Shape shape = x.shape;
  starts[dim] = start;
  shape[dim] = length;
  return slice(x, starts, shape, Shape(x.rank(), 1));
}

Array narrow(const Array& x, int64_t dim, const Array& start, int64_t length) {
  Shape shape = x.shape;
  shape[dim] = length;
  return op("dynamic_slice", with_starts({x}, dim, start), {x.dtype, shape}, "slice_sizes = " + list(shape));
}

Array replace(const Array& x, int64_t dim, const Array& start, const Array& part) {
  return op("dynamic_update_slice", with_starts({x, part}, dim, start), x.type());
}

Array compare(const Array& a, std::string_view direction, const Array& b) {
  return op("compare", {a, b}, {DType::Bool, a.shape},
            fmt::format("comparison_direction = #stablehlo<comparison_direction {}>", direction));
}

Region combiner(std::string_view name, DType dtype) {
  return {{{dtype, {}}, {dtype, {}}}, [name](const Arrays& pair) { return Arrays{map(name, pair)}; }};
}

Array reduce(const Array& x, std::string_view combine, const Array& initial, int64_t first, int64_t last) {
  Shape dims;
  Shape shape;
  for (int64_t d = first; d < last; ++d) dims.push_back(d);
  for (int64_t d = 0; d < x.rank(); ++d) {
    if (d < first || d >= last) shape.push_back(x.shape[d]);
  }
  return op("reduce", {x, initial}, {x.dtype, shape}, "dimensions = " + list(dims), {combiner(combine, x.dtype)});
}

Arrays repeat(const Array& count, const Arrays& state,
              const std::function<Arrays(const Array& turn, const Arrays& state)>& body) {
  Arrays initial = state;
  initial.push_back(like(count, 0));
  std::vector<Type> types;
  for (const Array& array : initial) types.push_back(array.type());
  const auto goes_on = [&](const Arrays& now) { return Arrays{compare(now.back(), "LT", count)}; };
  const auto step = [&](const Arrays& now) {
    Arrays next = body(now.back(), {now.begin(), now.end() - 1});
    next.push_back(now.back() + like(count, 1));
    return next;
  };
  Arrays last = count.builder->op("while", initial, types, {}, {{types, goes_on}, {types, step}});
  last.pop_back();
  return last;
}

}  // namespace treadle::xla::hlo
