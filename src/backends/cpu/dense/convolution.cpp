#include "backends/cpu/dense/convolution.hpp"

#include "backends/cpu/dense/onednn.hpp"
#include "backends/cpu/private_layouts.hpp"

namespace treadle::cpu {
namespace {

/// oneDNN keeps channels in the vector lanes. That repays its reorders, and the making of a primitive for each new
/// size, only in a large convolution with many channels.
bool suits_onednn(ir::Prim prim, const Convolution& c) {
  // The direct kernels keep the positions of one image in the lanes, which a tiny one does not fill.
  const int64_t channels = std::min(c.inputs, c.outputs);
  if (c.output_plane() < 16) return channels >= 16 && c.multiplications() >= 4e6;
  if (channels < 64 || c.multiplications() < 1e8 || prim != ir::Prim::ConvInputGrad) return false;
  return c.rows.taps * c.columns.taps > 1;
}

BilinearPtr make_planar_convolution(const ir::Node& node) {
  if (is_half(node.dtype)) return nullptr;
  const Convolution convolution = Convolution::of(node);
  if (node.dtype != DType::Float32) return make_direct_convolution(node.prim, node.dtype, convolution);
  if (suits_depthwise(convolution)) return make_depthwise_convolution(node.prim, convolution);
  if (suits_winograd(convolution)) return make_winograd_convolution(node.prim, convolution);
  if (suits_onednn(node.prim, convolution)) {
    if (BilinearPtr kernel = make_onednn_convolution(node.prim, convolution)) return kernel;
  }
  return make_direct_convolution(node.prim, node.dtype, convolution);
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

TaskPtr make_convolution_task(const ir::Graph& graph, ir::NodeId id, const PrivateLayouts& layouts) {
  Convolution convolution = Convolution::of(graph[id]);
  convolution.reads_nhwc = layouts.is_nhwc(graph[id].operands[0].node);
  convolution.writes_nhwc = layouts.is_nhwc(id);
  if (!convolution.reads_nhwc && !convolution.writes_nhwc)
    return make_bilinear_task(graph, id, make_planar_convolution);
  return make_bilinear_task(graph, id,
                            suits_winograd(convolution) ? make_winograd_convolution(ir::Prim::Conv, convolution)
                                                        : make_nhwc_convolution(convolution));
}

}  // namespace treadle::cpu
