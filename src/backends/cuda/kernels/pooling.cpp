// Pooling. A gradient is gathered from the windows over each input element, so it needs no atomics.

#include "backends/cuda/kernels/kernel.hpp"

namespace treadle::cuda {
namespace {

constexpr std::string_view kForward = R"(
  Index plane = i;
  const Index left = peel(plane, result_w) * stride_w - padding_w;
  const Index top = peel(plane, result_h) * stride_h - padding_h;
  T value = is_max ? Number<T>::bottom() : 0;
  Index best = -1;
  for (Index y = top; y < top + size_h * dilation_h; y += dilation_h) {
    if (y < 0 || y >= source_h) continue;
    for (Index x = left; x < left + size_w * dilation_w; x += dilation_w) {
      if (x < 0 || x >= source_w) continue;
      const T item = source[(plane * source_h + y) * source_w + x];
      if (!is_max) {
        value += item;
      } else if (best < 0 || item > value || item != item) {
        value = item;
        best = y * source_w + x;
      }
    }
  }
  result[i] = value;
  if (is_max) positions[i] = best < 0 ? 0 : best;)";

constexpr std::string_view kBackward = R"(
  Index plane = i;
  const Index x = peel(plane, result_w);
  const Index y = peel(plane, result_h);
  T total = 0;
  for (Index tap_y = size_h - 1; tap_y >= 0; --tap_y) {
    const Index row = window_at<Index>(y + padding_h, tap_y * dilation_h, stride_h, source_h);
    if (row < 0) continue;
    for (Index tap_x = size_w - 1; tap_x >= 0; --tap_x) {
      const Index column = window_at<Index>(x + padding_w, tap_x * dilation_w, stride_w, source_w);
      if (column < 0) continue;
      const Index window = (plane * source_h + row) * source_w + column;
      if (!is_max || positions[window] == y * result_w + x) total += source[window];
    }
  }
  result[i] = total;)";

}  // namespace

void lower_pooling(Lowering& lowering, ir::NodeId id) {
  using ir::Prim;
  const ir::Node& node = lowering.graph[id];
  const bool is_forward = node.prim == Prim::MaxPool || node.prim == Prim::SumPool;
  const bool is_max = node.prim == Prim::MaxPool || node.prim == Prim::MaxPoolGrad;
  const Array source = lowering.operand(id, 0);
  const Array result = lowering.result(id);
  Binding positions;
  if (is_max) positions = (is_forward ? lowering.result(id + 1) : lowering.operand(id, 1)).address;

  Kernel kernel(lowering, is_forward ? "pool" : "pool_gradient");
  kernel.alias("T", type_name(node.dtype)).flag("is_max", is_max).window(ir::Window::from(node.attributes));
  kernel.array("source", source).plane("source", source).array("result", result).plane("result", result);
  kernel.parameter("i32*", "positions", positions).for_each(result.count(), is_forward ? kForward : kBackward);
}

}  // namespace treadle::cuda
