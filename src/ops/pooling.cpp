#include "treadle/ops/pooling.hpp"

#include "ops/pooling_rows.hpp"
#include "ops/window.hpp"
#include "tensor/order.hpp"
#include "treadle/ops/indexing.hpp"

namespace treadle {
namespace {

using ir::Window;

void require_planes(const Tensor& input, int rank) {
  require_images(input, rank);
  if (input.size(-rank - 1) == 0) fail("`input` has the shape {}, with no channels", input.shape());
}

/// A checked pooling. The primitives see all the leading dimensions as one.
struct Pool {
  Pool(int rank, const Tensor& x, const Dims& kernel_size, const Dims& stride, const Dims& padding,
       const Dims& dilation, bool ceil_mode)
      : rank(rank), input(x.shape()), output(input) {
    require_planes(x, rank);
    set_window_field(window.size, kernel_size, "kernel_size", rank, 1);
    set_window_field(window.stride, stride.empty() ? kernel_size : stride, "stride", rank, 1);
    set_window_field(window.padding, padding, "padding", rank, 0);
    set_window_field(window.dilation, dilation, "dilation", rank, 1);
    for (int dim = 2 - rank; dim < 2; ++dim) {
      if (window.padding[dim] > window.size[dim] / 2) {
        fail("`padding` {} must be at most half of `kernel_size` {}", padding, kernel_size);
      }
      int64_t& size = output[output.size() - 2 + dim];
      const int64_t step = window.stride[dim];
      const int64_t room = size + 2 * window.padding[dim] - window_span(window, dim) + (ceil_mode ? step - 1 : 0);
      if (room < 0) fail("`input` {} is too small for `kernel_size` {} and `padding` {}", input, kernel_size, padding);
      // No window starts in the padding at the far end.
      size = std::min(room, size + window.padding[dim] - 1) / step + 1;
    }
  }

  Shape planes(const Shape& shape) const {
    const auto leading = static_cast<int64_t>(shape.size()) - rank;
    return {numel(shape, 0, leading), rank == 2 ? shape[leading] : 1, shape.back()};
  }
  Tensor as_planes(const Tensor& x) const { return prim::reshape(x, planes(x.shape())); }

  /// A primitive with one result, of `shape`.
  Tensor run(Prim prim, std::initializer_list<std::reference_wrapper<const Tensor>> operands,
             const Shape& shape) const {
    const Tensor& x = *operands.begin();
    if (x.numel() == 0) return prim::empty(shape, x.dtype(), x.device());
    return prim::reshape(prim::call(prim, operands, {{planes(shape), x.dtype()}}, window.attributes())[0], shape);
  }

