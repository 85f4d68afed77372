// Convolutions: cuDNN, or plain kernels for those that take no longer than a launch and those that cuDNN cannot do
// deterministically.

#include <algorithm>
#include <array>

#include "backends/cuda/kernels/kernel.hpp"
#include "backends/cuda/libraries/cudnn.hpp"

namespace treadle::cuda {
namespace {

using ir::Prim;

/// The three arrays of a convolution, of which `prim` says which one is the result.
struct Convolution {
  Prim prim;
  ir::Window window;
  Array input;
  Array weight;
  Array output;
};

constexpr int64_t kMostDirectMultiplies = 1 << 21;
constexpr int64_t kLongestDirectSum = 128;
constexpr int kMostThreadsPerWeight = 256;

constexpr std::string_view kForward = R"(
  Index image = i;
  const Index left = peel(image, output_w) * stride_w - padding_w;
  const Index top = peel(image, output_h) * stride_h - padding_h;
  const Index member = peel(image, group_outputs);
  const Index filter = image % groups * group_outputs + member;
  Wide total = 0;
  for (Index tap_y = 0; tap_y < size_h; ++tap_y) {
    const Index y = top + tap_y * dilation_h;
    for (Index tap_x = 0; tap_x < size_w; ++tap_x) {
      const Index x = left + tap_x * dilation_w;
      if (y < 0 || y >= input_h || x < 0 || x >= input_w) continue;
      for (Index channel = 0; channel < group_inputs; ++channel) {
        total += Wide(input[((image * group_inputs + channel) * input_h + y) * input_w + x]) *
                 Wide(weight[((filter * group_inputs + channel) * size_h + tap_y) * size_w + tap_x]);
      }
    }
  }
  output[i] = T(total);)";

constexpr std::string_view kInputGradient = R"(
  Index image = i;
  const Index x = peel(image, input_w);
  const Index y = peel(image, input_h);
  const Index channel = peel(image, group_inputs);
  const Index first_filter = image % groups * group_outputs;
  Wide total = 0;
  for (Index tap_y = 0; tap_y < size_h; ++tap_y) {
    const Index row = window_at<Index>(y + padding_h, tap_y * dilation_h, stride_h, output_h);
    for (Index tap_x = 0; tap_x < size_w; ++tap_x) {
      const Index column = window_at<Index>(x + padding_w, tap_x * dilation_w, stride_w, output_w);
      if (row < 0 || column < 0) continue;
      for (Index member = 0; member < group_outputs; ++member) {
        total += Wide(output[((image * group_outputs + member) * output_h + row) * output_w + column]) *
                 Wide(weight[(((first_filter + member) * group_inputs + channel) * size_h + tap_y) * size_w + tap_x]);
      }
    }
  }
  input[i] = T(total);)";

constexpr std::string_view kWeightGradient = R"(
  const Index i = block;
  const Index tap_x = i % size_w;
  const Index tap_y = i / size_w % size_h;
  Index group = i / size_w / size_h;
  const Index channel = peel(group, group_inputs);
  const Index member = peel(group, group_outputs);
  Wide total = 0;
  for (Index term = threadIdx.x; term < terms; term += blockDim.x) {
    Index image = term;
    const Index column = peel(image, output_w);
    const Index row = peel(image, output_h);
    const Index y = row * stride_h - padding_h + tap_y * dilation_h;
    const Index x = column * stride_w - padding_w + tap_x * dilation_w;
    if (y < 0 || y >= input_h || x < 0 || x >= input_w) continue;
    image = image * groups + group;
    total += Wide(input[((image * group_inputs + channel) * input_h + y) * input_w + x]) *
             Wide(output[((image * group_outputs + member) * output_h + row) * output_w + column]);
  }
  total = across_row<Sum<Wide>>(total, blockDim.x);
  if (threadIdx.x == 0) weight[i] = T(total);)";

/// How many products make up one element of the result.
int64_t terms_per_element(const Convolution& c) {
  const Shape& weights = c.weight.layout.shape;
  if (c.prim == Prim::ConvWeightGrad) return c.output.count() / weights[0];
  return weights[2] * weights[3] * (c.prim == Prim::Conv ? weights[1] : weights[0] / c.window.groups);
}

/// A weight's gradient takes a block, of at least one warp.
int threads_per_element(const Convolution& c) {
  if (c.prim != Prim::ConvWeightGrad) return 1;
  int threads = 32;
  while (threads < kMostThreadsPerWeight && terms_per_element(c) > 16 * threads) threads *= 2;
  return threads;
}

