#include "treadle/ops/convolution.hpp"

#include "ops/product.hpp"
#include "ops/window.hpp"
#include "tensor/order.hpp"
#include "tensor/whereabouts.hpp"
#include "treadle/ops/matmul.hpp"
#include "treadle/ops/rearrange.hpp"
#include "treadle/runtime.hpp"

namespace treadle {
namespace {

using ir::Window;

Tensor bilinear(Prim prim, const Tensor& a, const Tensor& b, const Tensor& bias, const Shape& shape,
                const Window& window);

/// The derivative of a convolution or of one of its gradients is another of the three.
Tensor gradient_of_first(Prim prim, const Tensor& g, const Tensor& b, const Shape& shape, const Window& window) {
  if (prim == Prim::Conv) return bilinear(Prim::ConvInputGrad, g, b, {}, shape, window);
  if (prim == Prim::ConvInputGrad) return bilinear(Prim::Conv, g, b, {}, shape, window);
  return bilinear(Prim::ConvInputGrad, b, g, {}, shape, window);
}

Tensor gradient_of_second(Prim prim, const Tensor& g, const Tensor& a, const Shape& shape, const Window& window) {
  if (prim == Prim::Conv) return bilinear(Prim::ConvWeightGrad, a, g, {}, shape, window);
  if (prim == Prim::ConvInputGrad) return bilinear(Prim::ConvWeightGrad, g, a, {}, shape, window);
  return bilinear(Prim::Conv, a, g, {}, shape, window);
}

/// One of the three primitives on floating NCHW tensors, plus a bias for each channel if one is defined.
Tensor bilinear(Prim prim, const Tensor& a, const Tensor& b, const Tensor& bias, const Shape& shape,
                const Window& window) {
  const bool is_empty = a.numel() == 0 || b.numel() == 0 || numel(shape) == 0;
  Tensor y = is_empty ? prim::fill(shape, 0, a.dtype(), prim::common_device({a, b}))
                      : prim::call(prim, {a, b}, {{shape, a.dtype()}}, window.attributes())[0];
  if (bias.defined()) y = prim::binary(Prim::Add, y, prim::reshape(bias, {shape[1], 1, 1}), y.dtype());
  if (!is_grad_enabled()) return y;
  return Derivative("ConvolutionBackward0", std::move(y))
      .wrt(
          a,
          [prim, window, shape = a.shape()](const Tensor& g, const Tensor& b) {
            return gradient_of_first(prim, g, b, shape, window);
          },
          b)
      .wrt(
          b,
          [prim, window, shape = b.shape()](const Tensor& g, const Tensor& a) {
            return gradient_of_second(prim, g, a, shape, window);
          },
          a)
      // The sums over the planes fuse with whatever makes the gradient.
      .wrt(bias, [](const Tensor& g) { return sum(sum(widened(g), {2, 3}), 0); });
}

/// No back end convolves integers, so their windows are contracted with the weights.
Tensor integer_convolution(const Tensor& x, const Tensor& weight, const Shape& shape, const Window& window) {
  Tensor windows = pad(x, {window.padding[1], window.padding[1], window.padding[0], window.padding[0]});
  for (int dim = 0; dim < 2; ++dim) {
    windows =
        slice(unfold(windows, 2 + dim, window_span(window, dim), window.stride[dim]), -1, {}, {}, window.dilation[dim]);
  }
  const Tensor filters = unflatten(weight, 0, {window.groups, weight.size(0) / window.groups});
  return reshape(einsum("ngchwij,gocij->ngohw", {unflatten(windows, 1, {window.groups, weight.size(1)}), filters}),
                 shape);
}

/// A call's tensors, checked and with four dimensions.
struct Problem {
  Problem(int rank, bool is_transposed, const Tensor& input, const Tensor& weight, const Tensor& bias,
          const Dims& stride, const Dims& dilation, int64_t groups)
      : rank(rank), is_transposed(is_transposed), is_batched(input.dim() == rank + 2), x(input), w(weight), b(bias) {
    require_images(input, rank);
    if (weight.dim() != rank + 2 || weight.size(0) == 0 || numel(weight.shape(), 2, weight.dim()) == 0) {
      fail("`weight` must have {} dimensions, with at least one filter of at least one tap, but its shape is {}",
           rank + 2, weight.shape());
    }
    if (groups < 1 || weight.size(0) % groups != 0) {
      fail("`groups` is {}, but it must be a positive divisor of the first size of `weight` {}", groups,
           weight.shape());
    }
    const int64_t channels = input.size(-rank - 1);
    const int64_t expected = is_transposed ? weight.size(0) : weight.size(1) * groups;
    if (channels != expected) {
      fail("`input` {} has {} channels, but `weight` {} with groups={} takes {}", input.shape(), channels,
           weight.shape(), groups, expected);
    }
    outputs = is_transposed ? weight.size(1) * groups : weight.size(0);
    if (bias.defined() && (bias.dim() != 1 || bias.size(0) != outputs)) {
      fail("`bias` must have the shape [{}], but it is {}", outputs, bias.shape());
    }
    require_multipliable(x, "input", w, "weight");
    require_same_dtype(x, "input", b, "bias");
    if (!is_batched) x = unsqueeze(x, 0);
    if (rank == 2) {
      format = std::max(format_of(is_batched ? input : x), format_of(weight));
    } else if (!weight.is_contiguous()) {
      format = format_of(unsqueeze(weight, 2));
    }
    if (rank == 1) {
      x = following(unsqueeze(x, 2), x);
      w = following(unsqueeze(w, 2), w);
    }
    set_window_field(window.size, {w.size(2), w.size(3)}, "the kernel's size", 2, 1);
    set_window_field(window.stride, stride, "stride", rank, 1);
    set_window_field(window.dilation, dilation, "dilation", rank, 1);
    window.groups = groups;
    window.allow_tf32 = precision().tf32_convolution;
  }

