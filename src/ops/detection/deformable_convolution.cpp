#include <algorithm>

#include "ops/support.hpp"
#include "treadle/ops/detection.hpp"
#include "treadle/ops/indexing.hpp"
#include "treadle/ops/matmul.hpp"

namespace treadle {
namespace {

/// Of `images` [N, G, C, H, W] at `y` and `x` [N, G, 1, P], with zeros around them.
Tensor sample_bilinearly(const Tensor& images, const Tensor& y, const Tensor& x) {
  const int64_t height = images.size(3);
  const int64_t width = images.size(4);
  const Tensor pixels = flatten(images, 3);
  const Tensor top = floor(y.detach());
  const Tensor left = floor(x.detach());
  Tensor total;
  for (const int down : {0, 1}) {
    for (const int right : {0, 1}) {
      const Tensor row = top + down;
      const Tensor column = left + right;
      const Tensor is_inside = (row >= 0) & (row < height) & (column >= 0) & (column < width);
      const auto whole = [&](const Tensor& place) { return where(is_inside, place, 0).to(DType::Int64); };
      const Tensor positions = expand(whole(row) * width + whole(column), {-1, -1, images.size(2), -1});
      const Tensor share = (down ? y - top : 1 - (y - top)) * (right ? x - left : 1 - (x - left));
      const Tensor term = where(is_inside, gather(pixels, 3, positions), 0) * share;
      total = total.defined() ? total + term : term;
    }
  }
  return total;
}

}  // namespace

Tensor deform_conv2d(const Tensor& input, const Tensor& weight, const Tensor& offset, const Tensor& mask,
                     const Tensor& bias, const Dims& stride, const Dims& padding, const Dims& dilation) {
  TREADLE_OP(input, weight, offset, mask, bias, stride, padding, dilation);
  require_floating(input);
  require_same_dtype(input, "input", weight, "weight");
  if (input.dim() != 4 || weight.dim() != 4 || offset.dim() != 4 || weight.numel() == 0 || offset.size(1) == 0)
    fail("expected 4 dimensions, but got {}, {} and {}", input.shape(), weight.shape(), offset.shape());
  if (stride.size() != 2 || padding.size() != 2 || dilation.size() != 2)
    fail("`stride`, `padding` and `dilation` each need two numbers");
  const int64_t batch = input.size(0);
  const int64_t channels = input.size(1);
  const int64_t taps = weight.size(2) * weight.size(3);
  const int64_t groups = std::max<int64_t>(channels / weight.size(1), 1);
  const int64_t offset_groups = std::max<int64_t>(offset.size(1) / (2 * taps), 1);
  if (groups * weight.size(1) != channels || weight.size(0) % groups || channels % offset_groups)
    fail("the groups of `weight` {} and `offset` {} do not fit {} channels", weight.shape(), offset.shape(), channels);

  Shape expected{batch, 2 * offset_groups * taps};
  for (const int axis : {0, 1}) {
    if (stride[axis] < 1 || dilation[axis] < 1 || padding[axis] < 0)
      fail("`stride` {} and `dilation` {} must be positive, and `padding` {} not negative", stride, dilation, padding);
    if (std::max({stride[axis], dilation[axis], padding[axis]}) > INT32_MAX)
      fail("`stride` {}, `dilation` {} or `padding` {} is too large", stride, dilation, padding);
    const int64_t room = input.size(2 + axis) + 2 * padding[axis] - dilation[axis] * (weight.size(2 + axis) - 1) - 1;
    if (room < 0) fail("the kernel {} is larger than the padded `input` {}", weight.shape(), input.shape());
    expected.push_back(room / stride[axis] + 1);
  }
  if (offset.shape() != expected) fail("`offset` must be {}, not {}", expected, offset.shape());
  expected[1] /= 2;
  if (mask.defined() && mask.shape() != expected) fail("`mask` must be {}, not {}", expected, mask.shape());
  if (bias.defined() && bias.shape() != Shape{weight.size(0)})
    fail("`bias` must be [{}], not {}", weight.size(0), bias.shape());

  const auto by_group = [&](const Tensor& x) { return unsqueeze(flatten(x, 2), 2); };
  const Tensor moves = unflatten(widened(offset), 1, {offset_groups, weight.size(2), weight.size(3), 2});
  const auto places = [&](int axis) {
    const Tensor move = select(moves, 4, axis);  // [N, G, kernel's y and x, result's y and x]
    const Tensor tap = positions_along(move, 2 + axis) * dilation[axis];
    return by_group(move + (positions_along(move, 4 + axis) * stride[axis] - padding[axis] + tap));
  };
  const Tensor images = unflatten(widened(input), 1, {offset_groups, channels / offset_groups});
  Tensor columns = sample_bilinearly(images, places(0), places(1));
  if (mask.defined()) columns = columns * by_group(unflatten(mask, 1, {offset_groups, taps}));

  const int64_t depth = weight.size(1) * taps;
  const Tensor filters = reshape(widened(weight), {groups, weight.size(0) / groups, depth});
  const Tensor product = matmul(filters, reshape(columns, {batch, groups, depth, expected[2] * expected[3]}));
  const Tensor result = reshape(product, {batch, weight.size(0), expected[2], expected[3]});
  return (bias.defined() ? result + reshape(bias, {-1, 1, 1}) : result).to(input.dtype());
}

namespace {

const table::Rows kRows{
    table::op<deform_conv2d>("(input, weight, offset, mask=None, bias=None, *, stride, padding, dilation)",
                             kPrivate | kFullPrecision, "A convolution whose taps are moved and scaled."),
};

}  // namespace
}  // namespace treadle
