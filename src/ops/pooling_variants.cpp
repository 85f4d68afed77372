// What is built on the poolings of every rank: their partial inverse, windows at random places, and norms.

#include <cmath>

#include "ops/taps.hpp"
#include "tensor/order.hpp"
#include "treadle/ops/indexing.hpp"
#include "treadle/ops/pooling.hpp"
#include "treadle/ops/rearrange.hpp"

namespace treadle {
namespace {

template <int kRank>
Tensor max_unpool(const Tensor& input, const Tensor& indices, const Dims& kernel_size, const Dims& stride,
                  const Dims& padding, const Dims& output_size) {
  require_images(input, kRank);
  if (indices.shape() != input.shape() || indices.dtype() != DType::Int64) {
    fail("`indices` must be int64 of the shape of `input` {}, not {} of {}", input.shape(), indices.dtype(),
         indices.shape());
  }
  if (!output_size.empty() && output_size.size() != kRank && output_size.size() != kRank + 2) {
    fail(ErrorKind::Value, "`output_size` must have {} or {} sizes, but is {}", kRank, kRank + 2, output_size);
  }
  const Dims sizes = per_dimension(kernel_size, "kernel_size", kRank, 1);
  const Dims steps = per_dimension(stride.empty() ? kernel_size : stride, "stride", kRank, 1);
  const Dims margins = per_dimension(padding, "padding", kRank, 0);
  Shape shape = input.shape();
  for (int i = 0; i < kRank; ++i) {
    int64_t& size = shape[shape.size() - kRank + i];
    size = (size - 1) * steps[i] + sizes[i] - 2 * margins[i];
    if (output_size.empty()) continue;
    const int64_t wanted = output_size[output_size.size() - kRank + i];
    if (wanted <= size - steps[i] || wanted >= size + steps[i]) {
      fail(ErrorKind::Value, "`output_size` {} must be above {} and below {} in its dimension {}", output_size,
           size - steps[i], size + steps[i], i);
    }
    size = wanted;
  }
  const Tensor blank = flatten(zeros(shape, options_like(input)), -kRank);
  const Tensor result = view(scatter(blank, -1, flatten(indices, -kRank), flatten(input, -kRank)), shape);
  return kRank == 2 ? contiguous(result, format_of(input)) : result;
}

template <int kRank>
Tensor lp_pool(const Tensor& input, double norm_type, const Dims& kernel_size, const Dims& stride, bool ceil_mode) {
  require_floating(input);
  if (norm_type == 0) fail(ErrorKind::Value, "`norm_type` must not be 0");
  const Dims sizes = per_dimension(kernel_size, "kernel_size", kRank, 1);
  if (std::isinf(norm_type)) {
    const auto pool = kRank == 1 ? max_pool1d : kRank == 2 ? max_pool2d : max_pool3d;
    const double sign = norm_type > 0 ? 1 : -1;
    return pool(abs(input) * sign, sizes, stride, 0, 1, ceil_mode) * sign;
  }
  const Tensor powers = pow(widened(input), norm_type);
  const Tensor means = kRank == 1   ? avg_pool1d(powers, sizes, stride, 0, ceil_mode)
                       : kRank == 2 ? avg_pool2d(powers, sizes, stride, 0, ceil_mode)
                                    : avg_pool3d(powers, sizes, stride, 0, ceil_mode);
  // The root has no derivative at 0, where the gradient is 0.
  const Tensor sums = where(means == 0, means.detach(), means) * numel(sizes);
  return pow(sums, 1 / norm_type).to(input.dtype());
}

/// Graham's pooling. `samples`, in [0, 1) for each channel and pooled dimension, shift the windows.
Tensors fractional_max_pool(const Tensor& input, const Dims& kernel_size, const Dims& output_size,
                            const Tensor& samples) {
  const int64_t rank = samples.dim() == 3 && samples.size(2) == 3 ? 3 : 2;
  require_images(input, static_cast<int>(rank));
  require_floating(input);
  const Tensor x = input.dim() == rank + 1 ? unsqueeze(input, 0) : input;
  if (samples.dim() != 3 || samples.size(0) < x.size(0) || samples.size(1) != x.size(1) || samples.size(2) != rank) {
    fail("the samples must be {} for `input` {}, not {}", Shape{x.size(0), x.size(1), rank}, input.shape(),
         samples.shape());
  }
  const Dims counts = per_dimension(output_size, "output_size", rank, 1);
  auto both = (rank == 2 ? max_pool2d_with_indices : max_pool3d_with_indices)(x, kernel_size, 1, 0, 1, false);
  for (int64_t i = 0; i < rank; ++i) {
    const int64_t last = both[0].size(2 + i) - 1;
    if (counts[i] > last + 1) fail("`output_size` {} is too large for `input` {}", output_size, input.shape());
    Shape shape(x.dim(), 1);
    std::copy_n(x.shape().begin(), 2, shape.begin());
    // For images, PyTorch takes the width's sample first.
    const Tensor shift =
        reshape(widened(select(narrow(samples.detach(), 0, 0, x.size(0)), 2, rank == 2 ? 1 - i : i)), shape);
    Shape along(rank - i, 1);
    along[0] = counts[i];
    const Tensor number = reshape(arange(counts[i], options_like(shift)), along);
    const double step = static_cast<double>(last) / static_cast<double>(std::max<int64_t>(counts[i] - 1, 1));
    const Tensor starts = where(number == counts[i] - 1, last, trunc((number + shift) * step) - trunc(shift * step));
    for (Tensor& part : both) {
      shape = part.shape();
      shape[2 + i] = counts[i];
      part = gather(part, 2 + i, expand(starts.to(DType::Int64), shape));
    }
  }
  return input.dim() == x.dim() ? Tensors{both[0], both[1]} : Tensors{squeeze(both[0], 0), squeeze(both[1], 0)};
}

Tensor local_response_norm(const Tensor& input, int64_t size, double alpha, double beta, double k) {
  require_floating(input);
  if (input.dim() < 3) fail(ErrorKind::Value, "`input` must be [N, C, L, ...], not {}", input.shape());
  per_dimension(size, "size", 1, 1);
  if (input.numel() == 0) return input;
  const Tensor x = widened(input);
  const Tensor squares = pad(unsqueeze(flatten(x * x, 2), 1), {0, 0, size / 2, (size - 1) / 2});
  const Tensor means = reshape(avg_pool2d(squares, {size, 1}, 1), input.shape());
  return (x * exp(log(means * alpha + k) * -beta)).to(input.dtype());
}

constexpr const char* kUnpools = "Puts the maxima of a pooling back at their indices, among zeros.";
constexpr const char* kNorms = "sum(input ** norm_type) ** (1 / norm_type) of each window.";

const table::Rows kRows{
    table::op<max_unpool<1>>("max_unpool1d(input, indices, kernel_size, stride=None, padding=0, output_size=None)",
                             kFunctional, kUnpools),
    table::op<max_unpool<2>>("max_unpool2d(input, indices, kernel_size, stride=None, padding=0, output_size=None)",
                             kFunctional, kUnpools),
    table::op<max_unpool<3>>("max_unpool3d(input, indices, kernel_size, stride=None, padding=0, output_size=None)",
                             kFunctional, kUnpools),
    table::op<lp_pool<1>>("lp_pool1d(input, norm_type, kernel_size, stride=None, ceil_mode=False)",
                          kFunctional | kKeepsOrder, kNorms),
    table::op<lp_pool<2>>("lp_pool2d(input, norm_type, kernel_size, stride=None, ceil_mode=False)",
                          kFunctional | kKeepsOrder, kNorms),
    table::op<lp_pool<3>>("lp_pool3d(input, norm_type, kernel_size, stride=None, ceil_mode=False)",
                          kFunctional | kKeepsOrder, kNorms),
    table::op<fractional_max_pool>("(input, kernel_size, output_size, samples)", kPrivate,
                                   "The maxima of windows at random places, and their positions."),
    table::op<local_response_norm>("(input, size, alpha=0.0001, beta=0.75, k=1.0)", kFunctional | kKeepsOrder,
                                   "input / (k + alpha * the mean square of size neighbouring channels) ** beta."),
};

}  // namespace
}  // namespace treadle