  /// Whether the kernel covers the whole image exactly, which makes the batch one matrix product.
  bool has_one_window(const Shape& result) const {
    const Shape& image = is_transposed ? result : x.shape();
    const Shape& point = is_transposed ? x.shape() : result;
    for (int dim = 0; dim < 2; ++dim) {
      const bool covers = image[2 + dim] == window.size[dim] && window_span(window, dim) == window.size[dim];
      if (!covers || point[2 + dim] != 1 || window.padding[dim] != 0) return false;
    }
    return window.groups == 1;
  }

  /// The result, for the given spatial sizes.
  Tensor solve(int64_t height, int64_t width) const {
    const Shape shape{x.size(0), outputs, height, width};
    check_shape(shape);
    const auto convolve = [&](const Tensor& input, const Tensor& weight, const Tensor& bias = {}) {
      return bilinear(is_transposed ? Prim::ConvInputGrad : Prim::Conv, input, weight, bias, shape, window);
    };
    Tensor y;
    if (has_one_window(shape)) {
      const Tensor filters = flatten(w, 1);
      y = view(matrix_product(following(flatten(x, 1), x), following(is_transposed ? filters : t(filters), w)), shape);
      y = named("ConvolutionBackward0", b.defined() ? y + reshape(b, {outputs, 1, 1}) : std::move(y));
    } else if (is_floating(x.dtype())) {
      y = convolve(x, w, b);
    } else {
      if (is_integral(x.dtype()) && is_transposed) fail(ErrorKind::NotImplemented, "{} is not supported", x.dtype());
      y = is_complex(x.dtype()) ? complex_bilinear(x, w, convolve) : integer_convolution(x, w, shape, window);
      if (b.defined()) y = y + reshape(b, {outputs, 1, 1});
    }
    y = in_format(format, std::move(y));
    if (rank == 1) y = named("ConvolutionBackward0", squeeze(y, 2));
    return is_batched ? y : squeeze(y, 0);
  }

  Tensor convolve() const {
    const int64_t height = x.size(2) + 2 * window.padding[0];
    const int64_t width = x.size(3) + 2 * window.padding[1];
    if (height < window_span(window, 0) || width < window_span(window, 1)) {
      fail("the kernel spans {}, which is more than the padded input's {}",
           spatial(rank, window_span(window, 0), window_span(window, 1)), spatial(rank, height, width));
    }
    return solve((height - window_span(window, 0)) / window.stride[0] + 1,
                 (width - window_span(window, 1)) / window.stride[1] + 1);
  }

  Tensor convolve(const Dims& padding) {
    set_window_field(window.padding, padding, "padding", rank, 0);
    return convolve();
  }

  Tensor convolve(std::string_view padding) {
    if (padding == "valid") return convolve();
    if (padding != "same") fail("`padding` must be 'valid', 'same' or integers, but it is '{}'", padding);
    if (window.stride[0] != 1 || window.stride[1] != 1) {
      fail("padding='same' needs a stride of 1, but it is {}", spatial(rank, window.stride[0], window.stride[1]));
    }
    const int64_t rows = window_span(window, 0) - 1;
    const int64_t columns = window_span(window, 1) - 1;
    if (rows % 2 != 0 || columns % 2 != 0) x = pad(x, {0, columns % 2, 0, rows % 2});
    return convolve(Dims(spatial(rank, rows / 2, columns / 2)));
  }