/// In these kernels an `image` is one group of the channels of one sample.
void convolve_directly(Lowering& lowering, const Convolution& c) {
  const Shape& weights = c.weight.layout.shape;
  Kernel kernel(lowering, "convolve");
  kernel.alias("T", type_name(c.input.dtype)).alias("Wide", accumulator_name(c.input.dtype)).window(c.window);
  kernel.array("input", c.input).plane("input", c.input).array("output", c.output).plane("output", c.output);
  kernel.array("weight", c.weight).size("groups", c.window.groups);
  kernel.divisor("group_inputs", weights[1]).divisor("group_outputs", weights[0] / c.window.groups);
  if (c.prim == Prim::Conv) return kernel.for_each(c.output.count(), kForward);
  if (c.prim == Prim::ConvInputGrad) return kernel.for_each(c.input.count(), kInputGradient);
  kernel.size("terms", terms_per_element(c)).code(kWeightGradient);
  kernel.launch(c.weight.count(), threads_per_element(c), kMostThreadsPerWeight);
}

/// cuDNN counts in 32 bits, and refuses an input with more windows, or fewer, than the output has elements.
bool is_expressible(const Convolution& c) {
  for (const int axis : {0, 1}) {
    const ir::Window& w = c.window;
    const int64_t padded = c.input.layout.shape[2 + axis] + 2 * w.padding[axis];
    const int64_t slack = padded - (w.size[axis] - 1) * w.dilation[axis] - 1;
    if (std::max({padded, w.stride[axis], w.dilation[axis]}) > INT32_MAX) return false;
    if (slack < 0 || slack / w.stride[axis] + 1 != c.output.layout.shape[2 + axis]) return false;
  }
  return std::max({c.input.count(), c.weight.count(), c.output.count()}) <= INT32_MAX;
}

/// Of [n, c, h, w], with its dimensions in the order of channels last.
Array with_channels_last(const Array& x) {
  const Shape& s = x.layout.shape;
  return x.with({{s[0], s[2], s[3], s[1]}, {s[1] * s[2] * s[3], s[3], 1, s[2] * s[3]}});
}

/// False if cuDNN has no fitting kernel. Its tensor cores take 16-bit images with their channels last.
bool convolve_by_cudnn(Lowering& lowering, const Convolution& c) {
  if (!is_expressible(c)) return false;
  const std::array arrays{c.input, c.weight, c.output};
  const bool is_channels_last = is_half(c.input.dtype);
  CudnnProblem problem{c.prim, c.window.attributes(), c.input.dtype, {}};
  for (const Array& x : arrays) {
    const Shape& s = x.layout.shape;
    problem.layouts.push_back(is_channels_last ? Layout{s, {s[1] * s[2] * s[3], 1, s[3] * s[1], s[1]}}
                                               : Layout::dense(s));
  }
  const auto plan = plan_cudnn(lowering.gpu, problem);
  if (!plan) return false;

  const auto is_turned = [&](const Array& x) {
    const Shape& s = x.layout.shape;
    return is_channels_last && s[1] > 1 && s[2] * s[3] > 1;
  };
  const Array& result = arrays[c.prim == Prim::Conv ? 2 : (c.prim == Prim::ConvInputGrad ? 0 : 1)];
  std::vector<Binding> addresses;
  for (const Array& x : arrays) {
    if (!is_turned(x)) {
      addresses.push_back(lowering.aligned(x));
      continue;
    }
    const Array turned = lowering.temporary(x.dtype, x.layout.shape);
    if (&x != &result) copy(lowering, turned, with_channels_last(x));
    addresses.push_back(turned.address);
  }
  call_cudnn(lowering, plan, addresses);
  const auto role = static_cast<std::size_t>(&result - arrays.data());
  if (is_turned(result)) copy(lowering, result, {addresses[role], result.dtype, problem.layouts[role]});
  return true;
}

}  // namespace

void lower_convolution(Lowering& lowering, ir::NodeId id) {
  const ir::Node& node = lowering.graph[id];
  Convolution c{node.prim, ir::Window::from(node.attributes), lowering.operand(id, 0), lowering.operand(id, 1),
                lowering.result(id)};
  if (node.prim == Prim::ConvInputGrad) std::swap(c.input, c.output);
  if (node.prim == Prim::ConvWeightGrad) std::swap(c.weight, c.output);
  c.window.size[0] = c.weight.layout.shape[2];
  c.window.size[1] = c.weight.layout.shape[3];

  const int64_t threads = threads_per_element(c);
  const int64_t per_thread = ceil_div(terms_per_element(c), threads);
  const bool is_small =
      per_thread <= kLongestDirectSum && numel(node.shape) * threads * per_thread <= kMostDirectMultiplies;
  if (!is_small) {
    if (convolve_by_cudnn(lowering, c)) return;
    ++lowering.library_fallbacks;
  }
  convolve_directly(lowering, c);
}

}  // namespace treadle::cuda
