// Poolings of volumes, as two of images: over each slice, and then over the depth, with a slice as one row.

#include "ops/pooling_rows.hpp"
#include "ops/taps.hpp"
#include "tensor/order.hpp"
#include "treadle/ops/indexing.hpp"
#include "treadle/ops/pooling.hpp"

namespace treadle {
namespace {

/// One argument of a pooling, for each of the two passes.
struct Passes {
  /// `neutral` is the value that leaves the rows of the second pass alone.
  Passes(const Dims& given, std::string_view name, int64_t neutral) {
    const Dims sizes = per_dimension(given, name, 3, neutral);
    plane = {sizes[1], sizes[2]};
    depth = {sizes[0], neutral};
  }

  Dims plane;
  Dims depth;
};

/// [volumes, depth, height, width]
Tensor slices_of(const Tensor& input) {
  require_images(input, 3);
  if (input.size(-4) == 0) fail("`input` has the shape {}, with no channels", input.shape());
  return contiguous(flatten(input, 0, -4));
}

/// [volumes, 1, depth, height * width]
Tensor as_rows(const Tensor& slices) { return unsqueeze(flatten(slices, 2), 1); }

/// The result of the second pass, in the shape of that of the whole pooling.
Tensor as_volumes(const Tensor& rows, const Tensor& slices, const Tensor& input) {
  Shape shape = input.shape();
  std::ranges::copy(Shape{rows.size(2), slices.size(2), slices.size(3)}, shape.end() - 3);
  return contiguous(reshape(rows.to(is_floating(rows.dtype()) ? input.dtype() : rows.dtype()), shape),
                    input.dim() == 5 ? format_of(input) : MemoryFormat::Contiguous);
}

using Maxima = std::array<Tensor, 2>;

Maxima joined(const Maxima& of_slices, const Maxima& of_depth, const Tensor& input) {
  const Tensor in_slice = flatten(of_slices[1], 2);
  const Tensor chosen = squeeze(of_depth[1], 1);
  // A window that lies wholly in the padding has the position -1.
  const Tensor depth = floor_divide(maximum(chosen, 0), std::max<int64_t>(in_slice.size(2), 1));
  const Tensor within = gather(in_slice, 1, depth);
  const Tensor positions = where((chosen < 0) | (within < 0), -1, depth * (input.size(-2) * input.size(-1)) + within);
  return {as_volumes(of_depth[0], of_slices[0], input), as_volumes(unsqueeze(positions, 1), of_slices[0], input)};
}

struct Geometry {
  Geometry(const Dims& kernel_size, const Dims& stride, const Dims& padding, const Dims& dilation)
      : size(kernel_size, "kernel_size", 1),
        stride(stride.empty() ? kernel_size : stride, "stride", 1),
        padding(padding, "padding", 0),
        dilation(dilation, "dilation", 1) {}

  /// Calls a pooling of images for the `pass` that is a member of `Passes`.
  template <class Pool>
  auto maxima(const Pool& pool, const Tensor& x, Dims Passes::* pass, bool ceil_mode) const {
    return pool(x, size.*pass, stride.*pass, padding.*pass, dilation.*pass, ceil_mode);
  }

  Passes size;
  Passes stride;
  Passes padding;
  Passes dilation;
};

}  // namespace

Tensor max_pool3d(const Tensor& input, const Dims& kernel_size, const Dims& stride, const Dims& padding,
                  const Dims& dilation, bool ceil_mode) {
  TREADLE_OP(input, kernel_size, stride, padding, dilation, ceil_mode);
  const Geometry geometry(kernel_size, stride, padding, dilation);
  const Tensor slices = geometry.maxima(max_pool2d, slices_of(input), &Passes::plane, ceil_mode);
  return as_volumes(geometry.maxima(max_pool2d, as_rows(slices), &Passes::depth, ceil_mode), slices, input);
}

Maxima max_pool3d_with_indices(const Tensor& input, const Dims& kernel_size, const Dims& stride, const Dims& padding,
                               const Dims& dilation, bool ceil_mode) {
  TREADLE_OP_NAMED("max_pool3d", input, kernel_size, stride, padding, dilation, ceil_mode, true);
  const Geometry geometry(kernel_size, stride, padding, dilation);
  const Maxima slices = geometry.maxima(max_pool2d_with_indices, slices_of(input), &Passes::plane, ceil_mode);
  return joined(slices, geometry.maxima(max_pool2d_with_indices, as_rows(slices[0]), &Passes::depth, ceil_mode), input);
}

Tensor avg_pool3d(const Tensor& input, const Dims& kernel_size, const Dims& stride, const Dims& padding, bool ceil_mode,
                  bool count_include_pad, std::optional<int64_t> divisor_override) {
  TREADLE_OP(input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override);
  const Geometry geometry(kernel_size, stride, padding, 1);
  const auto means = [&](const Tensor& x, Dims Passes::* pass, std::optional<int64_t> divisor) {
    return avg_pool2d(x, geometry.size.*pass, geometry.stride.*pass, geometry.padding.*pass, ceil_mode,
                      count_include_pad, divisor);
  };
  const Tensor slices = means(widened(slices_of(input)), &Passes::plane, divisor_override);
  const auto rest = divisor_override ? std::optional<int64_t>(1) : std::nullopt;
  return contiguous(as_volumes(means(as_rows(slices), &Passes::depth, rest), slices, input));
}

Tensor adaptive_avg_pool3d(const Tensor& input, const Dims& output_size) {
  TREADLE_OP(input, output_size);
  const Passes size(output_size, "output_size", 0);
  const Tensor slices = adaptive_avg_pool2d(widened(slices_of(input)), size.plane);
  if (slices.numel() == 0)
    return as_volumes(expand(sum(as_rows(slices), 2, true), {-1, 1, size.depth[0], -1}), slices, input);
  return as_volumes(adaptive_avg_pool2d(as_rows(slices), {size.depth[0], numel(size.plane)}), slices, input);
}

namespace {

Maxima adaptive_max_pool3d_with_indices(const Tensor& input, const Dims& output_size) {
  const Passes size(output_size, "output_size", 1);
  const Maxima slices = adaptive_max_pool2d_with_indices(slices_of(input), size.plane);
  return joined(slices, adaptive_max_pool2d_with_indices(as_rows(slices[0]), {size.depth[0], numel(size.plane)}),
                input);
}

Tensor adaptive_max_pool3d(const Tensor& input, const Dims& output_size) {
  return adaptive_max_pool3d_with_indices(input, output_size)[0];
}

const table::Rows kRows{
    max_pool_row<max_pool3d, max_pool3d_with_indices>(
        "max_pool3d(input, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, return_indices=False)",
        "The maximum of each window in the last three dimensions; with return_indices, their positions too."),
    table::op<avg_pool3d>("(input, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True, "
                          "divisor_override=None)",
                          kFunctional, "The mean of each window in the last three dimensions."),
    table::op<adaptive_avg_pool3d>("(input, output_size)", kPrivate,
                                   "Means over windows that are chosen to give a result of output_size."),
    adaptive_max_pool_row<adaptive_max_pool3d, adaptive_max_pool3d_with_indices>(
        "adaptive_max_pool3d(input, output_size, return_indices=False)"),
};

}  // namespace
}  // namespace treadle
