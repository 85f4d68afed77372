// Products, convolutions and pooling.

#include "backends/xla/stablehlo/primitives.hpp"
#include "backends/xla/stablehlo/views.hpp"
#include "core/fail.hpp"
#include "treadle/runtime.hpp"

namespace treadle::xla::hlo {
namespace {

using ir::Prim;

/// A weight gradient is a product with the input's patches if each has at most this many elements, and all fit in this
/// many. As a convolution with so few channels, libtpu takes minutes to compile it.
constexpr int64_t kLargestPatch = 256;
constexpr int64_t kMostPatchElements = 1 << 28;

/// By default a TPU would round float32 to bfloat16. HIGH is three bfloat16 passes there, and TF32 on a GPU.
std::string precision_of(DType dtype, bool lowered) {
  const bool is_wide = kind_of(dtype) >= NumberKind::Floating && !is_half(dtype);
  const std::string_view level = !is_wide ? "DEFAULT" : (lowered && dtype == DType::Float32 ? "HIGH" : "HIGHEST");
  return fmt::format("precision_config = [#stablehlo<precision {0}>, #stablehlo<precision {0}>]", level);
}

/// XLA sums bfloat16 products in float32 unasked, but float16 ones only where the result is float32.
DType accumulator(DType dtype) { return dtype == DType::Float16 ? DType::Float32 : dtype; }

/// The switch for convolutions is cuDNN's, and on from the start, so alone it is no wish of the user's.
bool is_lowered(const ir::Window& window) { return window.allow_tf32 && precision().tf32_matmul; }

/// a [batch..., m, k] by b [batch..., k, n].
Array product(const Array& a, const Array& b, bool lowered) {
  const int64_t batch = a.rank() - 2;
  Shape shape = a.shape;
  shape.back() = b.shape.back();
  const std::string attributes = fmt::format(
      "dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = {0}, rhs_batching_dimensions = {0}, "
      "lhs_contracting_dimensions = [{1}], rhs_contracting_dimensions = [{2}]>, {3}",
      first_dims(batch), batch + 1, batch, precision_of(a.dtype, lowered));
  return convert(op("dot_general", {a, b}, {accumulator(a.dtype), shape}, attributes), a.dtype);
}

Shape pair(const int64_t (&numbers)[2]) { return {numbers[0], numbers[1]}; }
Shape per_plane(const int64_t (&numbers)[2]) { return {1, numbers[0], numbers[1]}; }

/// The elements from a window's first tap to its last.
int64_t reach(int64_t size, int64_t step) { return (size - 1) * step + 1; }

/// A convolution in XLA's terms, which cover the gradients too.
struct Convolution {
  std::string_view dimensions;
  Shape strides{1, 1};
  Shape before;
  Shape input_dilation{1, 1};
  Shape kernel_dilation{1, 1};
  int64_t feature_groups = 1;
  int64_t batch_groups = 1;