  int rank;
  Shape input;
  Shape output;
  Window window;
};

/// A pooling of sequences is one of images of one row, in the format that those have.
Tensor in_format_of_row(const Tensor& input, Tensor result) {
  if (input.dim() != 3 || input.is_contiguous() || format_of(unsqueeze(input, 2)) == MemoryFormat::Contiguous)
    return result;
  const Layout layout = dense_in_order(result.shape(), {0, 2, 1});
  return with_layout(std::move(result), layout);
}

/// SumPool or its transpose, SumPoolGrad.
Tensor sum_pool(Prim prim, const Tensor& x, const Pool& pool) {
  const Shape& shape = prim == Prim::SumPool ? pool.output : pool.input;
  const Tensor planes = pool.as_planes(x);
  return Derivative("AvgPool2DBackward0", pool.run(prim, {planes}, shape)).wrt(x, [prim, pool](const Tensor& g) {
    return sum_pool(prim == Prim::SumPool ? Prim::SumPoolGrad : Prim::SumPool, g, pool);
  });
}

/// Sends each of `x` to its position in the input.
Tensor unpool(const Tensor& x, const Tensor& positions, const Pool& pool) {
  const Tensor planes = pool.as_planes(x);
  Tensor y = pool.run(Prim::MaxPoolGrad, {planes, positions}, pool.input);
  if (!is_grad_enabled()) return y;
  return Derivative("MaxPool2DWithIndicesBackwardBackward0", std::move(y))
      .wrt(
          x,
          [pool](const Tensor& g, const Tensor& positions) {
            const Tensor index = flatten(positions, 1).to(DType::Int64);
            const Tensor taken = gather(flatten(reshape(g, pool.planes(pool.input)), 1), 1, maximum(index, 0));
            return reshape(where(index >= 0, taken, 0), pool.output);
          },
          positions);
}

/// `input` in a dtype that the primitives take, with every value kept.
Tensor comparable(const Tensor& input) {
  const DType dtype = input.dtype();
  if (is_floating(dtype)) return widened(input);
  if (dtype == DType::Bool || is_complex(dtype)) fail(ErrorKind::NotImplemented, "{} is not supported", dtype);
  if (dtype != DType::Int64) return input.to(dtype == DType::Int32 ? DType::Float64 : DType::Float32);
  constexpr int64_t kExact = int64_t{1} << 53;
  const auto message = [] { return std::string("integers beyond 2**53, such as {}, are not supported"); };
  return prim::checked_range(input, -kExact, kExact, ErrorKind::NotImplemented, message).to(DType::Float64);
}

/// The maxima, and their int32 positions as planes.
std::array<Tensor, 2> max_pool(const Tensor& input, const Pool& pool) {
  const Tensor x = comparable(input);
  const Tensor planes = pool.as_planes(x);
  if (numel(planes.shape(), 1, 3) > INT32_MAX) fail("`input` {} has planes of more than 2**31 - 1 elements", x.shape());
  const Shape shape = pool.planes(pool.output);
  const SmallVector<Tensor, 4> results =
      x.numel() == 0
          ? SmallVector<Tensor, 4>{prim::empty(shape, x.dtype(), x.device()),
                                   prim::empty(shape, DType::Int32, x.device())}
          : prim::call(Prim::MaxPool, {planes}, {{shape, x.dtype()}, {shape, DType::Int32}}, pool.window.attributes());
  Tensor maxima = prim::cast(prim::reshape(results[0], pool.output), input.dtype());
  maxima = in_format(format_of(input), std::move(maxima));
  if (!wants_grad(input)) return {maxima, results[1]};
  return {
      Derivative(pool.rank == 2 ? "MaxPool2DWithIndicesBackward0" : "SqueezeBackward1", std::move(maxima))
          .wrt(
              input, [pool](const Tensor& g, const Tensor& positions) { return unpool(widened(g), positions, pool); },
              results[1]),
      results[1]};
}

std::array<Tensor, 2> with_indices(const std::array<Tensor, 2>& pooled) {
  Tensor indices = prim::reshape(prim::cast(pooled[1], DType::Int64), pooled[0].shape());
  return {pooled[0], in_format(format_of(pooled[0]), std::move(indices))};
}

/// How many elements each window has along `dim`, counting those up to `margin` outside the input.
Tensor window_lengths(const Tensor& sums, const Pool& pool, int dim, int64_t margin) {
  const Tensor start = positions_along(sums, sums.dim() - 2 + dim) * pool.window.stride[dim] - pool.window.padding[dim];
  const int64_t size = pool.input[pool.input.size() - 2 + dim];
  return minimum(start + pool.window.size[dim], size + margin) - maximum(start, -margin);
}

Tensor avg_pool(const Tensor& input, const Pool& pool, bool ceil_mode, bool count_include_pad,
                std::optional<int64_t> divisor_override) {
  require_floating(input);
  if (divisor_override == 0) fail("`divisor_override` must not be 0");
  const Window& window = pool.window;
  const Tensor sums = sum_pool(Prim::SumPool, widened(input), pool);
  const bool skips_padding = !count_include_pad && (window.padding[0] > 0 || window.padding[1] > 0);
  Tensor means;
  if (divisor_override || (!ceil_mode && !skips_padding)) {
    means = sums / divisor_override.value_or(window.size[0] * window.size[1]);
  } else {
    const auto lengths = [&](int dim) {
      return window_lengths(sums, pool, dim, count_include_pad ? window.padding[dim] : 0);
    };
    means = sums / (pool.rank == 2 ? lengths(0) * lengths(1) : lengths(1));
  }
  means = means.to(input.dtype());
  means = pool.rank == 2 ? in_format(format_of(input), std::move(means)) : in_format_of_row(input, std::move(means));
  return named(pool.rank == 2 ? "AvgPool2DBackward0" : "SqueezeBackward1", std::move(means));
}

/// Window i is [floor(i * size / count), ceil((i + 1) * size / count)) along the negative `dim`. That dimension becomes
/// two: which window, and where in it.
struct AdaptiveWindows {
  AdaptiveWindows(const Tensor& x, int64_t dim, int64_t count) {
    const int64_t size = x.size(dim);
    const int64_t divisor = std::max<int64_t>(count, 1);
    const bool are_equal = count > 0 && size % count == 0;
    const int64_t longest = are_equal ? size / count : ceil_div(size, divisor) + 1;
    const auto along = [&](int64_t length, int64_t trailing) {
      Shape shape(trailing + 1, 1);
      shape[0] = length;
      return view(arange(length, {.dtype = DType::Int64, .device = x.device()}), shape);
    };
    const Tensor output = along(count, -dim);
    first = floor_divide(output * size, divisor);
    lengths = floor_divide(output * size + (size + count - 1), divisor) - first;
    offsets = along(longest, -dim - 1);
    const Tensor all = are_equal ? x : index_select(x, dim, flatten(first + minimum(offsets, lengths - 1)));
    elements = unflatten(all, dim, {count, longest});
  }