  int rank;
  bool is_transposed;
  bool is_batched;
  int64_t outputs = 0;
  /// Channels last, if the weight or an input of images is.
  MemoryFormat format = MemoryFormat::Contiguous;
  Tensor x;
  Tensor w;
  Tensor b;
  Window window;
};

template <int kRank, class Padding>
Tensor convolution(const Tensor& input, const Tensor& weight, const Tensor& bias, const Dims& stride, Padding padding,
                   const Dims& dilation, int64_t groups) {
  return Problem(kRank, /*is_transposed=*/false, input, weight, bias, stride, dilation, groups).convolve(padding);
}

}  // namespace

Tensor conv1d(const Tensor& input, const Tensor& weight, const Tensor& bias, const Dims& stride, const Dims& padding,
              const Dims& dilation, int64_t groups) {
  TREADLE_OP(input, weight, bias, stride, padding, dilation, groups);
  return convolution<1, const Dims&>(input, weight, bias, stride, padding, dilation, groups);
}

Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias, const Dims& stride, const Dims& padding,
              const Dims& dilation, int64_t groups) {
  TREADLE_OP(input, weight, bias, stride, padding, dilation, groups);
  return convolution<2, const Dims&>(input, weight, bias, stride, padding, dilation, groups);
}

Tensor conv1d(const Tensor& input, const Tensor& weight, const Tensor& bias, const Dims& stride,
              std::string_view padding, const Dims& dilation, int64_t groups) {
  TREADLE_OP(input, weight, bias, stride, padding, dilation, groups);
  return convolution<1>(input, weight, bias, stride, padding, dilation, groups);
}

Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias, const Dims& stride,
              std::string_view padding, const Dims& dilation, int64_t groups) {
  TREADLE_OP(input, weight, bias, stride, padding, dilation, groups);
  return convolution<2>(input, weight, bias, stride, padding, dilation, groups);
}

Tensor conv_transpose2d(const Tensor& input, const Tensor& weight, const Tensor& bias, const Dims& stride,
                        const Dims& padding, const Dims& output_padding, int64_t groups, const Dims& dilation) {
  TREADLE_OP(input, weight, bias, stride, padding, output_padding, groups, dilation);
  Problem problem(2, /*is_transposed=*/true, input, weight, bias, stride, dilation, groups);
  Window& window = problem.window;
  int64_t extra[2];
  int64_t size[2];
  set_window_field(window.padding, padding, "padding", 2, 0);
  set_window_field(extra, output_padding, "output_padding", 2, 0);
  for (int dim = 0; dim < 2; ++dim) {
    if (extra[dim] >= std::max(window.stride[dim], window.dilation[dim])) {
      fail("`output_padding` {} must be less than the stride {} or the dilation {}", output_padding, stride, dilation);
    }
    size[dim] = (problem.x.size(2 + dim) - 1) * window.stride[dim] + window_span(window, dim) + extra[dim] -
                2 * window.padding[dim];
  }
  if (size[0] < 1 || size[1] < 1) fail("`padding` {} leaves a result of {}", padding, Shape{size[0], size[1]});
  // The primitive takes exactly the outputs that a convolution of the result would have.
  const Dims missing{0, extra[1] / window.stride[1], 0, extra[0] / window.stride[0]};
  if (missing[1] > 0 || missing[3] > 0) problem.x = pad(problem.x, missing);
  return problem.solve(size[0], size[1]);
}

namespace {

const table::Rows kRows{
    table::op<convolution<1, const Dims&>>(
        "conv1d(input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1)",
        kFunction | kFunctional | kLowPrecision, "Slides filters along [batch, channels, length]."),
    table::op<convolution<1, std::string_view>>(
        "conv1d(input, weight, bias=None, stride=1, padding='valid', dilation=1, groups=1)",
        kFunction | kFunctional | kLowPrecision, "With the padding 'valid' or 'same'."),
    table::op<convolution<2, const Dims&>>(
        "conv2d(input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1)",
        kFunction | kFunctional | kLowPrecision, "Slides filters over [batch, channels, height, width]."),
    table::op<convolution<2, std::string_view>>(
        "conv2d(input, weight, bias=None, stride=1, padding='valid', dilation=1, groups=1)",
        kFunction | kFunctional | kLowPrecision, "With the padding 'valid' or 'same'."),
    table::op<conv_transpose2d>(
        "(input, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1)",
        kFunction | kFunctional | kLowPrecision, "The gradient of conv2d with respect to its input."),
};

}  // namespace
}  // namespace treadle
