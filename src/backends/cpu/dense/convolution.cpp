#include "backends/cpu/dense/convolution.hpp"

namespace treadle::cpu {
namespace {

BilinearPtr make_convolution(const ir::Node& node) {
  return make_direct_convolution(node.prim, node.dtype, Convolution::of(node));
}

}  // namespace

Convolution Convolution::of(const ir::Node& node) {
  const ir::Window window = ir::Window::from(node.attributes);
  const Shape& first = node.operands[0].shape();
  const Shape& input = node.prim == ir::Prim::ConvInputGrad ? node.shape : first;
  const Shape& output = node.prim == ir::Prim::Conv            ? node.shape
                        : node.prim == ir::Prim::ConvInputGrad ? first
                                                               : node.operands[1].shape();
  return {input[0],
          window.groups,
          input[1] / window.groups,
          output[1] / window.groups,
          Axis::of(window, 0, input[2], output[2]),
          Axis::of(window, 1, input[3], output[3])};
}

TaskPtr make_convolution_task(const ir::Graph& graph, ir::NodeId id) {
  return make_bilinear_task(graph, id, make_convolution);
}

}  // namespace treadle::cpu