  /// A short window is filled up with its last element.
  Tensor elements;
  // These broadcast against `elements`.
  Tensor first;
  Tensor lengths;
  Tensor offsets;
};

Tensor adaptive_mean(const Tensor& x, int64_t dim, int64_t count) {
  if (x.size(dim) == count) return x;
  const AdaptiveWindows windows(x, dim, count);
  return sum(where(windows.offsets < windows.lengths, windows.elements, 0), dim) / squeeze(windows.lengths, 1);
}

/// The first maximum of each window, and its position along `dim`.
std::array<Tensor, 2> adaptive_max(const Tensor& x, int64_t dim, int64_t count) {
  const AdaptiveWindows windows(x, dim, count);
  const auto [maxima, offsets] = max(windows.elements, dim);
  return {maxima, offsets + squeeze(windows.first, 1)};
}

/// The checked height and width of an adaptive pooling's result.
std::array<int64_t, 2> adaptive_size(const Tensor& input, const Dims& output_size, int rank) {
  require_images(input, rank);
  require_floating(input);
  int64_t size[2] = {1, 1};
  set_window_field(size, output_size, "output_size", rank, 0);
  if (size[0] * size[1] > INT32_MAX) fail("`output_size` {} has more than 2**31 - 1 elements", output_size);
  return {size[0], size[1]};
}

}  // namespace

Tensor max_pool1d(const Tensor& input, const Dims& kernel_size, const Dims& stride, const Dims& padding,
                  const Dims& dilation, bool ceil_mode) {
  TREADLE_OP(input, kernel_size, stride, padding, dilation, ceil_mode);
  return max_pool(input, Pool(1, input, kernel_size, stride, padding, dilation, ceil_mode))[0];
}

Tensor max_pool2d(const Tensor& input, const Dims& kernel_size, const Dims& stride, const Dims& padding,
                  const Dims& dilation, bool ceil_mode) {
  TREADLE_OP(input, kernel_size, stride, padding, dilation, ceil_mode);
  return max_pool(input, Pool(2, input, kernel_size, stride, padding, dilation, ceil_mode))[0];
}

std::array<Tensor, 2> max_pool1d_with_indices(const Tensor& input, const Dims& kernel_size, const Dims& stride,
                                              const Dims& padding, const Dims& dilation, bool ceil_mode) {
  TREADLE_OP_NAMED("max_pool1d", input, kernel_size, stride, padding, dilation, ceil_mode, true);
  return with_indices(max_pool(input, Pool(1, input, kernel_size, stride, padding, dilation, ceil_mode)));
}

std::array<Tensor, 2> max_pool2d_with_indices(const Tensor& input, const Dims& kernel_size, const Dims& stride,
                                              const Dims& padding, const Dims& dilation, bool ceil_mode) {
  TREADLE_OP_NAMED("max_pool2d", input, kernel_size, stride, padding, dilation, ceil_mode, true);
  return with_indices(max_pool(input, Pool(2, input, kernel_size, stride, padding, dilation, ceil_mode)));
}

Tensor avg_pool1d(const Tensor& input, const Dims& kernel_size, const Dims& stride, const Dims& padding, bool ceil_mode,
                  bool count_include_pad) {
  TREADLE_OP(input, kernel_size, stride, padding, ceil_mode, count_include_pad);
  return avg_pool(input, Pool(1, input, kernel_size, stride, padding, 1, ceil_mode), ceil_mode, count_include_pad, {});
}

Tensor avg_pool2d(const Tensor& input, const Dims& kernel_size, const Dims& stride, const Dims& padding, bool ceil_mode,
                  bool count_include_pad, std::optional<int64_t> divisor_override) {
  TREADLE_OP(input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override);
  return avg_pool(input, Pool(2, input, kernel_size, stride, padding, 1, ceil_mode), ceil_mode, count_include_pad,
                  divisor_override);
}

Tensor adaptive_avg_pool2d(const Tensor& input, const Dims& output_size) {
  TREADLE_OP(input, output_size);
  const auto size = adaptive_size(input, output_size, 2);
  if (size[0] == 1 && size[1] == 1) return in_format(format_of(input), mean(input, {-2, -1}, /*keepdim=*/true));
  const bool divides = size[0] > 0 && size[1] > 0 && input.size(-2) % size[0] == 0 && input.size(-1) % size[1] == 0;
  if (divides && input.size(-3) > 0) {
    return named("AdaptiveAvgPool2DBackward0", avg_pool2d(input, {input.size(-2) / size[0], input.size(-1) / size[1]}));
  }
  const Tensor means = adaptive_mean(adaptive_mean(widened(input), -2, size[0]), -1, size[1]);
  return named("AdaptiveAvgPool2DBackward0", in_format(format_of(input), clone(means.to(input.dtype()))));
}

namespace {

template <int kRank>
std::array<Tensor, 2> adaptive_max_pool_with_indices(const Tensor& input, const Dims& output_size) {
  const auto [height, width] = adaptive_size(input, output_size, kRank);
  const auto [of_rows, columns] = adaptive_max(input, -1, width);
  if (kRank == 1) return {in_format_of_row(input, of_rows), in_format_of_row(input, columns)};
  const auto [maxima, rows] = adaptive_max(of_rows, -2, height);
  const MemoryFormat format = format_of(input);
  return {in_format(format, maxima), in_format(format, rows * input.size(-1) + gather(columns, -2, rows))};
}

template <int kRank>
Tensor adaptive_max_pool(const Tensor& input, const Dims& output_size) {
  return adaptive_max_pool_with_indices<kRank>(input, output_size)[0];
}

const table::Rows kRows{
    max_pool_row<max_pool1d, max_pool1d_with_indices>(
        "max_pool1d(input, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, return_indices=False)",
        "The maximum of each window along the last dimension; with return_indices, their positions too."),
    max_pool_row<max_pool2d, max_pool2d_with_indices>(
        "max_pool2d(input, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, return_indices=False)",
        "The maximum of each window over the last two dimensions; with return_indices, their positions too."),
    table::op<avg_pool1d>("(input, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True)",
                          kFunction | kFunctional, "The mean of each window along the last dimension."),
    table::op<avg_pool2d>("(input, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True, "
                          "divisor_override=None)",
                          kFunctional, "The mean of each window over the last two dimensions."),
    table::op<adaptive_avg_pool2d>("(input, output_size)", kPrivate,
                                   "Means over windows that are chosen to give a result of output_size."),
    adaptive_max_pool_row<adaptive_max_pool<1>, adaptive_max_pool_with_indices<1>>(
        "adaptive_max_pool1d(input, output_size, return_indices=False)"),
    adaptive_max_pool_row<adaptive_max_pool<2>, adaptive_max_pool_with_indices<2>>(
        "adaptive_max_pool2d(input, output_size, return_indices=False)"),
};

}  // namespace

std::array<Tensor, 2> adaptive_max_pool2d_with_indices(const Tensor& input, const Dims& output_size) {
  TREADLE_OP_NAMED("adaptive_max_pool2d", input, output_size, true);
  return adaptive_max_pool_with_indices<2>(input, output_size);
}

}  // namespace treadle
