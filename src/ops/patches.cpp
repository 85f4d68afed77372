// Ops that move the pixels of images between places and channels.

#include "ops/taps.hpp"
#include "tensor/order.hpp"
#include "treadle/ops/images.hpp"
#include "treadle/ops/rearrange.hpp"

namespace treadle {
namespace {

/// Along the height and along the width.
std::array<Taps, 2> taps_of(const Dims& kernel_size, const Dims& dilation, const Dims& padding, const Dims& stride) {
  const Dims sizes = per_dimension(kernel_size, "kernel_size", 2, 1);
  const Dims steps = per_dimension(stride, "stride", 2, 1);
  const Dims margins = per_dimension(padding, "padding", 2, 0);
  const Dims gaps = per_dimension(dilation, "dilation", 2, 1);
  return {Taps{sizes[0], steps[0], margins[0], gaps[0]}, Taps{sizes[1], steps[1], margins[1], gaps[1]}};
}

}  // namespace

Tensor im2col(const Tensor& input, const Dims& kernel_size, const Dims& dilation, const Dims& padding,
              const Dims& stride) {
  TREADLE_OP_NAMED("unfold", input, kernel_size, dilation, padding, stride);
  require_images(input, 2);
  const auto [down, across] = taps_of(kernel_size, dilation, padding, stride);
  // The padding of the second pass would copy the first one's windows.
  const Tensor padded = across.padding > 0 ? pad(input, {across.padding, across.padding}) : input;
  const Tensor rows = windows_of(padded, input.dim() - 2, down);
  const Tensor windows = windows_of(rows, input.dim() - 1, {across.size, across.stride, 0, across.dilation});
  const Tensor columns = clone(movedim(windows, {-2, -1}, {-4, -3}), MemoryFormat::Contiguous);
  return named("Im2ColBackward0", flatten(flatten(columns, -2), -4, -2));
}

Tensor col2im(const Tensor& input, const Dims& output_size, const Dims& kernel_size, const Dims& dilation,
              const Dims& padding, const Dims& stride) {
  TREADLE_OP_NAMED("fold", input, output_size, kernel_size, dilation, padding, stride);
  const auto [down, across] = taps_of(kernel_size, dilation, padding, stride);
  const Dims size = per_dimension(output_size, "output_size", 2, 0);
  const Shape counts{down.count_in(size[0]), across.count_in(size[1])};
  const int64_t taps = down.size * across.size;
  if ((input.dim() != 2 && input.dim() != 3) || input.size(-2) % taps != 0 || input.size(-1) / counts[0] != counts[1] ||
      input.size(-1) % counts[0] != 0) {
    fail("`input` must be [batch, channels * {}, {} * {}], or that without the batch, but its shape is {}", taps,
         counts[0], counts[1], input.shape());
  }
  const Tensor columns = unflatten(widened(input), -2, {input.size(-2) / taps, down.size, across.size});
  // The taps of a column stay outside the rows until they are added, so that both passes run along rows.
  const Tensor windows = movedim(unflatten(columns, -1, counts), -3, -1);
  const Tensor rows = overlap_add(windows, windows.dim() - 2, across, size[1]);
  const Tensor images = overlap_add(movedim(rows, -3, -1), rows.dim() - 3, down, size[0]);
  return named("Col2ImBackward0", contiguous(images.to(input.dtype())));
}

namespace {

Tensor pixel_unshuffle(const Tensor& input, int64_t factor) {
  if (factor <= 0) fail("`downscale_factor` must be positive, but is {}", factor);
  if (input.dim() < 3 || input.size(-2) % factor != 0 || input.size(-1) % factor != 0) {
    fail("`input` must be [..., C, H * r, W * r] for r = {}, but its shape is {}", factor, input.shape());
  }
  // [..., C, H, r, W, r] becomes [..., C, r, r, H, W].
  const Tensor apart =
      unflatten(unflatten(input, -2, {input.size(-2) / factor, factor}), -1, {input.size(-1) / factor, factor});
  const Tensor result = flatten(clone(movedim(apart, {-3, -1}, {-4, -3}), MemoryFormat::Contiguous), -5, -3);
  return contiguous(result, format_of(input));
}

Tensor channel_shuffle(const Tensor& input, int64_t groups) {
  if (input.dim() < 3 || groups <= 0 || input.size(1) % groups != 0) {
    fail("`input` must be [N, C, L, ...] with channels for {} groups, but its shape is {}", groups, input.shape());
  }
  const Tensor apart = unflatten(input, 1, {groups, input.size(1) / groups});
  return contiguous(flatten(clone(transpose(apart, 1, 2), MemoryFormat::Contiguous), 1, 2), format_of(input));
}

const table::Rows kRows{
    table::op<im2col>("unfold(input, kernel_size, dilation=1, padding=0, stride=1)", kFunctional,
                      "Each window of [N, C, H, W] as a column of [N, C * taps, windows]."),
    table::op<col2im>("fold(input, output_size, kernel_size, dilation=1, padding=0, stride=1)", kFunctional,
                      "The transpose of unfold: adds the columns to their places in images."),
    table::op<pixel_unshuffle>("(input, downscale_factor)", kFunction | kFunctional, "Undoes pixel_shuffle."),
    table::op<channel_shuffle>("channel_shuffle|native_channel_shuffle(input, groups)", kFunction | kFunctional,
                               "Takes a channel from each of the groups in turn."),
};

}  // namespace
}  // namespace treadle
