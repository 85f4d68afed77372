// Ops that make, copy, reshape, split and join tensors.

#include <algorithm>
#include <numeric>

#include "core/geometry.hpp"
#include "onnx/rule.hpp"

namespace treadle::onnx {
namespace {

constexpr int64_t kEnd = INT64_MAX;

Value spread(const Value& elements, const Input& shape) { return node("Expand", {elements, shape}); }

Value wanted_sizes(const Call& c, const Argument& size) { return size ? size.vector() : c.graph.constant(Shape{}); }

/// The sizes that a creating op is given, or those of its input.
Value new_sizes(const Call& c) {
  const Value& like = c["input"].value();
  return c.op.name.starts_with("new_") || !like ? wanted_sizes(c, c["size"]) : sizes(like);
}

Value filled(const Call& c, const Scalar& number) { return spread(c.graph.constant(number, c.dtype), new_sizes(c)); }

Value drawn(const Call& c, const char* type) { return node(type, {filled(c, 0)}); }

Results arange(const Call& c) {
  const auto is_whole = [&](const char* name) { return !c[name] || is_integral(c[name].value().dtype); };
  const DType dtype = is_whole("start") && is_whole("end") && is_whole("step") ? DType::Int64 : DType::Float64;
  return node("Range", {c["start"] ? Input(c["start"].as(dtype)) : 0, c["end"].as(dtype),
                        c["step"] ? Input(c["step"].as(dtype)) : 1});
}

Results linspace(const Call& c) {
  const Value start = c["start"].as(DType::Float64);
  const Value gaps = node("Max", {c["steps"].as(DType::Float64) - 1, 1});
  return start + cast(iota(c["steps"].value()), DType::Float64) * ((c["end"].as(DType::Float64) - start) / gaps);
}

Results eye(const Call& c) {
  return compare(unsqueeze(iota(c["n"].value()), 1), "==", iota(c[c["m"] ? "m" : "n"].value()));
}

Results view(const Call& c) {
  if (std::holds_alternative<DType>(c[1].example)) c.refuse("as another dtype");
  return reshape(c.input(), wanted_sizes(c, c[1]));
}

Value flattened(const Value& x, int64_t first, int64_t last) {
  if (x.rank() == 0) return unsqueeze(x, 0);
  first = wrap_dim(first, x.rank());
  last = wrap_dim(last, x.rank());
  if (first == 1 && last == x.rank() - 1) return node("Flatten", {x});
  return reshape(x, vector({sizes(x, 0, first), -1, sizes(x, last + 1, x.rank())}));
}

Results unflatten(const Call& c) {
  const Value& x = c.input();
  const int64_t dim = wrap_dim(c["dim"].integer(), x.rank());
  return reshape(x, vector({sizes(x, 0, dim), c["sizes"].vector(), sizes(x, dim + 1, x.rank())}));
}

Shape all_dims(int64_t rank) {
  Shape dims(rank, 0);
  std::iota(dims.begin(), dims.end(), 0);
  return dims;
}

/// A graph has one rank for all sizes, so the dimensions that go are those that went in the example.
Results squeezed(const Call& c) {
  const Value& x = c.input();
  Shape dropped;
  for (const int64_t dim : c.arguments.size() > 1 ? c["dim"].integers() : all_dims(x.rank())) {
    if (x.rank() == 0) break;
    const Value now = size(x, dim);
    if (x.shape[wrap_dim(dim, x.rank())] == 1) {
      dropped.push_back(dim);
    } else if (!now.constant()) {
      c.graph.require(compare(now, "!=", c.graph.constant(1, DType::Int64)),
                      "squeeze was exported to keep a dimension");
    }
  }
  return dropped.empty() ? x : node("Squeeze", {x, dropped});
}

/// In the order given.
Shape wrapped(const Argument& given, int64_t rank) {
  Shape dims = given.integers();
  for (int64_t& dim : dims) dim = wrap_dim(dim, rank);
  return dims;
}

Results movedim(const Call& c) {
  const int64_t rank = c.input().rank();
  const Shape from = wrapped(c["source"], rank);
  const Shape to = wrapped(c["destination"], rank);
  Shape order(rank, -1);
  for (std::size_t i = 0; i < from.size() && rank > 0; ++i) order[to[i]] = from[i];
  for (const int64_t dim : all_dims(rank)) {
    if (std::ranges::count(from, dim) == 0) *std::ranges::find(order, -1) = dim;
  }
  return permute(c.input(), order);
}

Results broadcast_tensors(const Call& c) {
  Values results = c[0].values;
  for (Value& result : results) {
    for (const Value& other : c[0].values) result = spread(result, sizes(other));
  }
  return results;
}

Results meshgrid(const Call& c) {
  Values axes = c[0].values;
  const bool is_swapped = c["indexing"].text() == "xy" && axes.size() > 1;
  if (is_swapped) std::swap(axes[0], axes[1]);
  std::vector<Input> lengths;
  for (const Value& axis : axes) lengths.emplace_back(node("Size", {axis}));
  for (std::size_t i = 0; i < axes.size(); ++i) {
    Shape along(axes.size(), 1);
    along[i] = -1;
    axes[i] = spread(reshape(axes[i], along), vector(lengths));
  }
  if (is_swapped) std::swap(axes[0], axes[1]);
  return axes;
}

Results repeat(const Call& c) {
  const auto count = std::ssize(c[1].values);
  const int64_t rank = c.input().rank();
  const Value x = count > rank ? spread(c.input(), Shape(count, 1)) : c.input();
  return count == 0 ? x : node("Tile", {x, vector({Shape(std::max<int64_t>(rank - count, 0), 1), c[1].vector()})});
}

Results repeat_interleave(const Call& c) {
  if (!c["input"] || c["repeats"].value().rank() > 0) c.refuse("with a count for each element");
  const Value x = c["dim"] ? c.input() : reshape(c.input(), Shape{-1});
  const int64_t dim = c["dim"] ? c["dim"].integer() : 0;
  const Value count = c["repeats"].as(DType::Int64);
  return take(x, dim, iota(size(x, dim) * count) / count);
}

Results narrow(const Call& c) {
  const Value from = slice(c.input(), c["dim"].integer(), c["start"].value(), kEnd);
  return slice(from, c["dim"].integer(), 0, c["length"].value());
}

Values split(const Call& c, const Value& lengths) {
  const std::vector<DType> dtypes(c.result_count, c.input().dtype);
  return c.graph.add_node("Split", {c.input(), lengths}, {{"axis", c["dim"].integer()}}, dtypes);
}

/// As many parts as the example had, of which the last may be shorter.
Values split_evenly(const Call& c, const Value& length) {
  const Value total = size(c.input(), c["dim"].integer());
  const auto whole_parts = static_cast<int64_t>(c.result_count) - 1;
  std::vector<Input> lengths(whole_parts, length);
  if (total.constant() && length.constant()) {
    const auto rest = total.constant()->item<int64_t>() - whole_parts * length.constant()->item<int64_t>();
    lengths.emplace_back(c.graph.constant(rest, DType::Int64));
  } else {
    const Value rest = total - length * whole_parts;
    c.graph.require(node("And", {node("Greater", {rest, 0}), node("LessOrEqual", {rest, length})}),
                    c.op.name + " was exported for " + std::to_string(c.result_count) + " parts");
    lengths.emplace_back(rest);
  }
  return split(c, vector(lengths));
}

Results chunk(const Call& c) {
  const int64_t count = c["chunks"].integer();
  const Value total = size(c.input(), c["dim"].integer());
  if (!total.constant()) return split_evenly(c, (total + (count - 1)) / count);
  return split_evenly(c, c.graph.constant((total.constant()->item<int64_t>() + count - 1) / count, DType::Int64));
}

Results unbind(const Call& c) {
  Values parts;
  const int64_t dim = c["dim"].integer();
  for (int64_t i = 0, count = pinned_size(c.input(), dim, "unbind"); i < count; ++i)
    parts.push_back(take(c.input(), dim, i));
  return parts;
}

Results joined(const Call& c) {
  const int64_t dim = c["dim"].integer();
  const Values& all = c[0].values;
  const int64_t rank = std::ranges::max(all, {}, &Value::rank).rank();
  Values parts;
  for (const Value& part : all) {
    // `cat` passes over an empty vector.
    if (part.rank() == rank)
      parts.push_back(c.op.name == "stack" ? unsqueeze(cast(part, c.dtype), dim) : cast(part, c.dtype));
  }
  return concatenate(parts, dim);
}

Results flip(const Call& c) {
  Value x = c.input();
  for (const int64_t dim : c["dims"].integers()) x = c.input().rank() == 0 ? x : slice(x, dim, -1, -kEnd, -1);
  return x;
}

Results roll(const Call& c) {
  const Shape dims = c["dims"] ? c["dims"].integers() : Shape{0};
  Value x = c["dims"] ? c.input() : reshape(c.input(), Shape{-1});
  for (std::size_t i = 0; i < dims.size(); ++i) {
    const Value length = size(c["dims"] ? c.input() : x, dims[i]);
    const Value cut = length - node("Mod", {c["shifts"].values[i], length});
    x = concatenate({slice(x, dims[i], cut, kEnd), slice(x, dims[i], 0, cut)}, dims[i]);
  }
  return c["dims"] ? x : reshape(x, sizes(c.input()));
}

Results pad(const Call& c) {
  const int64_t rank = c.input().rank();
  std::vector<Input> amounts(2 * rank, c.graph.constant(0, DType::Int64));
  const Values& given = c["pad"].values;
  for (std::size_t i = 0; i < given.size(); ++i) amounts[i % 2 * rank + rank - 1 - i / 2] = given[i];
  const std::string mode = c["mode"].text();
  const auto crops = [](const Value& amount) { return amount.constant() && amount.constant()->item<int64_t>() < 0; };
  if (mode != "constant" && std::ranges::any_of(given, crops))
    c.refuse("with negative amounts, but for mode='constant'");
  if (mode == "circular") need_opset(c.graph, 19, "circular padding");
  return node("Pad", {c.input(), vector(amounts), c["value"].as(c.dtype)},
              {{"mode", mode == "replicate" ? "edge" : (mode == "circular" ? "wrap" : mode)}});
}

Results unfold(const Call& c) {
  const Value& x = c.input();
  const int64_t dim = wrap_dim(c["dimension"].integer(), x.rank());
  const Value starts = node("Range", {0, size(x, dim) - c["size"].value() + 1, c["step"].value()});
  Shape order = all_dims(x.rank() + 1);
  std::rotate(order.begin() + dim + 1, order.begin() + dim + 2, order.end());
  return permute(take(x, dim, unsqueeze(starts, 1) + iota(c["size"].value())), order);
}

Value triangle(const Call& c, int64_t is_upper) {
  // ONNX Runtime has Trilu for few dtypes.
  const Value x = cast(c.input(), is_integral(c.dtype) ? DType::Int64 : c.dtype);
  return node("Trilu", {x, c["diagonal"].value()}, {{"upper", is_upper}});
}

Results pixel_shuffle(const Call& c) {
  if (c.input().rank() != 4) c.refuse("but for 4 dimensions");
  return node("DepthToSpace", {c.input()}, {{"blocksize", c[1].integer()}, {"mode", "CRD"}});
}

Results size_of(const Call& c) {
  if (c["dim"]) return size(c.input(), c["dim"].integer());
  Values all;
  for (const int64_t dim : all_dims(c.input().rank())) all.push_back(size(c.input(), dim));
  return all;
}

Results dropout(const Call& c) {
  if (const bool drops = c["p"].real() != 0; c["training"].flag() && drops) c.refuse("in training; call eval() first");
  return c.input();
}

const Rules kRules{
    TREADLE_RULE("zeros zeros_like new_zeros empty empty_like new_empty zero", filled(c, 0)),
    TREADLE_RULE("ones ones_like new_ones", filled(c, 1)),
    TREADLE_RULE("full full_like new_full", spread(c["fill_value"].as(c.dtype), new_sizes(c))),
    TREADLE_RULE("scalar_tensor", c[0].value()),
    TREADLE_RULE("rand rand_like", drawn(c, "RandomUniformLike")),
    TREADLE_RULE("randn randn_like", drawn(c, "RandomNormalLike")),
    {"arange", arange},
    {"linspace", linspace},
    {"eye", eye},

    TREADLE_RULE(
        "clone contiguous detach data leaf requires_grad dropped_hook cpu cuda resolve_conj resolve_neg positive "
        "bool byte char short int long half bfloat16 float double",
        c.input()),
    TREADLE_RULE("to type_as", c.ignore({"other"}), c.input()),
    TREADLE_RULE("copy fill", spread(c[1].as(c.dtype), sizes(c.input()))),
    TREADLE_RULE("update", c.ignore({"input"}), c["result"].value()),
    TREADLE_RULE("custom_derivative", c.ignore({"name", "inputs", "saved"}), c["outputs"].values),
    {"dropout dropout1d dropout2d dropout3d alpha_dropout feature_alpha_dropout", dropout},

    {"size", size_of},
    TREADLE_RULE("dim", c.graph.constant(c.input().rank(), DType::Int64)),
    TREADLE_RULE("numel", c.input().varying ? node("Size", {c.input()})
                                            : c.graph.constant(numel(c.input().shape), DType::Int64)),

    {"view reshape", view},
    TREADLE_RULE("view_as reshape_as", reshape(c.input(), sizes(c[1].value()))),
    TREADLE_RULE("flatten", flattened(c.input(), c["start_dim"].integer(), c["end_dim"].integer())),
    TREADLE_RULE("ravel", reshape(c.input(), Shape{-1})),
    {"unflatten", unflatten},
    {"squeeze", squeezed},
    TREADLE_RULE("unsqueeze", unsqueeze(c.input(), c["dim"].integer())),
    TREADLE_RULE("permute", permute(c.input(), wrapped(c["dims"], c.input().rank()))),
    TREADLE_RULE("transpose swapdims swapaxes", transpose(c.input(), c.input().rank(), c[1].integer(), c[2].integer())),
    TREADLE_RULE("t", transpose(c.input(), c.input().rank(), 0, 1)),
    {"movedim moveaxis", movedim},
    // A size of -1 keeps the input's, as 1 does in ONNX.
    TREADLE_RULE("expand broadcast_to", spread(c.input(), node("Abs", {wanted_sizes(c, c[1])}))),
    TREADLE_RULE("expand_as", spread(c.input(), sizes(c[1].value()))),
    {"broadcast_tensors", broadcast_tensors},
    {"meshgrid", meshgrid},
    {"repeat tile", repeat},
    {"repeat_interleave", repeat_interleave},

    TREADLE_RULE("select", take(c.input(), c["dim"].integer(), c["index"].value())),
    TREADLE_RULE("slice", slice(c.input(), c["dim"].integer(), c["start"] ? Input(c["start"].value()) : 0,
                                c["end"] ? Input(c["end"].value()) : kEnd, c["step"].integer())),
    {"narrow", narrow},
    TREADLE_RULE("split split_with_sizes",
                 std::holds_alternative<Dims>(c[1].example) ? split(c, c[1].vector()) : split_evenly(c, c[1].value())),
    {"chunk", chunk},
    {"unbind", unbind},
    {"unfold", unfold},
    {"cat concat concatenate stack", joined},
    {"flip", flip},
    {"roll", roll},
    {"pad", pad},
    TREADLE_RULE("tril", triangle(c, 0)),
    TREADLE_RULE("triu", triangle(c, 1)),
    {"pixel_shuffle", pixel_shuffle},
};

}  // namespace
}  // namespace treadle::onnx