  /// The padding at the far ends is whatever gives the node's shape.
  Array apply(const ir::Node& node, const Array& input, const Array& kernel) const {
    Shape after;
    for (int i = 0; i < 2; ++i) {
      after.push_back((node.shape[2 + i] - 1) * strides[i] + reach(kernel.shape[2 + i], kernel_dilation[i]) -
                      reach(input.shape[2 + i], input_dilation[i]) - before[i]);
    }
    const std::string attributes = fmt::format(
        "dimension_numbers = #stablehlo.conv<{}>, window_strides = {}, padding = {}, lhs_dilation = {}, "
        "rhs_dilation = {}, feature_group_count = {} : i64, batch_group_count = {} : i64, {}",
        dimensions, list(strides), padding_pairs(before, after), list(input_dilation), list(kernel_dilation),
        feature_groups, batch_groups, precision_of(node.dtype, is_lowered(ir::Window::from(node.attributes))));
    return convert(op("convolution", {input, kernel}, {accumulator(node.dtype), node.shape}, attributes), node.dtype);
  }
};

Array weight_gradient_by_patches(const Array& input, const Array& gradient, const ir::Window& window,
                                 const Shape& shape) {
  const Shape padding{0, window.padding[0], window.padding[1], 0};
  const Array zero = constant(*input.builder, 0, input.dtype);
  // The batch goes last, so that a tap's elements lie in runs.
  const Array padded = pad(transpose(input, {1, 2, 3, 0}), zero, padding, padding, {0, 0, 0, 0});
  const Array outputs = transpose(gradient, {1, 2, 3, 0});
  Shape tap = outputs.shape;
  tap[0] = shape[1];
  Arrays taps;
  for (int64_t y = 0; y < shape[2]; ++y) {
    for (int64_t x = 0; x < shape[3]; ++x) {
      taps.push_back(slice(padded, {0, y * window.dilation[0], x * window.dilation[1], 0}, tap,
                           {1, window.stride[0], window.stride[1], 1}));
    }
  }
  Shape all = tap;
  all[0] *= std::ssize(taps);
  const int64_t places = outputs.count() / shape[0];
  const Array patches = reshape(op("concatenate", taps, {input.dtype, all}, "dimension = 0 : i64"), {all[0], places});
  const Array sums = product(reshape(outputs, {shape[0], places}), transpose(patches, {1, 0}), is_lowered(window));
  return transpose(reshape(sums, {shape[0], shape[2], shape[3], shape[1]}), {0, 3, 1, 2});
}

/// The windows over planes of the shape `from` that give the shape `to`.
std::string window_attributes(const ir::Window& window, const Shape& from, const Shape& to) {
  const Shape before{0, window.padding[0], window.padding[1]};
  Shape after{0};
  for (int i = 0; i < 2; ++i) {
    const int64_t needed = (to[1 + i] - 1) * window.stride[i] + reach(window.size[i], window.dilation[i]);
    after.push_back(std::max<int64_t>(0, needed - from[1 + i] - before[1 + i]));
  }
  return fmt::format("window_dimensions = {}, window_strides = {}, window_dilations = {}, padding = {}",
                     list(per_plane(window.size)), list(per_plane(window.stride)), list(per_plane(window.dilation)),
                     padding_pairs(before, after));
}

Array sum_pool(const Array& x, const ir::Window& window, const Shape& shape) {
  return op("reduce_window", {x, constant(*x.builder, 0, x.dtype)}, {x.dtype, shape},
            window_attributes(window, x.shape, shape), {combiner("add", x.dtype)});
}

Array sum_pool_gradient(const Array& gradient, ir::Window window, const Shape& shape) {
  Shape before{0};
  Shape after{0};
  Shape gaps{0};
  for (int i = 0; i < 2; ++i) {
    before.push_back(reach(window.size[i], window.dilation[i]) - 1 - window.padding[i]);
    after.push_back(shape[1 + i] + window.padding[i] - reach(gradient.shape[1 + i], window.stride[i]));
    gaps.push_back(window.stride[i] - 1);
    window.stride[i] = 1;
    window.padding[i] = 0;
  }
  return sum_pool(pad(gradient, constant(*gradient.builder, 0, gradient.dtype), before, after, gaps), window, shape);
}

Array plane_positions(Builder& builder, const Shape& shape) {
  const Array rows = iota(builder, DType::Int32, shape, 1);
  return rows * like(rows, static_cast<double>(shape[2])) + iota(builder, DType::Int32, shape, 2);
}

Arrays max_pool(const Array& x, const ir::Window& window, const Shape& shape) {
  Builder& builder = *x.builder;
  const auto better = [](const Arrays& pairs) {
    const Array &a = pairs[0], &at_a = pairs[1], &b = pairs[2], &at_b = pairs[3];
    const Array is_earlier = compare(at_a, "LT", at_b);
    const Array wins =
        select(is_nan(a), ~(is_nan(b) & is_earlier), compare(a, "GT", b) | (compare(a, "EQ", b) & is_earlier));
    return Arrays{select(wins, a, b), select(wins, at_a, at_b)};
  };
  const Type value{x.dtype, {}};
  const Type position{DType::Int32, {}};
  const Array nowhere = highest(builder, DType::Int32);
  Arrays best = builder.op("reduce_window", {x, plane_positions(builder, x.shape), lowest(builder, x.dtype), nowhere},
                           {{x.dtype, shape}, {DType::Int32, shape}}, window_attributes(window, x.shape, shape),
                           {{{value, position, value, position}, better}});
  best[1] = select(compare(best[1], "EQ", broadcast(nowhere, shape)), like(best[1], 0), best[1]);
  return best;
}

Array max_pool_gradient(const Array& gradient, const Array& positions, const ir::Window& window, const Shape& shape) {
  Builder& builder = *gradient.builder;
  const Array zeros = constant(builder, 0, gradient.dtype, shape);
  if (pair(window.size) != pair(window.stride) || pair(window.dilation) != Shape{1, 1}) {
    const Array planes = iota(builder, index_dtype(numel(shape)), positions.shape, 0);
    const Array plane_starts = planes * like(planes, static_cast<double>(shape[1] * shape[2]));
    return scatter_runs(zeros, plane_starts + convert(positions, planes.dtype), gradient, ir::Combine::Add);
  }
  // The windows tile the plane, so each element looks at its own. That spares a scatter, which a TPU runs serially.
  const auto over_windows = [&](const Array& x, double outside) {
    const Shape tiles{shape[0], x.shape[1], window.size[0], x.shape[2], window.size[1]};
    const Array tiled = reshape(broadcast(x, tiles, {0, 1, 3}), {shape[0], tiles[1] * tiles[2], tiles[3] * tiles[4]});
    const Shape before{0, -window.padding[0], -window.padding[1]};
    const Shape after{0, shape[1] - tiled.shape[1] - before[1], shape[2] - tiled.shape[2] - before[2]};
    return pad(tiled, constant(builder, outside, x.dtype), before, after, {0, 0, 0});
  };
  const Array is_maximum = compare(over_windows(positions, -1), "EQ", plane_positions(builder, shape));
  return select(is_maximum, over_windows(gradient, 0), zeros);
}

}  // namespace

std::string padding_pairs(const Shape& before, const Shape& after) {
  std::string pairs;
  for (std::size_t d = 0; d < before.size(); ++d)
    pairs += fmt::format("{}{}", d ? ", " : "", Shape{before[d], after[d]});
  return fmt::format("dense<[{}]> : tensor<{}x2xi64>", pairs, before.size());
}

Array lower_matmul(const ir::Node& node, const Array& a, const Array& b) {
  return product(a, b, node.attributes[0] != 0);
}

Array lower_convolution(const ir::Node& node, const Array& a, const Array& b) {
  const ir::Window window = ir::Window::from(node.attributes);
  Convolution convolution{.dimensions = "[b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1]", .before = pair(window.padding)};
  if (node.prim == Prim::ConvWeightGrad) {
    const int64_t patch = numel(node.shape) / node.shape[0];
    if (window.groups == 1 && patch <= kLargestPatch && b.count() / node.shape[0] * patch <= kMostPatchElements)
      return weight_gradient_by_patches(a, b, window, node.shape);
    // The batch is summed over, and the output's gradient slides over the input.
    convolution.dimensions = "[f, b, 0, 1]x[i, o, 0, 1]->[f, b, 0, 1]";
    convolution.strides = pair(window.dilation);
    convolution.kernel_dilation = pair(window.stride);
    convolution.batch_groups = window.groups;
    return convolution.apply(node, a, b);
  }
  convolution.kernel_dilation = pair(window.dilation);
  convolution.feature_groups = window.groups;
  if (node.prim == Prim::Conv) {
    convolution.strides = pair(window.stride);
    return convolution.apply(node, a, b);
  }
  // Each group's weights are mirrored, and their inputs and outputs change places.
  const Shape& w = b.shape;
  const Array grouped = reshape(b, {window.groups, w[0] / window.groups, w[1], w[2], w[3]});
  const Array swapped = reshape(transpose(grouped, {0, 2, 1, 3, 4}), {node.shape[1], grouped.shape[1], w[2], w[3]});
  convolution.input_dilation = pair(window.stride);
  for (int i = 0; i < 2; ++i) convolution.before[i] = reach(w[2 + i], window.dilation[i]) - 1 - window.padding[i];
  return convolution.apply(node, a, reverse(swapped, {2, 3}));
}

Arrays lower_pooling(const ir::Node& node, const Arrays& operands) {
  const ir::Window window = ir::Window::from(node.attributes);
  switch (node.prim) {
    case Prim::MaxPool: return max_pool(operands[0], window, node.shape);
    case Prim::MaxPoolGrad:
      return {max_pool_gradient(operands[0], reshape(operands[1], operands[0].shape), window, node.shape)};
    case Prim::SumPool: return {sum_pool(operands[0], window, node.shape)};
    case Prim::SumPoolGrad: return {sum_pool_gradient(operands[0], window, node.shape)};
    default: ir::fail_unhandled(node.prim);
  }
}

}  // namespace treadle::xla::hlo
