// Convolutions, pools, normalisation and resampling.

#include <algorithm>
#include <cmath>

#include "core/geometry.hpp"
#include "onnx/rule.hpp"

namespace treadle::onnx {
namespace {

/// The 2 of "conv2d".
int64_t spatial_rank(const Call& c) { return c.op.name[c.op.name.size() - 2] - '0'; }

/// ONNX takes only batches.
Value in_batch(const Call& c, const auto& apply) {
  const bool has_batch = c.input().rank() == spatial_rank(c) + 2;
  return has_batch ? apply(c.input()) : squeeze(apply(unsqueeze(c.input(), 0)), 0);
}

Shape on_both_sides(const Shape& padding) {
  Shape both = padding;
  for (const int64_t amount : padding) both.push_back(amount);
  return both;
}

Results convolution(const Call& c) {
  const int64_t rank = spatial_rank(c);
  const Value& weight = c["weight"].value();
  const Shape dilation = c["dilation"].integers(rank);
  const std::string named = c["padding"].text();
  Shape pads = named.empty() ? on_both_sides(c["padding"].integers(rank)) : Shape(2 * rank, 0);
  for (int64_t i = 0; i < rank && named == "same"; ++i) {
    const int64_t total = dilation[i] * (pinned_size(weight, i + 2, c.op.name) - 1);
    pads[i] = total / 2;
    pads[i + rank] = total - total / 2;
  }
  Attributes attributes{{"strides", c["stride"].integers(rank)}, {"pads", pads}, {"dilations", dilation}};
  attributes.push_back({"group", c["groups"].integer()});
  if (weight.varying == 0) attributes.push_back({"kernel_shape", Shape(weight.shape.begin() + 2, weight.shape.end())});
  const bool is_transposed = c.op.name.starts_with("conv_transpose");
  if (is_transposed) {
    const Shape extra = c["output_padding"].integers(rank);
    if (!std::ranges::equal(extra, c["stride"].integers(rank), std::less()))
      c.refuse("unless `output_padding` is below `stride`");
    attributes.push_back({"output_padding", extra});
  }
  return in_batch(c, [&](const Value& x) {
    return node(is_transposed ? "ConvTranspose" : "Conv", {x, weight, c["bias"].value()}, attributes);
  });
}

Results pool(const Call& c) {
  const int64_t rank = spatial_rank(c);
  const Shape kernel = c["kernel_size"].integers(rank);
  const Shape padding = c["padding"].integers(rank);
  const Shape stride = c["stride"] ? c["stride"].integers(rank) : kernel;
  const bool is_max = c.op.name.starts_with("max");
  const Shape dilation = is_max ? c["dilation"].integers(rank) : Shape(rank, 1);
  const bool counts_padding = c["count_include_pad"].flag() && padding != Shape(rank, 0);
  bool rounds_up = c["ceil_mode"].flag();

  // A last window that would start past the input is dropped, which ONNX does only from opset 22 on. Rounding down
  // gives the same windows if the padding after the input is too short for that one.
  Shape pads = on_both_sides(padding);
  const auto span = [&](int64_t i) { return dilation[i] * (kernel[i] - 1) + 1; };
  bool may_drop = false;
  for (int64_t i = 0; i < rank; ++i) may_drop |= padding[i] + stride[i] > span(i);
  if (rounds_up && may_drop) {
    rounds_up = false;
    for (int64_t i = 0; i < rank; ++i) {
      pads[rank + i] = std::min(padding[i] + stride[i], span(i)) - 1;
      if (counts_padding || pads[rank + i] >= kernel[i]) c.refuse("with `ceil_mode` at this stride and padding");
    }
  }
  if (counts_padding && rounds_up) need_opset(c.graph, 19, "a padded mean with `ceil_mode`");
  Attributes attributes{
      {"kernel_shape", kernel}, {"pads", pads}, {"strides", stride}, {"ceil_mode", int64_t{rounds_up}}};
  attributes.push_back(is_max ? Attribute{"dilations", dilation}
                              : Attribute{"count_include_pad", int64_t{counts_padding}});
  return in_batch(c, [&](const Value& x) { return node(is_max ? "MaxPool" : "AveragePool", {x}, attributes); });
}

Results adaptive_pool(const Call& c) {
  const int64_t rank = spatial_rank(c);
  const Shape wanted = c["output_size"].integers(rank);
  const std::string type = c.op.name.starts_with("adaptive_max") ? "MaxPool" : "AveragePool";
  if (wanted == Shape(rank, 1)) return in_batch(c, [&](const Value& x) { return node("Global" + type, {x}); });
  Shape kernel;
  for (int64_t i = 0; i < rank; ++i) {
    const int64_t size = pinned_size(c.input(), i - rank, c.op.name);
    if (wanted[i] == 0 || size % wanted[i] != 0) c.refuse("for an output size that does not divide the input's");
    kernel.push_back(size / wanted[i]);
  }
  return in_batch(c, [&](const Value& x) { return node(type, {x}, {{"kernel_shape", kernel}, {"strides", kernel}}); });
}

/// A vector with a number for each channel, so that it broadcasts over an input of `rank`.
Value per_channel(const Value& numbers, int64_t rank) {
  Shape shape(std::max<int64_t>(rank - 1, 0), 1);
  if (rank > 1) shape[0] = -1;
  return numbers ? reshape(numbers, shape) : numbers;
}

Value affine(Value x, const Value& weight, const Value& bias) {
  if (weight) x = x * cast(weight, x.dtype);
  return bias ? x + cast(bias, x.dtype) : x;
}

/// Statistics are taken in 32 bits at least.
Value widened(const Value& x) { return is_half(x.dtype) ? cast(x, DType::Float32) : x; }

Value over_root_mean_square(const Value& x, const Shape& dims, double eps) {
  return x / node("Sqrt", {reduce("Mean", node("Pow", {x, 2}), dims, true) + eps});
}

Value standardized(const Value& x, const Shape& dims, double eps) {
  return over_root_mean_square(x - reduce("Mean", x, dims, true), dims, eps);
}

Shape dims_between(int64_t first, int64_t end) {
  Shape dims;
  for (int64_t dim = first; dim < end; ++dim) dims.push_back(dim);
  return dims;
}

Value with_channel_weights(const Call& c, const Value& x) {
  const int64_t rank = c.input().rank();
  return affine(x, per_channel(c["weight"].value(), rank), per_channel(c["bias"].value(), rank));
}

Results batch_or_instance_norm(const Call& c) {
  const Value& x = c.input();
  const Value mean = c["running_mean"].as(c.dtype);
  const Value variance = c["running_var"].as(c.dtype);
  if (c["training"].flag() || c["use_input_stats"].flag()) {
    if (mean) c.refuse("while it updates its statistics; call eval() first");
    Shape dims = dims_between(2, x.rank());
    if (c["training"]) dims.push_back(0);
    return with_channel_weights(c, standardized(widened(x), dims, c["eps"].real()));
  }
  const auto or_else = [&](const Argument& given, int number) {
    return given ? given.as(c.dtype) : node("Expand", {c.graph.constant(number, c.dtype), sizes(mean)});
  };
  return node("BatchNormalization", {x, or_else(c["weight"], 1), or_else(c["bias"], 0), mean, variance},
              {{"epsilon", c["eps"].real()}});
}

Results group_norm(const Call& c) {
  const Value groups = reshape(widened(c.input()), vector({size(c.input(), 0), c["num_groups"].value(), -1}));
  return with_channel_weights(c, reshape(standardized(groups, {2}, c["eps"].real()), sizes(c.input())));
}

Results layer_norm(const Call& c) {
  const int64_t first = -std::ssize(c["normalized_shape"].values);
  if (c.graph.opset >= 17 && c["weight"]) {
    return node("LayerNormalization", {c.input(), c["weight"].as(c.dtype), c["bias"].as(c.dtype)},
                {{"axis", first}, {"epsilon", c["eps"].real()}});
  }
  const Value x = standardized(widened(c.input()), dims_between(first, 0), c["eps"].real());
  return affine(x, c["weight"].value(), c["bias"].value());
}

Results rms_norm(const Call& c) {
  const Value x = widened(c.input());
  const double eps = c["eps"] ? c["eps"].real() : (x.dtype == DType::Float64 ? 0x1p-52 : 0x1p-23);
  const Shape dims = dims_between(-std::ssize(c["normalized_shape"].values), 0);
  return affine(over_root_mean_square(x, dims, eps), c["weight"].value(), {});
}

Results interpolate(const Call& c) {
  const Value& x = c.input();
  const std::string mode = c["mode"].text();
  if (mode == "area") c.refuse("with mode='area'");
  const bool aligns = c["align_corners"].flag();
  const bool is_nearest = mode.starts_with("nearest");
  const Attributes attributes{
      {"mode", is_nearest ? "nearest" : (mode == "bicubic" ? "cubic" : "linear")},
      {"nearest_mode", mode == "nearest" ? "floor" : "round_prefer_ceil"},
      {"coordinate_transformation_mode", mode == "nearest" ? "asymmetric" : (aligns ? "align_corners" : "half_pixel")}};
  const Values& given = c[c["size"] ? "size" : "scale_factor"].values;
  const bool takes_scales = !(c["recompute_scale_factor"].flag() || aligns || c["size"]);
  Values parts{takes_scales ? cast(c.graph.constant(Shape{1, 1}), DType::Float32) : sizes(x, 0, 2)};
  for (int64_t dim = 2; dim < x.rank(); ++dim) {
    Value part = given[given.size() == 1 ? 0 : dim - 2];
    if (!c["size"] && !takes_scales) part = cast(size(x, dim), DType::Float64) * cast(part, DType::Float64);
    parts.push_back(unsqueeze(cast(part, parts[0].dtype), 0));
  }
  const Value all = concatenate(parts, 0);
  return node("Resize", {x, Value(), takes_scales ? all : Value(), takes_scales ? Value() : all}, attributes);
}

Results grid_sample(const Call& c) {
  need_opset(c.graph, c.input().rank() == 4 ? 16 : 20, "grid_sample");
  const std::string mode = c["mode"].text();
  const bool drops_prefix = c.graph.opset >= 20 && mode.starts_with("bi");
  return node("GridSample", {c.input(), c["grid"].value()},
              {{"mode", mode.substr(drops_prefix ? 2 : 0)},
               {"padding_mode", c["padding_mode"].text()},
               {"align_corners", int64_t{c["align_corners"].flag()}}});
}

Results glu(const Call& c) {
  const int64_t dim = c["dim"].integer();
  const Value half = size(c.input(), dim) / 2;
  return slice(c.input(), dim, 0, half) * node("Sigmoid", {slice(c.input(), dim, half, INT64_MAX)});
}

const Rules kRules{
    {"conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d", convolution},
    {"max_pool1d max_pool2d max_pool3d avg_pool1d avg_pool2d avg_pool3d", pool},
    {"adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d adaptive_max_pool2d "
     "adaptive_max_pool3d",
     adaptive_pool},
    {"batch_norm instance_norm", batch_or_instance_norm},
    {"group_norm", group_norm},
    {"layer_norm", layer_norm},
    {"rms_norm", rms_norm},
    {"interpolate", interpolate},
    {"grid_sample", grid_sample},
    {"glu", glu},
    TREADLE_RULE("prelu", node("PRelu", {c.input(), per_channel(c["weight"].value(), c.input().rank())})),
};

}  // namespace
}  // namespace treadle::onnx
