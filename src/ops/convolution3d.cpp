// Convolutions of volumes, as those of images: the slices are the batch, and the taps along the depth are channels.

#include "ops/product.hpp"
#include "ops/taps.hpp"
#include "tensor/order.hpp"
#include "treadle/ops/convolution.hpp"
#include "treadle/ops/rearrange.hpp"

namespace treadle {
namespace {

Dims in_plane(const Dims& sizes) { return {sizes[1], sizes[2]}; }

/// A call's checked arguments, with a batch dimension.
struct Volumes {
  Volumes(bool is_transposed, const Tensor& input, const Tensor& weight, const Dims& stride, const Dims& padding,
          const Dims& dilation, int64_t groups)
      : is_batched(input.dim() == 5),
        stride(per_dimension(stride, "stride", 3, 1)),
        padding(per_dimension(padding, "padding", 3, 0)),
        dilation(per_dimension(dilation, "dilation", 3, 1)) {
    require_images(input, 3);
    if (weight.dim() != 5 || weight.size(0) == 0 || numel(weight.shape(), 2, 5) == 0) {
      fail("`weight` must have 5 dimensions, with at least one filter of at least one tap, but its shape is {}",
           weight.shape());
    }
    if (groups < 1 || weight.size(0) % groups != 0) {
      fail("`groups` is {}, but it must be a positive divisor of the first size of `weight` {}", groups,
           weight.shape());
    }
    const int64_t channels = is_transposed ? weight.size(0) : weight.size(1) * groups;
    if (input.size(-4) != channels) {
      fail("`input` {} has {} channels, but `weight` {} with groups={} takes {}", input.shape(), input.size(-4),
           weight.shape(), groups, channels);
    }
    x = is_batched ? input : unsqueeze(input, 0);
    filters = contiguous(flatten(weight, 1, 2));
    depth = {weight.size(2), this->stride[0], this->padding[0], this->dilation[0]};
    if (is_batched) format = std::max(format_of(x), format_of(weight));
  }

  Tensor finish(const Tensor& y) const {
    const Tensor result = contiguous(y, format);
    return named("ConvolutionBackward0", is_batched ? result : squeeze(result, 0));
  }

  bool is_batched;
  Dims stride;
  Dims padding;
  Dims dilation;
  Tensor x;
  Tensor filters;
  Taps depth{};
  MemoryFormat format = MemoryFormat::Contiguous;
};

}  // namespace

Tensor conv3d(const Tensor& input, const Tensor& weight, const Tensor& bias, const Dims& stride, const Dims& padding,
              const Dims& dilation, int64_t groups) {
  TREADLE_OP(input, weight, bias, stride, padding, dilation, groups);
  const Volumes call(/*is_transposed=*/false, input, weight, stride, padding, dilation, groups);
  // [batch, slices, channels, taps, height, width]
  const Tensor stacks = contiguous(permute(windows_of(call.x, 2, call.depth), {0, 2, 1, 5, 3, 4}));
  const Tensor images = conv2d(flatten(flatten(stacks, 2, 3), 0, 1), call.filters, bias, in_plane(call.stride),
                               in_plane(call.padding), in_plane(call.dilation), groups);
  return call.finish(transpose(unflatten(images, 0, {stacks.size(0), stacks.size(1)}), 1, 2));
}

Tensor conv3d(const Tensor& input, const Tensor& weight, const Tensor& bias, const Dims& stride,
              std::string_view padding, const Dims& dilation, int64_t groups) {
  TREADLE_OP(input, weight, bias, stride, padding, dilation, groups);
  if (padding == "valid") return conv3d(input, weight, bias, stride, Dims(0), dilation, groups);
  if (padding != "same") fail("`padding` must be 'valid', 'same' or integers, but it is '{}'", padding);
  const Volumes call(/*is_transposed=*/false, input, weight, stride, 0, dilation, groups);
  if (call.stride != Shape{1, 1, 1}) fail("padding='same' needs a stride of 1, but it is {}", stride);
  Dims each_side{0, 0, 0};
  Dims odd(Shape(6, 0));
  for (int dim = 0; dim < 3; ++dim) {
    const int64_t total = (weight.size(2 + dim) - 1) * call.dilation[dim];
    each_side[dim] = total / 2;
    odd[5 - 2 * dim] = total % 2;
  }
  return conv3d(odd == Shape(6, 0) ? input : pad(input, odd), weight, bias, stride, each_side, dilation, groups);
}

Tensor conv_transpose3d(const Tensor& input, const Tensor& weight, const Tensor& bias, const Dims& stride,
                        const Dims& padding, const Dims& output_padding, int64_t groups, const Dims& dilation) {
  TREADLE_OP(input, weight, bias, stride, padding, output_padding, groups, dilation);
  const Volumes call(/*is_transposed=*/true, input, weight, stride, padding, dilation, groups);
  const Dims extra = per_dimension(output_padding, "output_padding", 3, 0);
  const Taps& depth = call.depth;
  if (extra[0] >= std::max(depth.stride, depth.dilation)) {
    fail("`output_padding` {} must be less than the stride {} or the dilation {}", output_padding, stride, dilation);
  }
  const int64_t outputs = weight.size(1) * groups;
  if (bias.defined() && bias.shape() != Shape{outputs}) {
    fail("`bias` must have the shape [{}], but it is {}", outputs, bias.shape());
  }
  require_same_dtype(input, "input", bias, "bias");
  const int64_t length = (call.x.size(2) - 1) * depth.stride + depth.span() + extra[0] - 2 * depth.padding;
  if (length < 1) fail("`padding` {} leaves a result of depth {}", padding, length);

  // There must be a slice for each window that the result has.
  const int64_t missing = extra[0] / depth.stride;
  const Tensor slices = contiguous(transpose(missing > 0 ? pad(call.x, {0, 0, 0, 0, 0, missing}) : call.x, 1, 2));
  const Tensor images = conv_transpose2d(flatten(slices, 0, 1), call.filters, {}, in_plane(call.stride),
                                         in_plane(call.padding), in_plane(extra), groups, in_plane(call.dilation));
  const Tensor stacks = unflatten(unflatten(images, 1, {outputs, depth.size}), 0, {slices.size(0), slices.size(1)});
  const Tensor y = overlap_add(permute(stacks, {0, 2, 1, 4, 5, 3}), 2, depth, length);
  return call.finish(bias.defined() ? y + reshape(bias, {outputs, 1, 1, 1}) : y);
}

namespace {

template <class Padding>
Tensor conv3d_with(const Tensor& input, const Tensor& weight, const Tensor& bias, const Dims& stride, Padding padding,
                   const Dims& dilation, int64_t groups) {
  return conv3d(input, weight, bias, stride, padding, dilation, groups);
}

constexpr unsigned kConvolution = kFunction | kFunctional | kLowPrecision;

const table::Rows kRows{
    table::op<conv3d_with<const Dims&>>("conv3d(input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1)",
                                        kConvolution,
                                        "Slides filters through [batch, channels, depth, height, width]."),
    table::op<conv3d_with<std::string_view>>(
        "conv3d(input, weight, bias=None, stride=1, padding='valid', dilation=1, groups=1)", kConvolution,
        "With the padding 'valid' or 'same'."),
    table::op<conv_transpose3d>(
        "(input, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1)", kConvolution,
        "The gradient of conv3d with respect to its input."),
};

}  // namespace
}  // namespace treadle
