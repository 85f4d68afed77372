// Convolutions: cuDNN, or plain kernels for those that take no longer than a launch and those that cuDNN cannot do
// deterministically.

#include "backends/cuda/kernels/kernel.hpp"

namespace treadle::cuda {
namespace {

using ir::Prim;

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
    if (call_cudnn(lowering, c)) return;
    ++lowering.library_fallbacks;
  }
  convolve_directly(lowering, c);
}

}  // namespace treadle::cuda
